import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees
from tests.support.side_by_side import BUILDS, assert_variants_agree
from tests.support.sweeps import quick

RAMP = np.arange(-128, 128, dtype=np.int8)
EVERY_PAIR = [np.repeat(RAMP, 256).reshape(256, 256), np.tile(RAMP, 256).reshape(256, 256)]


def combined(b, x, y):
    """Ordinary scales, powers of two that make ties, and an output that mostly saturates."""
    product = x.scale * y.scale
    return [
        b.sub(x, y),
        b.sub(y, x, activation="relu6"),
        b.sub(x, y, scale=2 * x.scale),
        b.sub(y, x, scale=2 * x.scale),
        b.mul(x, y),
        b.mul(x, y, activation="relu6", scale=0.04, zero_point=-90),
        b.mul(x, y, scale=64 * product, zero_point=3),
        b.mul(x, y, scale=product / 3, zero_point=0),
        b.function("PRELU", x, y),
        b.function("PRELU", x, y, scale=64 * product, zero_point=-20),
    ]


def tuned_throughout(build):
    return all("arm-dsp" in step.kernel for step in build.program.steps)


@pytest.mark.parametrize("scales", [(0.031, 0.057), (2**-4, 2**-5)])
def test_sub_mul_and_prelu_equal_tflite_micro_on_every_pair(scales):
    b = Builder(1)
    x, y = (b.input((256, 256), scale=scale) for scale in scales)
    assert tuned_throughout(assert_compiled_agrees(b, *combined(b, x, y), inputs=EVERY_PAIR))


@pytest.mark.parametrize("optimize", ["speed", "flash"])
def test_odd_runs_are_broadcast_along_the_pixels(optimize):
    b = Builder(2)
    x, y = b.input((1, 3, 5, 7)), b.input((7,))
    assert tuned_throughout(assert_compiled_agrees(b, *combined(b, x, y), optimize=optimize))


@pytest.mark.parametrize(("target", "cc"), quick(BUILDS, BUILDS[-1]))
def test_every_variant_equals_tflite_micro(target, cc):
    b = Builder(3)
    x, y, gate = b.input((1, 3, 4, 37)), b.input((1, 3, 4, 37)), b.input((1, 3, 4, 1))
    layers = [*combined(b, x, y), b.mul(x, gate), b.add(gate, y), b.logistic(x)]
    assert all("arm-dsp" in name for name in assert_variants_agree(b, layers, target, cc))


@pytest.mark.parametrize("scales", [(3e-4, 7e-4), (5e-4, 4e-4), (2**-12, 2**-12), (1e-3, 1e-6)])
def test_16_bit_sums_and_differences_equal_tflite_micro(scales):
    b = Builder(4)
    x, y = (b.input((9, 203), dtype=np.dtype(np.int16), scale=s, zero_point=0) for s in scales)
    results = {"scale": 1.3 * max(scales), "zero_point": 0}
    layers = [b.add(x, y, **results), b.sub(x, y, activation="relu6", **results)]
    layers.append(b.sub(y, x, activation="relu", **results))
    assert assert_variants_agree(b, layers, "cortex-m4") == {"arm-dsp 16-bit add"}
