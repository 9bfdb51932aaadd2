import numpy as np
import pytest

from nnkiln.ir.ops import Interpreter
from nnkiln.passes import canonicalize
from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees
from tests.support.oracles import tflite_micro


def with_constant_channels(b, x, biases):
    """Eight channels after a ReLU. Those in `biases` are constant: their weights are too small."""
    weights = b.rng.integers(-127, 128, (8, 1, 1, x.shape[3]))
    scales, bias = np.full(8, 0.05 / (x.scale * 300)), np.zeros(8)
    for channel, level in biases.items():
        scales[channel], bias[channel] = 0.05 / x.scale * 2**-22, level * 2**22
    options = {"weights": weights, "weight_scales": scales, "bias": bias, "activation": "relu"}
    return b.conv(x, 8, 1, scale=0.05, zero_point=-128, **options)


def channels_left(b, *outputs):
    graph = canonicalize(b.graph(*outputs))
    inputs = b.random_inputs()
    expected = tflite_micro(b.tflite(*outputs), inputs)
    for ours, theirs in zip(Interpreter(graph).run(inputs), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return graph.nodes[0].output.shape[-1]


@pytest.fixture
def model():
    """Channels 1 and 4 are always at the zero point, and channel 6 always 40 above it."""
    b = Builder()
    return b, with_constant_channels(b, b.input((1, 6, 6, 4)), {1: -9, 4: -30, 6: 40})


def test_constant_channels_go_into_the_next_bias(model):
    b, x = model
    assert channels_left(b, b.conv(x, 5, 3, padding="valid")) == 5


def test_a_constant_that_differs_from_the_padding_stays(model):
    b, x = model
    assert channels_left(b, b.conv(x, 5, 3)) == 6


def test_channels_go_through_depthwise_layers_pools_and_a_dense_layer(model):
    b, x = model
    y = b.average_pool(b.depthwise(x, 3, padding="valid"), 2)
    assert channels_left(b, b.dense(y, 3)) == 5


def test_a_residual_add_keeps_what_either_branch_needs(model):
    b, x = model
    other = with_constant_channels(b, b.inputs[0], {1: -9, 2: -9, 6: 3})
    assert channels_left(b, b.conv(b.add(x, other), 5, 1)) == 6


def test_an_output_keeps_all_its_channels(model):
    b, x = model
    assert channels_left(b, x, b.conv(x, 5, 1)) == 8


def test_a_channel_whose_weights_are_all_zero_downstream_goes(model):
    b, x = model
    weights = b.rng.integers(1, 100, (5, 1, 1, 8)) * (np.arange(8) != 0)
    assert channels_left(b, b.conv(x, 5, 1, weights=weights)) == 4


def test_a_layer_with_only_constant_channels_keeps_one():
    b = Builder()
    x = with_constant_channels(b, b.input((1, 6, 6, 4)), dict.fromkeys(range(8), 7))
    assert channels_left(b, b.conv(x, 5, 1)) == 1


def test_pruned_layers_compile_exactly_and_can_be_traced(model):
    b, x = model
    build = assert_compiled_agrees(b, b.conv(b.depthwise(x, padding="valid"), 6, 1))
    assert [step.macs for step in build.program.steps] == [36 * 4 * 5, 16 * 9 * 5, 16 * 5 * 6]
    assert build.verify(count=2).passed
