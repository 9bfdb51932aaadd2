"""Formulas as vector code."""

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.helium import assert_helium_agrees
from tests.support.oracles import litert_reference
from tests.support.typed_layers import TypedBuilder, oracle_for

RAMP = np.arange(-128, 128, dtype=np.int8)


def test_int8_arithmetic_is_exact_for_every_pair_of_operands():
    b = Builder()
    x, y = b.input((256, 256), scale=0.5), b.input((256, 256), scale=0.125)
    outputs = [
        b.add(x, y, scale=0.61),
        b.sub(y, x, scale=1),
        b.mul(x, y, activation="relu"),
        b.mul(x, y, scale=4, zero_point=3),
        b.function("PRELU", x, y),
        b.logistic(x),
        b.dequantize(y),
    ]
    pairs = [np.repeat(RAMP, 256).reshape(x.shape), np.tile(RAMP, 256).reshape(y.shape)]
    assert_helium_agrees(b, *outputs, inputs=pairs)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_runs_with_tails_and_broadcasts_are_exact(dtype):
    b = TypedBuilder()
    x = b.image((2, 3, 5, 19), dtype)
    zero = {"zero_point": 0, "scale": 0.3} if dtype == "int16" else {}
    outputs = [b.concat([x, x]), b.pad(x, ((0, 0), (1, 1), (0, 0), (0, 5)))]
    for shape in (x.shape, (19,), (2, 1, 5, 1)):
        y = b.image(shape, dtype)
        outputs += [b.add(x, y, **zero), b.sub(y, x, **zero), b.mul(x, y, **zero)]
    assert_helium_agrees(b, *outputs, oracle=oracle_for(dtype))


def test_floats_are_quantized_and_combined_as_the_reference_does():
    b = Builder()
    x, y = (b.input((3, 7), dtype=np.dtype(np.float32)) for _ in range(2))
    outputs = [
        b.quantize(x, scale=0.25, zero_point=-3),
        b.quantize(y, scale=0.0173, zero_point=9),
        *(b.function(name, x, y) for name in ("MAXIMUM", "SQUARED_DIFFERENCE")),
        b.function("RELU6", y),
    ]
    halves = np.float32([*(np.arange(-9, 10) / 8), 1000, -1000]).reshape(x.shape)
    assert_helium_agrees(b, *outputs, oracle=litert_reference, inputs=[halves, 7 * halves[::-1]])
