"""Files that onnxruntime's optimizer has saved."""

import numpy as np
import onnx
import onnxruntime

from nnkiln.ir.ops import Interpreter
from tests.support.onnx_models import Sketch, assert_same_outputs, load, onnxruntime_outputs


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
