"""Files that onnxruntime's optimizer has saved."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nnkiln
from nnkiln.ir.ops import Interpreter
from tests.support.onnx_models import (
    Sketch,
    assert_meaning_agrees,
    assert_same_outputs,
    load,
    onnxruntime_outputs,
)

MICROSOFT = {"domain": "com.microsoft"}


def test_what_the_optimizer_fuses_is_read(tmp_path):
    s = Sketch(opset=13)
    image, rows = s.input(1, 3, 6, 6), s.input(1, 4, 8)

    def conv():
        return s.Conv(image, s.random(3, 3, 3, 3), s.random(3), pads=[1] * 4)

    def gelu(x):
        return s.Mul(s.Mul(x, s.Add(s.Erf(s.Div(x, np.float32(2**0.5))), 1.0)), 0.5)

    def normalized(x):
        gap = s.Sub(x, s.ReduceMean(x, axes=[-1]))
        spread = s.Sqrt(s.Add(s.ReduceMean(s.Pow(gap, 2.0), axes=[-1]), 1e-5))
        return s.Add(s.Mul(s.Div(gap, spread), s.random(8)), s.random(8))

    outputs = [
        s.Clip(conv(), -0.5, 2.0),
        s.HardSigmoid(conv(), alpha=0.3, beta=0.4),
        s.LeakyRelu(s.Gemm(s.Flatten(image), s.random(108, 5), s.random(5)), alpha=0.2),
        s.Mul(s.MatMul(rows, s.Transpose(rows, perm=[0, 2, 1])), 0.25),
        gelu(s.Add(s.MatMul(rows, s.random(8, 8)), s.random(8))),
        normalized(s.Add(rows, s.Tanh(rows))),
        s.Mul(image, s.Sigmoid(image)),
    ]
    model, options = s.model(*map(s.Neg, outputs)), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    optimized = onnx.load(options.optimized_model_filepath)
    fused = {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"}
    assert fused <= {node.op_type for node in optimized.graph.node}
    actual = Interpreter(load(optimized).graph).run(s.sample)
    assert_same_outputs(actual, onnxruntime_outputs(model, s.sample))


def test_attention_and_the_embedding_before_it_agree_with_onnxruntime():
    s = Sketch()
    words, segments = (s.input(value=s.rng.integers(0, n, (2, 5), np.int32)) for n in (9, 2))
    mask = s.input(value=np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 0]], np.int32))
    tables = [s.random(*shape) for shape in ((9, 8), (7, 8), (2, 8), (8,), (8,))]
    x, lengths = s.EmbedLayerNormalization(words, segments, *tables, mask, outputs=2, **MICROSOFT)

    def attention(*more, width=24, **attributes):
        weights, bias = s.random(8, width, scale=0.3), s.random(width)
        return s.Attention(x, weights, bias, *more, num_heads=2, **attributes, **MICROSOFT)

    assert_meaning_agrees(
        s,
        attention(),
        attention(lengths),
        attention(mask, unidirectional=1, scale=0.7),
        attention(s.rng.integers(0, 2, (2, 5, 5), np.int32), mask_filter_value=-2.0),
        attention("", "", s.random(1, 2, 5, 5), width=14, qkv_hidden_sizes=[4, 4, 6]),
    )


def test_dynamically_quantized_products_agree_with_onnxruntime():
    s = Sketch()
    # With more than 7 bits, onnxruntime's sums saturate on some processors.
    x, weights = s.input(3, 8), s.rng.integers(-64, 64, (8, 4), np.int8)
    scales, zero_points = abs(s.random(4)) / 50, np.arange(4, dtype=np.int8)
    steps, scale, zero_point = s.DynamicQuantizeLinear(x, outputs=3)
    assert_meaning_agrees(
        s,
        s.DynamicQuantizeMatMul(x, weights, scales, zero_points, s.random(4), **MICROSOFT),
        s.DynamicQuantizeMatMul(x, weights, scales[0], **MICROSOFT),
        s.MatMulIntegerToFloat(
            steps, weights, scale, scales, zero_point, zero_points, s.random(4), **MICROSOFT
        ),
    )


def test_layers_for_one_processor_are_refused_with_the_level_to_save_at():
    s = Sketch()
    s.ReorderInput(s.input(1, 8, 2, 2), domain="com.microsoft.nchwc")
    with pytest.raises(nnkiln.InputError, match="ORT_ENABLE_EXTENDED"):
        load(s.model())


def test_integer_layers_with_channels_last_stay_integers():
    s = Sketch()
    scale, zero_point = np.float32(0.05), np.uint8(120)
    x = s.QuantizeLinear(s.input(1, 6, 5, 3), scale, zero_point)
    weights = s.rng.integers(-64, 64, (4, 3, 3, 2), np.int8), np.float32(0.00713), np.int8(0)
    ends = scale, zero_point
    x = s.NhwcMaxPool(x, kernel_shape=[2, 3], strides=[2, 1], **MICROSOFT)
    x = s.QLinearConv(x, *ends, *weights, *ends, channels_last=1, pads=[1, 0, 1, 1], **MICROSOFT)
    s.DequantizeLinear(x, *ends)
    graph = load(s.model()).graph
    layers = [node for node in graph.nodes if node.op.name in ("CONV_2D", "MAX_POOL_2D")]
    assert [node.output.dtype for node in layers] == [np.int8] * 2
    expected = onnxruntime_outputs(s.model(), s.sample)
    np.testing.assert_allclose(Interpreter(graph).run(s.sample), expected, 0, 1.01 * scale)
