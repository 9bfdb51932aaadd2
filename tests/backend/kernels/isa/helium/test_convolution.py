"""Tiles and im2col: every tail of depth, channels and pixels stays in vector code."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import nnkiln
from nnkiln.backend.kernels.isa.helium.convolution import Sectioned
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.helium import TARGET, assert_helium_agrees
from tests.support.sweeps import quick
from tests.support.typed_layers import TypedBuilder, oracle_for, with_real_weights

KINDS = {
    "int8": ("int8", {}),
    "uint8": ("uint8", {}),
    "16x8": ("int16", {}),
    "4-bit": ("int8", {"weight_type": "int4", "per_channel": False}),
    "float32": ("float32", {}),
    "hybrid": ("float32", {"weight_type": "int8"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_tail_is_exact(kind):
    dtype, typed = KINDS[kind]
    b = TypedBuilder()
    shapes = [(1, 1, 35), (1, 150, 22), (2, 17, 13), (2, 32, 9), (3, 7, 1), (7, 261, 6), (5, 3, 7)]
    outputs = [
        b.dense(b.image((pixels, depth), dtype), channels, activation="relu6", **typed)
        for pixels, depth, channels in shapes
    ]
    outputs += [
        b.conv(b.image((1, 5, 5, 1), dtype), 5, (4, 3), **typed),
        b.conv(b.image((1, 3, 11, 3), dtype), 8, stride=2, **typed),
        b.conv(b.image((1, 3, 7, 19), dtype), 2, dilation=2, **typed),
        b.conv(b.image((1, 2, 2, 160), dtype), 3, **typed),
    ]
    oracle = with_real_weights(b, *outputs) if kind == "hybrid" else oracle_for(dtype)
    build = assert_helium_agrees(b, *outputs, oracle=oracle)
    if kind == "int8":
        assert build.verify(count=1).passed  # This also guards the end of each constant.


@pytest.mark.parametrize("tiles", [1, 4])
@pytest.mark.parametrize("dtype", quick(["int8", "uint8", "int16", "float32"], "int8"))
def test_windows_that_share_their_columns_are_exact(monkeypatch, dtype, tiles):
    def only(cls, step, target):
        yield partial(cls, step, target, False, tiles)

    monkeypatch.setattr(Sectioned, "variants", classmethod(only))
    b = TypedBuilder()
    outputs = [
        b.conv(b.image((1, 2, 37, 16), dtype), 6),
        b.conv(b.image((1, 3, 17, 20), dtype), 4, (2, 5), padding="valid"),
        b.conv(b.image((1, 4, 22, 152), dtype), 3, (3, 4), stride=2),
    ]
    assert_helium_agrees(b, *outputs, oracle=oracle_for(dtype))


def test_16_bit_sums_past_32_bits_saturate_harmlessly():
    b = TypedBuilder()
    x = b.image((5, 2052), "int16")
    weights = b.weights(x, (7, 2052), 0)
    signs = np.sign(weights.data[:5]) * np.int16([[32767], [-32767], [30000], [-16000], [100]])
    assert np.abs(weights.data[0].astype(int)).sum() * 32767 > 2**31
    one = b.image((1, 2052), "int16")
    outputs = b.dense(x, 7, weights=weights), b.dense(one, 11)
    assert_helium_agrees(b, *outputs, inputs=[signs, signs[:1]])


def test_16_bit_sums_whose_saturation_would_show_are_declined():
    b = TypedBuilder()
    x = b.image((1, 3000), "int16")
    weights = b.weights(x, (2, 3000), 0)
    first, second = weights.quantization.scales
    quantization = replace(weights.quantization, scales=(first, second / 2**8))
    b.dense(x, 2, weights=replace(weights, quantization=quantization))
    (step,) = nnkiln.compile(load_built(b), TARGET).program.steps
    assert step.kernel.startswith("arm-dsp")


def test_negative_halves_round_down_unless_the_channel_does_not_shift():
    b = Builder()
    x = b.input((1, 16, 16, 1), scale=1, zero_point=0)
    exact = {"weights": 1, "bias": 0, "scale": 1, "zero_point": 3}
    outputs = [
        b.conv(x, len(scales), 1, weight_scales=scales, **exact)
        for scales in ([0.25, 0.125, 0.375], [0.25, 0.5, 0.75, 1, 2.5], [0.25], [1.5])
    ]
    ramp = np.arange(-128, 128, dtype=np.int8).reshape(x.shape)
    assert_helium_agrees(b, *outputs, inputs=[ramp])


def test_results_on_either_side_of_16_bits_saturate():
    b = Builder()
    x = b.input((4, 32), scale=1, zero_point=0)
    options = {"weights": 127, "bias": 0, "scale": 1, "zero_point": -5}
    peaks = (32_700, 32_900, 70_000)
    outputs = [b.dense(x, 8, weight_scales=peak / (32 * 127 * 128), **options) for peak in peaks]
    inputs = np.repeat(np.int8([[-128], [127], [0], [120]]), 32, 1)
    assert_helium_agrees(b, *outputs, inputs=(inputs,))
