"""TI's command line, and applications written against TI's header."""

import re
import runpy
import shlex
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import nnkiln
from nnkiln.cli import main
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support import stateful
from tests.support.corpus import corpus_path
from tests.support.onnx_models import Sketch
from tests.support.programs import STRICT, numbers, run
from tests.support.stored import StoredModel
from tests.support.ti_tools import TiTools

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "ti-mcu"
TVMC_OPTIONS = (
    "--output-format=a --runtime=crt --executor=aot --executor-aot-interface-api=c"
    " --executor-aot-unpacked-api=1 --pass-config tir.disable_vectorize=1"
    " --pass-config tir.usmp.algorithm=hill_climb"
)
CL2000_OPTIONS = (
    "--float_support=fpu64 --abi=eabi -O3 --opt_for_speed=5 --c99 -v28 -ml -mt"
    " --gen_func_subsections -I."
)
INTEGERS = "skip_normalize=true output_int=true"
C28 = {
    "FILE": "int_model.onnx",
    "target": "c, ti-npu type=soft",
    "target-c-mcpu": "c28",
    "output": "out/mod.a",
    "cross_compiler": "cl2000",
    "cross_compiler_options": CL2000_OPTIONS,
}

APPLICATION = r"""
#include <stdio.h>
#include "tvmgen_default.h"
static const float real[] = {%(values)s};
enum { COUNT = sizeof real / sizeof *real };
static %(input)s features[COUNT + 1];
static %(output)s scores[%(scores)d];
int main(void)
{
    /* An odd address, where the type allows one. */
    struct tvmgen_default_inputs inputs = {.%(field)s = features + 1};
    struct tvmgen_default_outputs outputs = {.output = scores};
    for (int i = 0; i < COUNT; i++) {
#ifdef TVMGEN_DEFAULT_BIAS_LEN
        const int c = i / (COUNT / TVMGEN_DEFAULT_BIAS_LEN);
        const float x = (real[i] + tvmgen_default_bias_data[c]) * tvmgen_default_scale_data[c];
        const int32_t q = ((int32_t)x - ((int32_t)x > x)) >> tvmgen_default_shift_data[c];
        features[i + 1] = q < %(low)d ? %(low)d : q > %(low)d + 255 ? %(low)d + 255 : q;
#else
        features[i + 1] = real[i];
#endif
    }
    for (int pass = 0; pass < 2; pass++) {
#ifdef TVMGEN_DEFAULT_TI_NPU
        TI_NPU_init();
        if (tvmgen_default_run(&inputs, &outputs) || !tvmgen_default_finished) return 1;
#elif defined(TVMGEN_DEFAULT_TI_NPU_SOFT)
        if (tvmgen_default_run(&inputs, &outputs)) return 1;
#endif
    }
    for (int i = 0; i < %(scores)d; i++) printf("%%d ", (int)scores[i]);
    return 0;
}
"""


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "my project"))
    monkeypatch.delenv("C2000_CGT_PATH", raising=False)
    runpy.run_path("model.py")
    return TiTools(tmp_path).on_path(monkeypatch)


def command(*words, status=0):
    with pytest.raises(SystemExit) as stop:
        main(words)
    assert stop.value.code == status


def oracle(path, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {session.get_inputs()[0].name: x})[0].ravel().tolist()


def write_application(path, x, types, field="input", low=-128):
    """Give what it should print."""
    expected = oracle(path, x)
    assert len(set(expected)) > 2
    values = ", ".join(f"{value.hex()}f" for value in x.ravel().tolist())
    context = {"values": values, "scores": len(expected), "field": field, "low": low}
    Path("main.c").write_text(APPLICATION % (context | {"input": types[0], "output": types[1]}))
    return [expected]


def sensor_window():
    """About the means and spreads that the corpus's models normalize."""
    noise = np.random.default_rng(0).standard_normal((3, 128))
    x = noise * [[2], [15], [0.3]] + [[1], [-40], [5]]
    return x.astype(np.float32).reshape(1, 3, 128, 1)


def run_here(source="main.c", folder="out"):
    run(["gcc", *STRICT, f"-I{folder}", source, f"{folder}/mod.a", "-o", "app"], ".")
    return run(["./app"], ".")


def test_ti_s_documented_command_runs_unchanged(tools):
    path = corpus_path("models/ti/tinpu_cnn_w4a8.onnx")
    shutil.copy(path, "int_model.onnx")
    line = (
        f'tvmc compile {TVMC_OPTIONS} --target="c, ti-npu type=soft" --target-c-mcpu=c28'
        ' ./int_model.onnx -o artifacts_c28_soft_auto/mod.a --cross-compiler="cl2000"'
        f' --cross-compiler-options="{CL2000_OPTIONS} -Iartifacts_c28_soft_auto --obj_directory=."'
    )
    command(*shlex.split(line))
    expected = write_application(path, sensor_window(), ("float", "float"))
    assert numbers(run_here(folder="artifacts_c28_soft_auto")) == expected
    given = [*CL2000_OPTIONS.split(), "-Iartifacts_c28_soft_auto"]
    assert [call[: len(given)] for call in tools.calls] == [given] * 3
    assert not list(Path().rglob("*.obj"))
    weights = Path("artifacts_c28_soft_auto/lib2.c").read_text()
    assert weights.count('".rodata.tvm")') == len(re.findall("^const", weights, re.M)) > 0
    assert '(arena, ".bss.noinit.tvm")' in Path("artifacts_c28_soft_auto/lib0.c").read_text()


@pytest.mark.parametrize(
    ("cpu", "model", "target"),
    [
        ("cortex-m0plus", "cnn_w8a8_legacy", f"type=soft mode=autogen {INTEGERS}"),
        ("cortex-m33", "cnn_w2a8", f"type=hard opt_for_space=true {INTEGERS}"),
        pytest.param("cortex-m33", "cnn_w2a8_unfused", "type=soft", marks=pytest.mark.sweep),
    ],
)
def test_an_application_links_and_runs_on_an_emulated_arm(cpu, model, target):
    path, integers = corpus_path(f"models/ti/tinpu_{model}.onnx"), INTEGERS in target
    options = [f"--target=c, ti-npu {target}", f"--target-c-mcpu={cpu}", "--allow-cpu-fallback"]
    compiler = [f"--cross-compiler={need(ARM_GCC)}", "--cross-compiler-options=-Os -Wall -Werror"]
    command("tvmc", "compile", *options, *compiler, str(path), "-o", "out/mod.a")
    expected = write_application(path, sensor_window(), ["int8_t" if integers else "float"] * 2)
    board, script = "microbit", Path("board.ld").read_text()
    if cpu == "cortex-m33":
        board, script = "mps2-an505", script.replace("0x20", "0x38").replace("0x00", "0x10")
    Path("board.ld").write_text(script)
    link = [f"-mcpu={cpu}", "--specs=nano.specs", "--specs=rdimon.specs", "-Tboard.ld", "-Iout"]
    run([ARM_GCC, *link, *STRICT, "main.c", "out/mod.a", "-o", "app.elf"], ".")
    qemu = [need("qemu-system-arm"), "-M", board, "-display", "none", "-semihosting"]
    assert numbers(run([*qemu, "-kernel", "app.elf"], ".")) == expected

    symbols = run(["arm-none-eabi-objdump", "-t", "out/mod.a"], ".")
    assert bool(re.search(r"__aeabi_(c?[fd](?!iv)|\w+2[fd])", symbols)) != integers
    assert re.search(r"O \.bss\.noinit\.tvm\s+\w+ arena", symbols)
    sections = re.findall(r" O (\S+)\s+\w+ tvmgen_default_model_layer\d+_\w+", symbols)
    assert set(sections) == {".rodata.tvm"}


def test_modelmaker_s_dictionary_and_unsigned_edges_behind_a_transpose():
    s = Sketch(prefix="onnx::")
    x = s.Transpose(s.input(1, 3, 8, 1), perm=[0, 3, 2, 1])
    x = s.Mul(s.Mul(s.Add(x, [2.0, 3.0, -1.0]), [130.0, 171.0, -200.0]), 0.25)
    x = s.MatMul(s.Clip(s.Floor(x), 0.0, 255.0), np.float32([[3, -1], [2, 6], [-2, 1]]))
    s.Clip(s.Floor(s.Mul(x, 0.25)), 0.0, 255.0)
    onnx.save(s.model(), "int_model.onnx")
    more = {"target": f"c, ti-npu type=soft {INTEGERS}", "dump_code": None, "opt_level": 3}
    more |= {"executor_aot_unpacked_api": True, "pass_config": ["tir.disable_vectorize=1"]}
    paths = nnkiln.tvmc_compile(Namespace(**C28 | more))
    assert {"mod.a", "tvmgen_default.h", "lib0.c"} <= {path.name for path in paths}
    header = Path("out/tvmgen_default.h").read_text()
    assert "Tensor[(1, 3, 8, 1), uint8]" in header
    assert "Tensor[(1, 1, 8, 2), uint8]" in header
    types = ("int16_t", "int16_t")
    expected = write_application("int_model.onnx", s.sample[0], types, "onnx___input0", low=0)
    assert max(expected[0]) > 127
    assert numbers(run_here()) == expected


QUANTIZING = r"""
#include <math.h>
#include <stdio.h>
#include "tvmgen_default.h"
#ifdef TVMGEN_DEFAULT_BIAS_LEN
#error "TI's library would normalize as for its NPU"
#endif
static const float real[] = {%s};
int main(void)
{
    BYTE features[sizeof real / sizeof *real], scores[4 + 1] = {0, 0, 0, 0, 99};
    struct tvmgen_default_inputs inputs = {features};
    struct tvmgen_default_outputs outputs = {scores};
    for (unsigned i = 0; i < sizeof real / sizeof *real; i++) {
        const float steps = floorf(real[i] * tvmgen_default_input_reciprocal_scale_data[0] + 0.5f);
        features[i] = fminf(fmaxf(steps + tvmgen_default_input_zero_point_data[0], 0), 255);
    }
    if (tvmgen_default_run(&inputs, &outputs)) return 1;
    for (int i = 0; i < 5; i++) printf("%%d ", scores[i]);
    return tvmgen_default_output_scale_data[0] != 0.125f ||
           tvmgen_default_output_zero_point_data[0] != 5;
}
"""
"""The arithmetic and the types of ModelMaker's feature_extract.c, for generic quantization."""


@pytest.mark.parametrize("stored", [np.int8, np.uint8])
def test_generic_quantization_gets_the_edges_and_the_arrays_that_ti_s_library_reads(stored):
    s, offset = Sketch(), 128 * (stored is np.uint8)

    def rounded(x, scale, zero_point):
        pair = np.float32(scale), stored(zero_point + offset)
        return s.DequantizeLinear(s.QuantizeLinear(x, *pair), *pair)

    taps = np.random.default_rng(1).integers(-9, 9, (4, 3, 128, 1), np.int8)
    weights = s.DequantizeLinear(taps, np.float32(2**-6), np.int8(0))
    s.Flatten(rounded(s.Conv(rounded(s.input(1, 3, 128, 1), 0.0625, -8), weights), 0.125, 5))
    onnx.save(s.model(), "int_model.onnx")
    x = np.random.default_rng(2).normal(0, 2, (1, 3, 128, 1)).astype(np.float32)
    expected = [round(value / 0.125) + 5 for value in oracle("int_model.onnx", x)]
    nnkiln.tvmc_compile(C28 | {"target": f"c, ti-npu type=soft {INTEGERS}"})
    values = ", ".join(f"{value.hex()}f" for value in x.ravel().tolist())
    Path("main.c").write_text(QUANTIZING % values)
    run(["gcc", *STRICT, "-DBYTE=int16_t", "-Iout", "main.c", "out/mod.a", "-lm", "-o", "app"], ".")
    assert numbers(run(["./app"], ".")) == [[*expected, 99]] and len(set(expected)) == 4


@pytest.mark.parametrize("option", ["skip_normalize", "output_int"])
def test_an_edge_that_cannot_have_8_bits_is_an_error(option):
    s = Sketch()
    s.MatMul(s.input(1, 4), s.random(4, 2))
    onnx.save(s.model(), "int_model.onnx")
    with pytest.raises(nnkiln.InputError, match=f"{option}=true, but the .* cannot be int8"):
        nnkiln.tvmc_compile(C28 | {"target": f"c, ti-npu type=soft {option}=true"})
    assert not Path("out").exists()


def test_a_float_model_keeps_its_types_and_two_modules_link_together():
    s = Sketch()
    s.MatMul(s.input(1, 4), s.random(4, 2))
    onnx.save(s.model(), "floats.onnx")
    hard = C28 | {"target": "c, ti-npu", "allow_cpu_fallback": True}
    with pytest.warns(UserWarning, match="NPU is not used"):
        nnkiln.tvmc_compile(hard | {"FILE": "floats.onnx", "module_name": "b", "output": "b/b.a"})
        nnkiln.tvmc_compile(hard | {"target": f"c, ti-npu {INTEGERS}"})
    assert "Tensor[(1, 4), float32]" in Path("b/tvmgen_b.h").read_text()
    Path("other.cpp").write_text(
        '#include "out/tvmgen_default.h"\n#include "b/tvmgen_b.h"\n'
        "int other() { return tvmgen_b_run(0, 0) + tvmgen_default_shift_data[0]; }"
    )
    run([need("g++"), *STRICT, "-c", "other.cpp"], ".")
    run(["gcc", "-Iout", "app.c", "other.o", "out/mod.a", "b/b.a", "-o", "app"], ".")


def test_state_carries_from_run_to_run():
    stored = StoredModel()
    g = stored.subgraph()
    stateful.initialize(stored, g, total=np.float32([10]))
    total = stateful.binary(g, "ADD", g.input((1,)), stateful.read(g, "total", (1,)))
    stateful.assign(g, "total", total)
    g.outputs.append(total)
    Path("sum.tflite").write_bytes(stored.tflite())
    nnkiln.tvmc_compile(C28 | {"FILE": "sum.tflite"})
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "tvmgen_default.h"
        int main(void) {
            float x = 3, y;
            struct tvmgen_default_inputs inputs = {&x};
            struct tvmgen_default_outputs outputs = {&y};
            for (int i = 0; i < 3 && !tvmgen_default_run(&inputs, &outputs); i++) printf("%g ", y);
        }""")
    assert numbers(run_here()) == [[13, 16, 19]]


def test_quoted_options_and_windows_paths_reach_the_compiler(tools, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("C2000_CGT_PATH", str(tools.home))
    options = r'-I"C:\Program Files\ti\include" -IC:\ti\new "-DA=b c" --obj_directory .'
    with pytest.warns(UserWarning, match="CL2000_OPTIONS"):
        nnkiln.tvmc_compile(C28 | {"cross_compiler_options": options})
    assert tools.calls[0][-8:-3] == [
        "--gen_func_subsections",
        r"-IC:\Program Files\ti\include",
        r"-IC:\ti\new",
        "-DA=b c",
        f"--include_path={tools.home / 'include'}",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--target='c, ti-npu type=hard'", "--allow-cpu-fallback"),
        ("--target='c, ti-npu output_int=true'", "hard unless it says type=soft"),
        ("--target='c, ti-npu type=soft skip_normalise=true'", "option 'skip_normalise'"),
        ("--target='c, ti-npu type=firm'", "cannot be 'firm'"),
        ("--target=llvm", "unknown target 'llvm'"),
        ("--target-c-mcpu=c29", "Choose one of c28, cortex-m0plus"),
        ("--output-format=mlf", "--output-format=mlf is not supported"),
        ("--cross-compiler=", "--cross-compiler is missing"),
        ("--cross-compiler=gcc", "gcc cannot build for c28"),
        ("--cross-compiler=nowhere/cl2000", "set C2000_CGT_PATH"),
        ("--target-c-mcpu=cortex-m33 --cross-compiler=nowhere/cc", "cannot find the cross-comp"),
        ("--cross-compiler-options=--float_support=", "C2000_DEVICE_FPU seems not to be set"),
        ("--cross-compiler-options=-I/driverlib/f28p55x/driverlib", "C2000WARE_PATH seems"),
        ("--cross-compiler-options=-I/ti/driverlib//driverlib", "C2000_DEVICE seems"),
        ("--cross-compiler-options=%CL2000_OPTIONS%", "CL2000_OPTIONS was not expanded"),
        ("--cross-compiler-options='-I\"a b'", "quote that is never closed"),
        ("--cross-compiler-options=--broken", '"lib0.c", line 1: error #1965'),
        ("--module-name='a */'", "--module-name takes"),
        ("--input-shapes=1,2", "cannot read --input-shapes"),
        ("--input-shapes='voltage:[1,1,64,1]'", "voltage"),
        ("-o int_model.onnx", "cannot save the library as"),
    ],
)
def test_bad_input_is_named_and_earlier_output_stays(capsys, change, message):
    Path("mod.a").write_text("earlier")
    good = "--target=c --target-c-mcpu=c28 --cross-compiler=cl2000 int_model.onnx"
    command("tvmc", "compile", *shlex.split(f"{good} {change}"), status=2)
    assert message in " ".join(capsys.readouterr().err.split())
    assert Path("mod.a").read_text() == "earlier"
    assert not Path("tvmgen_default.h").exists()


def test_the_example_prints_what_its_page_and_onnxruntime_say():
    need(ARM_GCC), need("qemu-system-arm")
    blocks = Path("README.md").read_text().split("```")[1::2]
    arm, shown, c28 = (block.partition("\n")[2] for block in blocks)
    current = np.float32([3.0] * 96 + [2.0, 3.5] * 48)
    for line in shown.splitlines():
        time, *scores = map(int, line.split()[:3])
        assert oracle("int_model.onnx", current[time - 64 : time].reshape(1, 1, 64, 1)) == scores

    _, compiling, linking, emulating = map(shlex.split, arm.splitlines())
    command(*compiling[1:])
    run(linking, ".")
    assert run(emulating, ".") == shown

    c28 = c28.replace("$TVMC_OPTIONS", TVMC_OPTIONS).replace("$CL2000_OPTIONS", CL2000_OPTIONS)
    for line in c28.splitlines():
        command(*shlex.split(line)[1:])
    # This machine has an int8_t, which the C28x lacks.
    Path("app.c").write_text(Path("app.c").read_text().replace("#ifdef INT8_MAX", "#if 0"))
    assert run_here("app.c", "artifacts") == shown
