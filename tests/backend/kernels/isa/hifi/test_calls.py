"""The calls of xa_nnlib, made on Xtensa's base instructions against the stand-in."""

import re
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln.execute.devices import DeviceError
from nnkiln.support.errors import InputError
from tests.execute.toolchains.installed import need
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.programs import STRICT, run
from tests.support.stored import StoredModel, assert_sequence_agrees, load, micro_sequence


@pytest.fixture(autouse=True)
def _tools():
    need("xtensa-lx106-elf-gcc")
    need("qemu-xtensa")


def every_call():
    b = Builder()
    planar = b.transpose(b.input((1, 3, 19, 9)), (0, 2, 3, 1))
    x = b.conv(planar, 8, 3, activation="relu", zero_point=-20)
    y = b.depthwise(x, 3)
    x = b.mul(b.sub(b.add(x, y), x), y)
    strided = b.conv(x, 5, 1, stride=2)
    doubled = b.depthwise(b.max_pool(x, 3, stride=2, padding="same"), (1, 3), multiplier=2)
    x = b.silu(b.conv(b.concat([strided, doubled]), 4, 2, stride=3))
    signal = b.conv(b.input((1, 1, 40, 1)), 3, (1, 18), stride=(1, 2))
    means = b.average_pool(b.average_pool(y, (3, 4), stride=(2, 1), padding="same"), (2, 3))
    return b, b.softmax(b.dense(b.reshape(x, (1, x.size)), 6, per_channel=False)), signal, means


def calls_in(build):
    return set(re.findall(r"(?<!int )\bxa_nn_(\w+)\(", build.files["model.c"]))


@pytest.mark.parametrize(("target", "optimize"), [("hifi4", "speed"), ("hifi1", "ram")])
def test_every_call_equals_the_reference(target, optimize):
    build = assert_compiled_agrees(*every_call(), target=target, optimize=optimize)
    assert {step.kernel for step in build.program.steps if step.macs} == {"xa_nnlib"}
    assert len(calls_in(build)) == 15


def test_the_report_says_why_a_layer_is_in_portable_c():
    b = Builder()
    x = b.conv(b.conv(b.conv(b.input((1, 6, 6, 4)), 4, 3), 4, 3, dilation=2), 4, 3, groups=2)
    b.average_pool(x, x.shape[1:3])
    layers = nnkiln.compile(load_built(b), "hifi4").report()["layers"]
    assert (layers[0]["kernels"], layers[0]["fallback"]) == (["xa_nnlib"], None)
    for layer, word in zip(layers[1:], ("dilation", "groups", "running total"), strict=True):
        assert set(layer["kernels"]) == {"portable"}
        assert word in layer["fallback"]


def small():
    b = Builder()
    b.depthwise(b.input((1, 4, 4, 4)), 3)
    return nnkiln.compile(load_built(b), "hifi4")


def edited(build, *changes):
    text = build.files["model.c"]
    for old, new in changes:
        text, count = re.subn(old, new, text)
        assert count
    return replace(build, program=replace(build.program, files={**build.files, "model.c": text}))


def test_init_fails_if_the_library_wants_more_scratch_and_says_how_much():
    greedy = (r"asked = xa_nn_\w+\([^)]*\)", "asked = 5000")
    tell = ("return MODEL_ERROR_DRIVER;\n    }", "return net->driver_status;\n    }")
    with pytest.raises(DeviceError, match="the error 6 when initialized"):
        edited(small(), greedy).open()
    with pytest.raises(DeviceError, match="the error 5000 when initialized"):
        edited(small(), greedy, tell).open()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r"(0,\s+0,\s+scratch \+ \d+)\)", r"\1 - 4)", "not a multiple of 8"),
        (r"(0,\s+0,\s+scratch \+ \d+)\)", r"\1 + 128)", "overlap|outside its memory"),
        (
            r"-?\d+(,\s+\(const int \*\)model_layer0_multipliers)",
            r"-128\1",
            r"offset outside \[-127, 128\]",
        ),
        (r"model_layer0_bias,", "NULL,", "a null pointer"),
        (r"model_layer0_shifts,", "model_layer0_multipliers,", "a shift outside"),
    ],
)
def test_the_stand_in_catches_a_wrong_call(old, new, message):
    with pytest.raises(DeviceError, match=message):
        edited(small(), (old, new)).profile()


def test_a_call_within_a_branch_is_made_and_its_refusal_reaches_the_caller():
    stored, kind = StoredModel(), ((1, 8), "int8", 0.1, -3)
    g, *branches = (stored.subgraph() for _ in range(3))
    for branch, operator in zip(branches, ("ADD", "MUL"), strict=True):
        pair = [branch.input(*kind), branch.input(*kind)]
        options = getattr(schema, f"{operator.title()}OptionsT")()
        branch.outputs = [branch.layer(operator, pair, branch.tensor(*kind), options=options)]
    options = schema.IfOptionsT(*(branch.number for branch in branches))
    operands = [g.input((), "bool"), g.input(*kind), g.input(*kind)]
    g.outputs = [g.layer("IF", operands, g.tensor(*kind), options=options)]
    model = load(stored.tflite())
    values = np.random.default_rng(0).integers(-128, 128, (2, 1, 8), np.int8)
    samples = [(np.array(taken), *values) for taken in (True, False)]
    expected = micro_sequence(stored.tflite(), samples)
    assert_sequence_agrees(model, samples, expected, ["hifi4"], cflags="-Wall -Wextra -Werror")
    refusing = edited(nnkiln.compile(model, "hifi4", name="model"), (r"if \(xa_nn_", "if (!xa_nn_"))
    with pytest.raises(DeviceError, match="returned the error 6"):
        refusing.profile()


def test_verify_says_that_a_stand_in_ran_and_profile_claims_no_speed():
    build = small()
    (warning,) = build.verify(count=2).warnings
    assert "a stand-in took the place of xa_nnlib" in warning
    costs = build.profile()
    assert (costs.instructions, costs.seconds, costs.flash_measured) == (None, None, False)


def test_only_running_needs_the_cross_compiler(monkeypatch, tmp_path):
    (tmp_path / "qemu-xtensa").symlink_to(need("qemu-xtensa"))
    monkeypatch.setenv("PATH", str(tmp_path))
    build = small()
    assert build.save(tmp_path / "out")
    with pytest.raises(InputError, match="needs xtensa-lx106-elf-gcc, which is not installed"):
        build.open()


@pytest.mark.parametrize("board", ["mimxrt685-evk-hifi4", "mimxrt700-evk-hifi1"])
def test_a_dsp_s_board_has_its_target(board):
    build = nnkiln.compile(load_built(*every_call()), board=board)
    assert build.report()["target"] == board.rpartition("-")[2]
    assert calls_in(build)


SIGNATURES = {
    "xa_nn_conv2d_std_per_chan_sym8sxasym8s": "bBBWiiiiiiiiiiiiiwwiiv",
    "xa_nn_conv2d_std_getsize": "iiiiiiiiiiiiiiiiii",
    "xa_nn_conv2d_depthwise_per_chan_sym8sxasym8s": "bBBWiiiiiiiiiiiiiWWiiiv",
    "xa_nn_conv2d_depthwise_getsize": "iiiiiiiiiiiiii",
    "xa_nn_conv2d_pointwise_per_chan_sym8sxasym8s": "bbbwiiiiiwwii",
    "xa_nn_fully_connected_sym8sxasym8s_asym8s": "bBBWiiiiii",
    "xa_nn_maxpool_8": "bBiiiiiiiiiiiiiv",
    "xa_nn_maxpool_getsize": "iiiiiiiiiiiiiii",
    "xa_nn_avgpool_8": "bBiiiiiiiiiiiiiv",
    "xa_nn_avgpool_getsize": "iiiiiiiiiiiiiii",
    "xa_nn_vec_softmax_asym8s_asym8s": "bBiiiiv",
    "get_softmax_scratch_size": "iii",
    "xa_nn_vec_activation_min_max_8_8": "bBiii",
    "xa_nn_elm_add_asym8sxasym8s_asym8s": "biiiiiBiiiBiiiii",
    "xa_nn_elm_sub_asym8sxasym8s_asym8s": "biiiiiBiiiBiiiii",
    "xa_nn_elm_mul_asym8sxasym8s_asym8s": "biiiiiBiBii",
}
"""From the header of xa_nnlib 4.1. 4.0 has the same; in 3.3, `conv2d_std_getsize` takes nine."""
TYPES = {"i": "signed int", "b": "signed char *", "w": "signed int *", "v": "void *"}
TYPES |= {"B": "const signed char *", "W": "const signed int *"}

VERSION = r"""
#include <stdio.h>
#include "model.h"
static const char *version;
const char *xa_nnlib_get_lib_version_string(void) { return version; }
int main(int count, char **words)
{
    static model_arena arena;
    static model_context net;
    for (int i = 1; i < count; ++i) {
        version = words[i];
        const int status = model_init(&net, &arena);
        printf("%d,%d ", status, model_driver_status(&net));
    }
}
"""


def test_the_prototypes_are_cadence_s_and_init_refuses_another_version(tmp_path):
    nnkiln.compile(load_built(*every_call()), "hifi4").save(tmp_path)
    library = [
        f"signed int {name}({', '.join(f'{TYPES[t]} a{n}' for n, t in enumerate(types))})"
        for name, types in SIGNATURES.items()
    ]
    (tmp_path / "cadence.h").write_text("".join(f"{each};\n" for each in library))
    (tmp_path / "main.c").write_text(VERSION + "".join(f"{f} {{ return 0; }}\n" for f in library))
    flags = [*STRICT, "-Wno-unused-parameter", "-include", "cadence.h"]
    run([need("gcc"), *flags, *tmp_path.glob("*.c"), "-o", "main"], tmp_path)
    printed = run([tmp_path / "main", "4.1.0", "4.0.0", "3.3.0", "4.10.0", "5.1.0", ""], tmp_path)
    assert printed.split() == ["0,0"] * 2 + ["6,-2"] * 4


def test_a_convolution_of_one_channel_goes_to_the_standard_function():
    b = Builder()
    b.conv(b.input((1, 49, 10, 1)), 64, (10, 4), stride=2)
    source = nnkiln.compile(load_built(b), "hifi4").files["model.c"]
    assert "xa_nn_conv2d_std_per_chan" in source
    assert "depthwise" not in source
