"""Which layers the scalar kernels take, and that their code suits every compiler."""

import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees, load_built
from tests.support.typed_layers import TypedBuilder, oracle_for

KINDS = {
    "uint8": ("uint8", {}),
    "16x8": ("int16", {}),
    "4-bit": ("int8", {"weight_type": "int4"}),
}


def kernels(build):
    return {step.kernel.partition(" ")[2] for step in build.program.steps}


def small_network():
    b = Builder(3)
    x = b.conv(b.input((1, 9, 11, 3)), 7, activation="relu")
    x = b.add(x, b.conv(b.depthwise(x, activation="relu6"), 7, 1))
    x = b.average_pool(b.max_pool(x, 3, stride=1, padding="same"), 3, stride=2, padding="same")
    return b, b.dense(b.mean(b.conv(x, 20, dilation=2)), 11)


@pytest.mark.parametrize(
    ("cc", "level"),
    [
        (None, "-O0"),
        (ARM_GCC, "-Os"),
        pytest.param(None, "-Os", marks=pytest.mark.sweep),
        pytest.param(ARM_GCC, "-O0", marks=pytest.mark.sweep),
        pytest.param(ARM_GCC, "-O2", marks=pytest.mark.sweep),
    ],
)
def test_every_compiler_and_level_gives_the_same_bits(target, cc, level):
    if cc and not (need(cc) and target.startswith("cortex")):
        pytest.skip(f"{cc} is for Arm")
    flags = f"{level} -Wall -Wextra -Werror"
    build = assert_compiled_agrees(*small_network(), target=target, cc=cc, cflags=flags)
    assert kernels(build) >= {"conv", "depthwise", "add", "max pool", "average pool", "dense"}


def test_compact_code_is_smaller_and_tuned_code_faster(target):
    model = load_built(*small_network())
    fast, small, plain = (
        nnkiln.compile(model, target, **options).profile()
        for options in ({}, {"optimize": "flash"}, {"iso_c": True})
    )
    assert small.flash_bytes < 0.8 * fast.flash_bytes
    assert 1.5 * fast.instructions <= plain.instructions


@pytest.mark.parametrize("optimize", ["speed", pytest.param("ram", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("kind", KINDS)
def test_deep_planar_and_chained_layers_of_other_types_are_tuned(target, kind, optimize):
    dtype, typed = KINDS[kind]
    b = TypedBuilder()
    deep, planes = b.image((1, 2, 4, 301), dtype), b.image((1, 3, 6, 13), dtype)
    vector = b.image((1, 37), dtype)
    x = b.conv(b.transpose(planes, (0, 2, 3, 1)), 5, **typed)
    x = b.conv(b.depthwise(x, activation="relu6", **typed), 13, 1, activation="relu", **typed)
    outputs = [b.depthwise(x, 5, stride=2, **typed), b.conv(deep, 3, (1, 2), **typed)]
    outputs += [b.depthwise(deep, **typed), b.dense(vector, 11, per_channel=False, **typed)]
    build = assert_compiled_agrees(
        b, *outputs, oracle=oracle_for(dtype), target=target, optimize=optimize
    )
    assert {layer["fallback"] for layer in build.report()["layers"] if layer["macs"]} == {None}


def test_a_convolution_does_without_a_wide_panel_where_ram_is_short(target):
    b = Builder()
    y = b.conv(b.conv(b.input((1, 2, 4, 130)), 9, 1), 3)
    build = assert_compiled_agrees(b, y, target=target, optimize="ram")
    assert "low-scratch conv" in kernels(build)
    assert build.program.arena_bytes < 2 * 4 * 130 + 8 * 130


def test_loops_may_be_longer_than_a_branch_reaches(target):
    b = Builder()
    y = b.depthwise(b.input((1, 3, 401, 2)), (2, 400), padding="valid")
    assert kernels(assert_compiled_agrees(b, y, target=target)) == {"depthwise"}
