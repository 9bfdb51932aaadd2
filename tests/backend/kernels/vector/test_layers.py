"""Layers with enough channels to fill vectors, and with some left over."""

import re

import numpy as np
import pytest

import nnkiln
from nnkiln.targets import find_target
from tests.backend.kernels.vector.stand_in import TARGETS, VNNI
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import assert_close_enough, assert_compiled_agrees, load_built
from tests.support.draws import KINDS, Draws
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder, oracle_for

STRICT = "-Wall -Wextra -Werror"
SWEEP = pytest.mark.sweep
GCC = {"aarch64": "aarch64-linux-gnu-gcc", "arm": ARM_GCC}


def network(dtype, channels=(3, 19, 70)):
    """Each kind of kernel, in a chain that row fusion can take."""
    b = TypedBuilder(seed=3)
    first, narrow, wide = channels
    x = b.conv(b.image((1, 26, 21, first), dtype), narrow, stride=2, activation="relu")
    y = b.conv(b.depthwise(b.conv(x, wide, 1, activation="relu6"), activation="relu"), narrow, 1)
    y = b.max_pool(b.conv(b.add(x, y) if dtype == "int8" else y, wide), 3, stride=1, padding="same")
    y = b.average_pool(b.depthwise(y, 5, stride=2), 3, stride=1, padding="same")
    pooled = b.average_pool(y, y.shape[1:3])
    return b, [y, b.max_pool(y, y.shape[1:3]), b.dense(pooled, 2 * wide + 1)]


def assert_agrees_at_both_edges(b, outputs, dtype, target, **options):
    """A device keeps unmapped memory against one end of the arena, and a reset changes the end."""
    build = nnkiln.compile(load_built(b, *outputs), target, **{"cflags": STRICT} | options)
    with build.open() as device:
        for inputs in (b.random_inputs(), b.random_inputs()):
            assert_close_enough(device.run(*inputs), oracle_for(dtype)(b.tflite(*outputs), inputs))
            device.reset()
    return build


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        pytest.param(
            target,
            dtype,
            marks=[SWEEP] * (target == "aarch64-neon" or (dtype != "int8" and target != VNNI)),
        )
        for target in TARGETS
        for dtype in ("int8", "uint8", "float32")
    ],
    indirect=["target"],
)
def test_every_step_of_a_fused_network_is_tuned_and_agrees(target, dtype):
    b, outputs = network(dtype)
    small = assert_agrees_at_both_edges(b, outputs, dtype, target, optimize="ram").program
    assert all(step.kernel != "portable" for step in small.steps)
    assert small.arena_bytes < nnkiln.compile(load_built(b, *outputs), target).program.arena_bytes


@pytest.mark.parametrize(
    ("dtype", "level"),
    [
        ("int8", "-O2"),
        pytest.param("int8", "-O0", marks=SWEEP),
        pytest.param("float32", "-Os", marks=SWEEP),
    ],
)
def test_gcc_builds_them_silently_and_within_the_stack_bound(target, dtype, level):
    b, outputs = network(dtype)
    cc = need(GCC.get(find_target(target).architecture, "gcc"))
    flags = f"{STRICT} -std=c99 -pedantic {level}"
    if level != "-O0":
        bound = nnkiln.compile(load_built(b, *outputs), target).program.stack_bytes
        flags += f" -Wstack-usage={bound}"
    assert_agrees_at_both_edges(b, outputs, dtype, target, cc=cc, cflags=flags)


@SWEEP
def test_the_real_vnni_instruction_builds():
    b, outputs = network("int8")
    build = nnkiln.compile(load_built(b, *outputs), VNNI, cflags=STRICT)
    code = b"".join(path.read_bytes() for path in build.toolchain.compile(build.files))
    # The end of an EVEX prefix for whole registers, and the opcode of VPDPBUSD.
    assert re.search(rb"\x62..[\x40\x48]\x50", code, re.S)


@SWEEP
@pytest.mark.parametrize(
    ("target", "flags"),
    [*zip(TARGETS, ("-O0", "-O2", "-O2", "-O0", "-Os"), strict=True)],
    indirect=["target"],
)
def test_verify_finds_no_stray_access_and_no_deep_stack(target, flags):
    b, outputs = network("int8", (5, 33, 130))
    result = nnkiln.compile(load_built(b, *outputs), target, cflags=f"{STRICT} {flags}").verify(
        count=2
    )
    assert result.passed, result


@SWEEP
@pytest.mark.parametrize("kind", KINDS[:5])
@pytest.mark.parametrize("target", [VNNI], indirect=True)
def test_random_layers_agree_even_where_the_machine_lacks_vnni(target, kind):
    draws = Draws(77)
    outputs = [getattr(draws, kind)() for _ in range(16)]
    assert_compiled_agrees(draws.builder, *outputs, target=target)


def test_tables_and_sums_are_exact_for_every_value(target):
    b = TypedBuilder()
    x, y = b.input((256, 257), scale=0.04), b.input((256, 257), scale=0.07)
    ties = {"scale": 0.08, "zero_point": 3}
    outputs = [b.logistic(x), b.add(x, y), b.sub(x, x, **ties), b.mul(x, y, activation="relu")]
    rows, columns = np.indices(x.shape).astype(np.int8)
    build = assert_compiled_agrees(b, *outputs, target=target, inputs=[rows, columns])
    assert all(step.kernel != "portable" for step in build.program.steps)


@pytest.mark.parametrize("target", quick(["aarch64-neon", "armv7-neon"], "armv7-neon"))
@pytest.mark.parametrize("weights", [[-128, -128, -127, -127], [-128, 0, -128, 0]])
def test_two_products_never_overflow_their_16_bits(target, weights):
    b = Builder()
    x, column = b.input((3, 4), scale=1, zero_point=0), b.input((1, 4, 1, 8), scale=1, zero_point=0)
    exact = {"bias": 0, "weight_scales": 2**-10, "scale": 1, "zero_point": 0}
    taps = np.reshape(weights, (1, 4, 1, 1))
    outputs = (
        b.dense(x, 5, weights=np.array([weights]), **exact),
        b.depthwise(column, (4, 1), padding="valid", weights=taps, **exact),
    )
    inputs = [np.full(each.shape, -128, np.int8) for each in (x, column)]
    assert_compiled_agrees(b, *outputs, target=target, inputs=inputs)
