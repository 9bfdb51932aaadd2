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
        (r"-?\d+(,\s+model_multipliers_1)", r"-128\1", r"offset outside \[-127, 128\]"),
        (r"model_bias_1,", "NULL,", "a null pointer"),
        (r"model_shifts_1,", "model_multipliers_1,", "a shift outside"),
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
