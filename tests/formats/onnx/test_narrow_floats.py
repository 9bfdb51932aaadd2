"""A Cast to float16 or bfloat16 rounds."""

import numpy as np
import pytest
from onnx import TensorProto

import nnkiln
from nnkiln.ir.ops import Interpreter
from tests.support.onnx_models import Sketch, load, onnxruntime_outputs


@pytest.mark.parametrize("kind", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_a_cast_rounds_as_onnxruntime_does(kind):
    """Every sign and exponent, with ties of both parities for each type, and their neighbours."""
    ends = [tie + step for tie in (0x1000, 0x3000, 0x8000, 0x18000) for step in (-1, 0, 1)]
    ends += [0, 0x400000, 0x600000, 0x7F7FFF, 0x7F8000, 0x7FEFFF, 0x7FF000, 0x7FFFFF, 0x123456]
    values = (np.arange(512)[:, None] << 23 | ends).astype(np.uint32).view(np.float32)
    values = np.where(np.isnan(values), np.float32(np.nan), values)
    s = Sketch()
    model = s.model(s.Cast(s.Cast(s.input(value=values), to=kind), to=TensorProto.FLOAT))
    (expected,) = onnxruntime_outputs(model, [values])
    assert (expected != values).mean() > 0.5
    loaded = load(model)
    np.testing.assert_array_equal(Interpreter(loaded.graph).run([values])[0], expected)
    with nnkiln.compile(loaded, "host").open() as device:
        np.testing.assert_array_equal(device.run(values)[0], expected)


def test_quantizing_leaves_the_rounding_out():
    s = Sketch()
    x = s.Cast(s.Cast(s.input(1, 8), to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    model = load(s.model(s.MatMul(x, s.random(8, 4))))
    quantized = nnkiln.quantize(model, [(s.random(1, 8),) for _ in range(8)])
    assert [node.op.name for node in quantized.outcome.graph.nodes] == ["FULLY_CONNECTED"]
