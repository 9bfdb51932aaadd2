"""The self-test, and the project that runs it."""

import re
import shutil

import numpy as np
import pytest

import nnkiln
from nnkiln.cli import main
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support import stateful, stored
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.corpus import corpus_path
from tests.support.programs import STRICT, printed_by, run, small_model

ODD_NAME = '*/ ") ${x} #\nmessage(FATAL_ERROR out)'
SWEEP = pytest.mark.sweep


def build_project(folder):
    flags = f"-DCMAKE_C_FLAGS_RELWITHDEBINFO=-O1 {' '.join(STRICT)}"
    run([need("cmake"), "-S", folder / "project", "-B", "build", flags], folder)
    run(["cmake", "--build", "build"], folder)


def run_project(folder, passes=True):
    return run(["ctest", "--test-dir", "build", "-V"], folder, 0 if passes else 8)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("portable", {"weights_file": True, "user_inputs": True, "user_outputs": True}),
        ("host", {"name": "test"}),
        ("cortex-m0", {}),
        ("cortex-m4", {"groups": 2, "group_targets": {1: "cortex-m0"}, "weights_file": True}),
        pytest.param("cortex-m55", {"compat": "ll_aton", "weights_file": True}, marks=SWEEP),
        pytest.param("host", {"compat": "tflm", "weights_file": True}, marks=SWEEP),
        pytest.param(None, {"board": "mps3-an547", "groups": 3, "stream": 9}, marks=SWEEP),
        (None, {"board": "mps3-an547", "weights_file": True, "memories": {"sram": "64K"}}),
        pytest.param("cortex-m3", {"iso_c": True}, marks=SWEEP),
        pytest.param("cortex-m4", {"weights_file": True, "self_test": True}, marks=SWEEP),
        pytest.param("cortex-m7", {"memories": {"a": 256, "b": "8K"}}, marks=SWEEP),
        pytest.param("cortex-m85", {}, marks=SWEEP),
        pytest.param(None, {"board": "mps2-an505", "user_inputs": True}, marks=SWEEP),
    ],
)
def test_the_project_builds_as_it_stands_and_passes(tmp_path, target, options):
    if target not in ("portable", "host"):
        need(ARM_GCC), need("qemu-system-arm")
    folder = tmp_path / "my model"
    model = load_built(*small_model(name=ODD_NAME))
    nnkiln.compile(model, target, **options).save(folder, project=True)
    build_project(folder)
    assert "self-test passed" in run_project(folder)
    for weights in folder.glob("*.bin"):
        weights.write_bytes(weights.read_bytes()[:-9] + b"different")
        assert "FAILED: the weights" in run_project(folder, passes=False)


@SWEEP
@pytest.mark.parametrize("board", ["stm32n6570-dk", "nucleo-h743zi", "mimxrt1060-evk", "pico2"])
def test_the_project_links_for_a_board_that_qemu_lacks(tmp_path, board):
    need(ARM_GCC)
    nnkiln.compile(load_built(*small_model()), board=board).save(tmp_path, project=True)
    build_project(tmp_path)
    assert (tmp_path / "build" / "model_self_test.elf").is_file()


SELF_TEST = r"""
#include "model.h"
int main(void)
{
    static model_arena arena;
    static model_context net;
    CHECK(model_self_test(&net) == MODEL_ERROR_MEMORY && model_init(&net, &arena) == MODEL_OK);
    printf("%d", model_self_test(&net));
    return 0;
}
"""


@pytest.mark.parametrize("floats", [False, True])
def test_the_self_test_fails_when_the_weights_are_another_model_s(tmp_path, floats):
    def compiled(seed):
        b = Builder(seed)
        x = b.quantize(b.input((1, 20), dtype=np.float32)) if floats else b.input((1, 20))
        y = b.dense(x, 300, scale=0.05, zero_point=0)
        model = load_built(b, b.dequantize(y) if floats else y)
        return nnkiln.compile(model, "portable", self_test=True)

    compiled(1).save(tmp_path)
    assert printed_by(SELF_TEST, tmp_path) == [[0]]
    (tmp_path / "model_weights.c").write_text(compiled(2).files["model_weights.c"])
    assert printed_by(SELF_TEST, tmp_path) == [[8]]


def test_state_branches_and_loops_pass_with_their_weights_in_a_file(tmp_path):
    model = stored.load(stateful.every_kind_of_state().tflite())
    nnkiln.compile(model, "portable", name="model", weights_file=True).save(tmp_path, project=True)
    sources = [*tmp_path.glob("**/*.c"), '-DWEIGHTS_PATH="model_weights.bin"']
    run([need("gcc"), *STRICT, "-I.", *sources, "-o", "main"], tmp_path)
    assert "passed" in run([tmp_path / "main"], tmp_path)


@SWEEP
@pytest.mark.parametrize(
    "path",
    [
        "mlperf/kws_dscnn_int8.tflite",
        "mlperf/kws_dscnn_hybrid.tflite",
        "mlperf/ad01_f32.tflite",
        "onnx/mnist_cntk_f32.onnx",
        "ti/tinpu_cnn_w4a8.onnx",
        "timeseries/microwakeword_okay_nabu_int8.tflite",
        "tflm/audio_preprocessor_int8.tflite",
        "tflm/mnist_lstm.tflite",
        "vision/blazeface_front_128_int8.tflite",  # GCC 12.2 drops its steps unless they are noipa.
    ],
)
def test_real_models_pass_their_self_tests(tmp_path, path):
    model = nnkiln.load(corpus_path(f"models/{path}"))
    nnkiln.compile(model, "portable").save(tmp_path, project=True)
    run([need("gcc"), "-O1", *STRICT, "-I.", *tmp_path.glob("**/*.c"), "-o", "main"], tmp_path)
    assert "passed" in run([tmp_path / "main"], tmp_path)


ZEPHYR = """
cmake_minimum_required(VERSION 3.16)
project(stand_in C)
macro(zephyr_library_named name)
    set(current ${name})
    add_library(${name} STATIC)
    target_include_directories(${name} PRIVATE ${includes})
endmacro()
macro(zephyr_include_directories)
    set(includes ${ARGN})
endmacro()
macro(zephyr_library_sources)
    target_sources(${current} PRIVATE ${ARGN})
endmacro()
add_subdirectory(out/%s)
"""


def test_the_zephyr_module_builds_under_stand_ins_for_zephyr_s_commands(tmp_path):
    nnkiln.compile(load_built(*small_model()), "portable").save(tmp_path / "out", project=True)
    folder = re.search(r"cmake: (.*)", (tmp_path / "out/zephyr/module.yml").read_text())[1]
    (tmp_path / "CMakeLists.txt").write_text(ZEPHYR % folder)
    run([need("cmake"), "-B", "build"], tmp_path)
    assert "libnnkiln_model.a" in run(["cmake", "--build", "build"], tmp_path)


def test_an_edited_file_is_kept_and_the_others_follow_the_new_build(tmp_path, capsys):
    b, output = small_model()
    (tmp_path / "net.tflite").write_bytes(b.tflite(output))
    out = tmp_path / "out"

    def compile_with(*options):
        with pytest.raises(SystemExit) as stop:
            main(["compile", str(tmp_path / "net.tflite"), "-o", str(out), *options])
        printed = capsys.readouterr()
        assert stop.value.code == 0, printed.err
        return printed

    out.mkdir()
    (out / "CMakeLists.txt").write_text("mine")
    printed = compile_with("--project", "--board", "mps2-an386", "--self-test", "--weights-file")
    assert "It fits mps2-an386" in printed.out and "kept your" in printed.err
    edited = (out / "project/main.c").read_text() + "/* mine */\n"
    (out / "project/main.c").write_text(edited)
    script = out / "project/image.ld"
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    shutil.copy(out / "net.c", out / "net_mine.c")

    compile_with("--target", "portable")
    left = {"CMakeLists.txt", "net.c", "net.h", "net.json", "net_mine.c", "net_weights.c"}
    assert {path.name for path in out.glob("*.*")} == left
    compile_with("--project", "--target", "portable")
    assert (out / "project/net_static.h").is_file()
    assert "main.c" in compile_with("--project", "--board", "mps2-an505").err
    assert (out / "project/main.c").read_text() == edited
    assert (out / "CMakeLists.txt").read_text() == "mine"
    assert not (out / "project/net_static.h").exists()
    assert "mps2-an505" in script.read_text()


def test_the_run_target_says_why_a_board_cannot_be_emulated(tmp_path):
    need(ARM_GCC)
    nnkiln.compile(load_built(*small_model()), board="pico2").save(tmp_path, project=True)
    run([need("cmake"), "-S", "project", "-B", "build"], tmp_path)
    assert "QEMU cannot emulate" in run(["cmake", "--build", "build", "-t", "run"], tmp_path, 2)


ETHOS_U = {
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.16)
project(stand_in C)
if(NOT ETHOSU_TARGET_NPU_CONFIG STREQUAL ethos-u55-64)
    message(FATAL_ERROR "another NPU")
endif()
add_library(ethosu_core_driver STATIC driver.c)
target_include_directories(ethosu_core_driver PUBLIC .)
""",
    "ethosu_driver.h": """
#include <stddef.h>
#include <stdint.h>
struct ethosu_driver { volatile int interrupts; };
int ethosu_init(struct ethosu_driver *, void *const, const void *, size_t, uint32_t, uint32_t);
void ethosu_irq_handler(struct ethosu_driver *);
""",
    "driver.c": """
#include <stdio.h>
#include <stdlib.h>
#include "ethosu_driver.h"
_Static_assert(NPU_QCONFIG == 1 && NPU_REGIONCFG_0 == 1, "as for Sram_Only");
static struct ethosu_driver *only;
int ethosu_init(struct ethosu_driver *driver, void *const base, const void *fast, size_t bytes,
                uint32_t secure, uint32_t privileged)
{
    only = driver;
    return !(malloc(8) && base == (void *)0x58102000 && !fast && !bytes && secure && privileged);
}
void ethosu_irq_handler(struct ethosu_driver *driver) { driver->interrupts++; }
struct ethosu_driver *ethosu_reserve_driver(void) { return only; }
void ethosu_release_driver(struct ethosu_driver *driver) { (void)driver; }
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *commands, const int command_bytes,
                     uint64_t *const bases, const size_t *sizes, const int count, void *user)
{
    (void)commands, (void)command_bytes, (void)sizes, (void)user;
    ((volatile uint32_t *)0xe000e200)[56 / 32] = 1u << 56 % 32; /* Raise the NPU's interrupt. */
    __asm__ volatile("dsb; isb");
    if (driver->interrupts && count > 1 && bases[1] >> 24 == 0x21) puts("the NPU was given a job");
    return -1;
}
""",
}
"""A stand-in with the declarations and CMake names of Arm's core driver. It computes nothing."""


@SWEEP
def test_a_project_starts_the_ethos_u_and_links_the_driver_that_it_is_given(tmp_path):
    pytest.importorskip("ethosu.vela")
    need(ARM_GCC)
    options = {"npu": "ethos-u55-64", "vela_memory_mode": "Sram_Only"}
    build = nnkiln.compile(load_built(*small_model()), "cortex-m55", **options)
    driver, out = tmp_path / "core driver", tmp_path / "out"
    with pytest.raises(nnkiln.InputError, match="Say where it is with --driver"):
        build.save(out, project=True)
    with pytest.raises(nnkiln.InputError, match="does not exist"):
        build.save(out, project=True, driver=driver)
    driver.mkdir()
    for name, text in ETHOS_U.items():
        (driver / name).write_text(text)
    build.save(out, project=True, driver=driver)
    build_project(out)
    qemu = [need("qemu-system-arm"), "-M", "mps3-an547", "-display", "none", "-semihosting"]
    printed = run([*qemu, "-kernel", "build/model_self_test.elf"], out, 6)
    assert "the NPU was given a job" in printed and "the driver gave an error" in printed
    assert "cannot emulate this NPU" in run(["cmake", "--build", "build", "-t", "run"], out, 2)


@SWEEP
def test_a_project_links_a_vendor_s_library(tmp_path):
    b = Builder()
    b.dense(b.input((1, 8)), 4, per_channel=False)
    (tmp_path / "nn.c").write_text("""
        const char *xa_nnlib_get_lib_version_string(void) { return "4.1.0"; }
        int xa_nn_fully_connected_sym8sxasym8s_asym8s() { return -1; }""")
    run([need("gcc"), "-c", "nn.c"], tmp_path)
    run([need("ar"), "rc", "lib nn.a", "nn.o"], tmp_path)
    out = tmp_path / "out"
    nnkiln.compile(load_built(b), "hifi4").save(out, project=True, driver=[tmp_path / "lib nn.a"])
    build_project(out)
    assert "the driver gave an error" in run_project(out, passes=False)
