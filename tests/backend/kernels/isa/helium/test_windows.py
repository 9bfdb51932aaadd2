"""Depthwise layers, pools and totals, on channels that do not fill their vectors."""

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.helium import assert_helium_agrees
from tests.support.typed_layers import TypedBuilder, oracle_for


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32"])
def test_channels_that_are_masked_or_overlap_are_exact(dtype):
    b, outputs = TypedBuilder(), []
    for channels, kernel, stride in ((3, 3, 1), (11, (5, 2), 2), (19, (2, 3), 1), (139, 3, 2)):
        x = b.image((1, 3, 6, channels), dtype)
        window = {"stride": stride, "padding": "same"}
        outputs += [
            b.depthwise(x, kernel, activation="relu6", **window),
            b.max_pool(x, kernel, **window),
        ]
        if dtype != "float32":
            outputs += [b.average_pool(x, kernel, **window), b.max_pool(x, (3, 6))]
            outputs.append(b.average_pool(x, (3, 6)))
    assert_helium_agrees(b, *outputs, oracle=oracle_for(dtype))


@pytest.mark.parametrize("weights", [[-128, -127], [-128, -128]])
def test_two_products_never_overflow_their_16_bits(weights):
    b = Builder()
    x = b.input((1, 1, 4, 16), zero_point=0)
    taps = np.reshape(weights, (1, 1, 2, 1))
    exact = {"bias": 0, "weight_scales": 2**-9 / x.scale, "scale": 1, "zero_point": 0}
    b.depthwise(x, (1, 2), padding="valid", weights=taps, **exact)
    assert_helium_agrees(b, inputs=[np.full(x.shape, -128, np.int8)])
