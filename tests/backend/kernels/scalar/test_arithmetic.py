"""The shortcuts in the scalar kernels' arithmetic, at their limits, against TFLite Micro."""

from itertools import product

import numpy as np
import pytest

from tests.backend.kernels.isa.arm_dsp.test_elementwise import EVERY_PAIR, combined
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees


def assert_tuned_and_exact(builder, *outputs, **options):
    build = assert_compiled_agrees(builder, *outputs, **options)
    assert "portable" not in {step.kernel for step in build.program.steps}


def test_three_pixels_in_two_words_come_apart_with_every_lane_at_its_limit(target):
    b, outputs, inputs = Builder(), [], []
    pixels = np.array(list(product([-128, 127, -1], repeat=3)), np.int8).reshape(-1, 1)
    # 64 products of -128 and -128 are the first sum that a lane cannot hold.
    for depth in (63, 64, 65, 130):
        x = b.input((len(pixels), depth), zero_point=0)
        weights = np.array([-128, 127, -127, 1])[:, None]
        scales = np.full(4, 0.1 / (x.scale * 150 * depth))
        options = {"weights": weights, "weight_scales": scales, "bias": 0, "zero_point": 0}
        outputs.append(b.dense(x, 4, scale=0.1, **options))
        inputs.append(np.tile(pixels, depth))
    assert_tuned_and_exact(b, *outputs, target=target, inputs=inputs)


@pytest.mark.parametrize("optimize", ["speed", pytest.param("flash", marks=pytest.mark.sweep)])
def test_every_accumulator_of_a_range_is_requantized_exactly(target, optimize):
    b, outputs = Builder(), []
    x = b.input((1024, 2), scale=1, zero_point=0)
    # With weights of 1 and 32, these inputs give each sum from -512 to 511.
    sums = np.arange(-512, 512)
    inputs = [np.stack([sums % 32, sums // 32], 1).astype(np.int8)]
    for scales, bias, options in (
        ([0.013, 0.21, 0.37], 40, {"activation": "relu", "zero_point": -128}),
        ([0.013, 0.21, 0.37], 40, {"activation": "relu", "zero_point": -20}),
        ([2**-6, 2**-2, 0.0771], 0, {"zero_point": 5}),
        ([0.5, 1.0, 2.7], -3, {"zero_point": -9}),
        # Gentle slopes, whose one step in reach lies far from zero.
        ([2**-24, 2**-24, 2**-40], [2**23, -(2**23) * 201, 2**30], {"zero_point": 0}),
        ([2**-24, 2**-25, 2**-31], [2**31 - 2**23, 2**24 - 2**31, 2**30], {"zero_point": 0}),
    ):
        arithmetic = {"weights": [1, 32], "weight_scales": np.array(scales), "bias": bias}
        outputs.append(b.dense(x, 3, scale=1, **arithmetic, **options))
    assert_tuned_and_exact(b, *outputs, target=target, inputs=inputs, optimize=optimize)


def test_channels_far_apart_may_share_one_scale(target):
    b, outputs = Builder(), []
    x = b.input((3, 8))
    for biases in ([-1_600_000_000, -1_100_000_000], [1_100_000_000, 2**31 - 2**19], [-(2**30), 9]):
        outputs.append(b.dense(x, 2, bias=biases, per_channel=False, scale=0.5, zero_point=2))
    assert_tuned_and_exact(b, *outputs, target=target)


@pytest.mark.parametrize("optimize", ["speed", pytest.param("flash", marks=pytest.mark.sweep)])
def test_sub_mul_and_prelu_are_exact_when_broadcast(target, optimize):
    b = Builder(2)
    x, y = b.input((1, 5, 7, 19), scale=2**-4), b.input((19,), scale=2**-5)
    assert_tuned_and_exact(b, *combined(b, x, y), target=target, optimize=optimize)


@pytest.mark.sweep
def test_sub_mul_and_prelu_are_exact_on_every_pair(target):
    b = Builder(1)
    x, y = (b.input((256, 256), scale=scale) for scale in (0.031, 0.057))
    assert_tuned_and_exact(b, *combined(b, x, y), target=target, inputs=EVERY_PAIR)
