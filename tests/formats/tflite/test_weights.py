import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats import tflite
from nnkiln.ir.ops import Interpreter
from nnkiln.support.errors import InputError
from tests.support import editing
from tests.support.agreement import assert_same_arrays
from tests.support.builder import Builder
from tests.support.editing import pack, unpack
from tests.support.oracles import tflite_micro
from tests.support.typed_layers import TypedBuilder


def refusal(data):
    with pytest.raises(InputError) as caught:
        tflite.read(data, "model.tflite")
    return " ".join(caught.value.details)


@pytest.mark.parametrize(
    ("dtype", "options", "cause"),
    [
        ("float32", {"weight_type": "uint8"}, "with uint8 weights"),
        ("int8", {"bias_type": "int64"}, "with int64 bias"),
    ],
)
def test_types_that_the_references_do_not_compute_are_refused(dtype, options, cause):
    b = TypedBuilder()
    b.conv(b.image((1, 4, 4, 3), dtype), 2, **options)
    assert cause in refusal(b.tflite())


def test_an_int8_convolution_with_offset_or_unsigned_weights_is_refused():
    """Our writer respells these in uint8, so the file is edited."""
    b = TypedBuilder()
    b.conv(b.image((1, 4, 4, 3), "int8"), 2, per_channel=False)
    model = editing.unpack(b.tflite())
    (graph,) = model.subgraphs
    weights = graph.tensors[graph.operators[0].inputs[1]]
    weights.quantization.zeroPoint = [3]
    assert "zero point is not 0" in refusal(editing.pack(model))
    weights.type = schema.TensorType.UINT8
    assert "with uint8 weights" in refusal(editing.pack(model))


def test_int16_with_a_zero_point_is_refused():
    b = TypedBuilder()
    b.conv(b.input((1, 4, 4, 3), dtype="int16", zero_point=5), 2)
    assert "int16 whose zero point is not 0" in refusal(b.tflite())


def test_a_bias_that_would_overflow_64_bits_when_scaled_is_refused():
    b = TypedBuilder()
    b.dense(b.image((1, 4), "int16"), 2)
    b.nodes[0].inputs[2].data[0] = -(2**63)
    assert "more than 48 bits" in refusal(b.tflite())


def test_truncated_4_bit_weights_are_refused():
    b = TypedBuilder()
    b.dense(b.image((1, 5), "int8"), 3, weight_type="int4")
    model = editing.unpack(b.tflite())
    graph = model.subgraphs[0]
    buffer = model.buffers[graph.tensors[graph.operators[0].inputs[1]].buffer]
    buffer.data = buffer.data[:-1]
    assert "has 7 bytes of data, but int4 (3, 5) needs 8" in refusal(editing.pack(model))


@pytest.mark.parametrize("shape", [(1, -8, 8, 2), (1, 0, 8, 2), (1, 9, 8, 2), (1, 2**30, 8, 2)])
def test_a_transposed_convolution_checks_the_shape_that_it_is_given(shape):
    b = TypedBuilder()
    b.transposed(b.image((1, 4, 4, 3), "int8"), 2, 3, 2, (8, 8))
    model = editing.unpack(b.tflite())
    graph = model.subgraphs[0]
    given = graph.tensors[graph.operators[0].inputs[0]]
    model.buffers[given.buffer].data = np.array(shape, "<i4").view(np.uint8)
    assert "output" in refusal(editing.pack(model))


@pytest.mark.parametrize("stated", ["FLOAT32", "INT32", "INT64"])
@pytest.mark.parametrize("kind", ["conv", "depthwise", "dense"])
def test_a_16_bit_layer_without_a_bias_rounds_as_tflite_micro_does(kind, stated):
    b = Builder()
    x = b.input((1, 8, 8, 8), dtype=np.int16, scale=1e-3, zero_point=0)
    size = {"conv": {"channels": 8}, "dense": {"units": 16, "keep_dims": True}}.get(kind, {})
    getattr(b, kind)(x, zero_point=0, **size)
    model = unpack(b.tflite())
    (layer,), tensors = model.subgraphs[0].operators, model.subgraphs[0].tensors
    layer.inputs = [*layer.inputs[:2], *[-1] * (kind == "dense")]
    layer.builtinOptions.quantizedBiasType = getattr(schema.TensorType, stated)
    output = tensors[layer.outputs[0]]
    output.type, output.quantization.scale = (
        schema.TensorType.INT16,
        output.quantization.scale / 200,
    )
    content, inputs = pack(model), b.random_inputs()
    ours = Interpreter(tflite.read(content, "model.tflite")).run(inputs)
    assert_same_arrays(ours, tflite_micro(content, inputs))
