import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkiln.ir.ops import Interpreter
from tests.support.agreement import assert_meaning_agrees
from tests.support.builder import Builder
from tests.support.oracles import litert_reference
from tests.support.strategies import activations, pairs, seeds, shapes, zero_points


@st.composite
def layers(draw):
    """Draw (batch, height, width), and the options common to both kinds of convolution."""
    kernel, dilation = draw(pairs(1, 4)), draw(pairs(1, 3))
    padding = draw(st.sampled_from(["same", "valid"]) | st.tuples(pairs(0, 3), pairs(0, 3)))
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    size = [draw(st.integers(1 if padding == "same" else span, span + 6)) for span in spans]
    return (draw(st.integers(1, 2)), *size), {
        "kernel": kernel,
        "dilation": dilation,
        "padding": padding,
        "stride": draw(pairs(1, 4)),
        "activation": draw(activations),
        "per_channel": draw(st.booleans()),
    }


@given(seeds, layers(), zero_points, st.integers(1, 3), pairs(1, 5))
def test_convolution_equals_tflite_micro(seed, layer, zero_point, groups, per_group):
    size, options = layer
    b = Builder(seed)
    x = b.input((*size, groups * per_group[0]), zero_point=zero_point)
    b.conv(x, groups * per_group[1], groups=groups, **options)
    assert_meaning_agrees(b)


@given(seeds, layers(), zero_points, st.integers(1, 5), st.integers(1, 3))
def test_depthwise_equals_tflite_micro(seed, layer, zero_point, channels, multiplier):
    size, options = layer
    b = Builder(seed)
    b.depthwise(b.input((*size, channels), zero_point=zero_point), multiplier=multiplier, **options)
    assert_meaning_agrees(b)


@given(seeds, shapes(), st.integers(1, 9), st.booleans(), st.booleans(), activations)
def test_dense_equals_tflite_micro(seed, shape, units, keep_dims, per_channel, activation):
    b = Builder(seed)
    b.dense(
        b.input(shape), units, keep_dims=keep_dims, per_channel=per_channel, activation=activation
    )
    assert_meaning_agrees(b)


@pytest.mark.parametrize("stride", [(2, 2), (3, 4)])
def test_uneven_same_padding_also_equals_litert(stride):
    b = Builder()
    b.depthwise(b.conv(b.input((1, 28, 27, 8)), 8, stride=stride), stride=stride)
    assert_meaning_agrees(b, oracle=litert_reference)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dense_multiplier_equals_tflite_micros_to_the_last_bits(per_channel):
    """Sums near 2**30 let a multiplier's last bits show, at a rounding boundary."""
    b = Builder(3)
    x = b.input((256, 1), scale=0.0371, zero_point=0)
    outputs = []
    for weight_scale in b.rng.uniform(1e-6, 2e-6, 20).astype(np.float32):
        scales = [weight_scale] * (2 if per_channel else 1)
        options = {"weights": 1, "weight_scales": scales, "scale": 1.0, "zero_point": 0}
        tie = round(50.5 / (x.scale * float(weight_scale)))
        outputs.append(b.dense(x, 2, bias=tie, **options))
    ramp = np.arange(-128, 128, dtype=np.int8).reshape(256, 1)
    assert_meaning_agrees(b, *outputs, inputs=[ramp])


def test_accumulators_wrap_at_32_bits():
    b = Builder()
    x = b.input((1, 1, 2, 4), scale=1.0, zero_point=127)
    options = {"weight_scales": 2.0**-25, "scale": 1.0, "zero_point": 0}
    b.conv(x, 1, 1, weights=-128, bias=2**31 - 1000, **options)
    image = np.array([127] * 4 + [-128] * 4, np.int8).reshape(x.shape)
    (result,) = assert_meaning_agrees(b, inputs=[image])
    assert result.ravel().tolist() == [64, -64]


def test_macs_count_each_product_once():
    b = Builder()
    b.dense(b.depthwise(b.conv(b.input((2, 4, 4, 8)), 6, (3, 1), groups=2), multiplier=2), 5)
    assert [node.op.macs(node) for node in b.nodes] == [32 * 6 * 3 * 4, 32 * 12 * 9, 2 * 192 * 5]


def test_a_deep_chain_from_the_builder_neither_saturates_nor_collapses():
    b = Builder()
    x = b.input((1, 8, 8, 8))
    for _ in range(15):
        x = b.conv(b.depthwise(x, activation="relu6"), 8, 1)
    first, second = (Interpreter(b.graph()).run(b.random_inputs())[0] for _ in range(2))
    assert np.isin(first, (-128, 127)).mean() < 0.1
    assert np.abs(first.astype(int) - second).mean() > 5
