"""Applications written for TFLite Micro, on the host and on a Cortex-M4 under QEMU."""

import re
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from unicorn import UC_ARCH_ARM, UC_HOOK_CODE, UC_MODE_THUMB, Uc
from unicorn.arm_const import UC_ARM_REG_LR, UC_ARM_REG_R0, UC_ARM_REG_SP

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support import stateful
from tests.support.compiled import load_built
from tests.support.corpus import corpus_path
from tests.support.programs import STRICT, filled_answer, run, small_model
from tests.support.stored import StoredModel, load, micro_sequence

APPLICATION = Path(__file__).with_name("application.cpp")
BARE = ("-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics")
M4 = ("-mcpu=cortex-m4", "-mfloat-abi=hard", "-ffunction-sections", "-fdata-sections")


def running_total():
    stored = StoredModel()
    g = stored.subgraph()
    stateful.initialize(stored, g, total=np.float32([10]))
    total = stateful.binary(g, "ADD", g.input((1,)), stateful.read(g, "total", (1,)))
    stateful.assign(g, "total", total)
    g.outputs.append(total)
    return stored.tflite()


def two_models(folder, target, lib=False, **options):
    """Give the application's macros, and the answers that TFLite Micro gives."""
    model = small_model()
    build = nnkiln.compile(
        load_built(*model), target, compat="tflm", model_array="g_model", **options
    )
    build.save(folder, lib=lib)
    nnkiln.compile(load(running_total()), target, compat="tflm", name="total").save(folder, lib=lib)
    one, two = (int(y[0][0]) for y in micro_sequence(running_total(), [[np.float32([3])]] * 2))
    answers = [filled_answer(model, factor) for factor in (3, 4, 5)]
    answers.insert(2, [one, two, one, two, one])
    (tensor,) = build.model.inputs
    return [f"-DSCALE=(float){tensor.scale!r}", f"-DZERO_POINT={tensor.zero_point}"], answers


def check(printed, answers):
    found = re.findall(r"answer((?: -?\d+)+)", printed)
    assert [list(map(int, each.split())) for each in found] == answers
    for needed in map(int, re.findall(r"needed (\d+)", printed)):
        assert f"it has {needed - 1} bytes, and needs {needed}" in printed
    for text in ("did not write this model's array", "<reported 7>", "INVOKE, 0", "needed"):
        assert text in printed


def test_an_application_with_two_models_needs_no_cxx_library(tmp_path):
    macros, answers = two_models(tmp_path, "portable", groups=2, user_inputs=True)
    flags = ["-O2", "-flto", "-pedantic", *STRICT]
    run([need("gcc"), "-std=c99", *flags, "-c", *tmp_path.glob("*.c")], tmp_path)
    run([need("g++"), "-std=c++11", *flags, *BARE, *macros, "-I.", "-c", APPLICATION], tmp_path)
    run(["gcc", *flags, *tmp_path.glob("*.o"), "-o", "main"], tmp_path)
    check(run([tmp_path / "main"], tmp_path), answers)


def test_it_runs_on_a_cortex_m4_from_libraries_that_another_compiler_built(tmp_path):
    macros, answers = two_models(tmp_path, "cortex-m4", lib=True)
    (tmp_path / "start.c").write_text("""
        void _start(void);
        static void reset(void) { *(volatile int *)0xe000ed88 |= 15 << 20; _start(); }
        __attribute__((section(".vectors"))) void *const table[] = {(void *)0x20010000, reset};""")
    link = ["--specs=nano.specs", "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0"]
    run([need(ARM_GCC), *M4, "-Os", *STRICT, *BARE, *macros, "-I.", "-c", APPLICATION], tmp_path)
    run([ARM_GCC, *M4, *link, "start.c", "application.o", "libmodel.a", "libtotal.a"], tmp_path)
    qemu = [need("qemu-system-arm"), "-M", "mps2-an386", "-display", "none", "-semihosting"]
    check(run([*qemu, "-kernel", "a.out"], tmp_path), answers)


DIRECT = """
#include "model.h"
extern "C" int reset(int runs) {
    static model_arena arena;
    static model_context net;
    model_init(&net, &arena);
    model_input0(&net)[0] = 1;
    while (runs--) model_run(&net);
    return model_output0(&net)[0];
}"""
THROUGH = """
#include "model_tflm.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
extern "C" int reset(int runs) {
    static uint8_t arena[MODEL_TFLM_ARENA_BYTES];
    tflite::MicroMutableOpResolver<3> resolver;
    resolver.AddConv2D();
    const tflite::Model *model = tflite::GetModel(g_model_model_data);
    tflite::MicroInterpreter net(model, resolver, arena, sizeof arena);
    net.AllocateTensors();
    net.input(0)->data.int8[0] = 1;
    while (runs--) net.Invoke();
    return net.output(0)->data.int8[0];
}"""


def instructions(path, runs):
    machine, executed = Uc(UC_ARCH_ARM, UC_MODE_THUMB), []
    machine.mem_map(0, 1 << 20)
    with path.open("rb") as file:
        elf = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            machine.mem_write(segment["p_vaddr"], segment.data())
    for register, value in ((UC_ARM_REG_R0, runs), (UC_ARM_REG_SP, 1 << 20), (UC_ARM_REG_LR, 1)):
        machine.reg_write(register, value)
    machine.hook_add(UC_HOOK_CODE, lambda *_: executed.append(None))
    machine.emu_start(elf["e_entry"], 0)
    return len(executed)


def test_the_interface_adds_little_flash_few_instructions_and_no_heap(tmp_path):
    nnkiln.compile(load_built(*small_model()), "cortex-m4", compat="tflm").save(tmp_path)
    flags = [*M4, "-O2", "-mfloat-abi=soft"]
    run([need(ARM_GCC), *flags, "-c", *tmp_path.glob("*.c")], tmp_path)
    sizes, counts = [], []
    for text in (DIRECT, THROUGH):
        (tmp_path / "main.cpp").write_text(text)
        link = ["-nostartfiles", "-Wl,--gc-sections,-ereset", *tmp_path.glob("*.o")]
        run([ARM_GCC, *flags, *BARE, "-I.", "main.cpp", *link], tmp_path)
        sizes.append(sum(map(int, run(["arm-none-eabi-size", "a.out"], tmp_path).split()[6:8])))
        counts.append(instructions(tmp_path / "a.out", 2) - instructions(tmp_path / "a.out", 1))
    print(sizes[1] - sizes[0], counts[1] - counts[0])
    assert sizes[1] - sizes[0] < 1500 and 0 < counts[1] - counts[0] < 200
    assert not re.search(r" T .*(malloc|printf)", run(["arm-none-eabi-nm", "a.out"], tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compat": "tflm", "model_array": "g model */"}, "not a C identifier\n  Try g_model"),
        ({"compat": "tflm", "model_array": "model_run"}, "a name that model.h has too"),
        ({"model_array": "g_model"}, "It needs --compat tflm"),
    ],
)
def test_a_bad_array_is_refused(tmp_path, options, message):
    with pytest.raises(nnkiln.InputError, match=message):
        nnkiln.compile(load_built(*small_model()), "portable", **options).save(tmp_path)


WAKE_WORD = r"""
#include <stdio.h>
#include "net_tflm.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
int main() {
    static uint8_t arena[NET_TFLM_ARENA_BYTES + 1];
    tflite::AllOpsResolver resolver;
    const tflite::Model *model = tflite::GetModel(g_net_model_data);
    auto *net = new tflite::MicroInterpreter(model, resolver, arena + 1, sizeof arena - 1);
    FILE *features = fopen("features", "rb");
    if (net->AllocateTensors()) return 1;
    for (int step = 0; fread(net->input(0)->data.int8 + step % 3 * 40, 40, 1, features); ++step) {
        if (step % 3 == 1 && step > 1) printf("%d ", net->output(0)->data.uint8[0]);
        if (step % 3 == 2 && net->Invoke()) return 1;
    }
    delete net;
}"""


@pytest.mark.sweep
def test_a_streaming_model_is_filled_piece_by_piece_while_its_output_is_read(tmp_path):
    path = corpus_path("models/timeseries/microwakeword_okay_nabu_int8.tflite")
    nnkiln.compile(nnkiln.load(path), "host", name="net", compat="tflm").save(tmp_path, lib=True)
    features = np.random.default_rng(0).integers(-128, 128, (300, 1, 3, 40), np.int8)
    features.tofile(tmp_path / "features")
    (tmp_path / "main.cpp").write_text(WAKE_WORD)
    run([need("g++"), *STRICT, "-I.", "main.cpp", "libnet.a", "-o", "main"], tmp_path)
    expected = [
        int(y.item()) for (y,) in micro_sequence(path.read_bytes(), [[x] for x in features])
    ]
    assert list(map(int, run([tmp_path / "main"], tmp_path).split())) == expected[:-1]
    assert len(set(expected)) > 1
