import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats import tflite
from nnkiln.formats.limits import MAX_LAYERS
from nnkiln.ir.ops import Interpreter
from nnkiln.support.errors import InputError
from tests.support.agreement import assert_same_arrays
from tests.support.builder import Builder
from tests.support.editing import pack, set_operator, unpack
from tests.support.oracles import tflite_micro


class Sample:
    """A convolution, a pool and a dense layer, with each part at hand for editing."""

    def __init__(self):
        b = Builder()
        x = b.conv(b.input((1, 4, 4, 2), name="image"), 3, name="features")
        b.dense(b.max_pool(x, name="pooled"), 5, name="scores")
        self.original, self.inputs = b.tflite(), b.random_inputs()
        self.model = unpack(self.original)
        self.graph = self.model.subgraphs[0]
        self.conv, self.pool, self.dense = self.graph.operators
        self.image, self.weights, self.bias = (self.graph.tensors[i] for i in self.conv.inputs)
        self.features, self.pooled, self.scores = (
            self.graph.tensors[layer.outputs[0]] for layer in self.graph.operators
        )
        self.buffer = self.model.buffers[self.weights.buffer]

    def run(self, data):
        return Interpreter(tflite.read(data, "net.tflite")).run(self.inputs)


def refusal(data):
    with pytest.raises(InputError) as caught:
        tflite.read(data, "net.tflite")
    assert caught.value.summary.startswith("net.tflite ")
    return str(caught.value)


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("model", "version", 2, "schema version is 2"),
        ("model", "subgraphs", [], "subgraph 0, but has only 0"),
        ("graph", "outputs", [], "no outputs"),
        ("graph", "outputs", [99], "tensor 99"),
        ("graph", "inputs", [], "reads tensor 'image' before it has a value"),
        ("graph", "inputs", [0, 0], "'image', which already has a value"),
        ("conv", "opcodeIndex", 7, "operator code 7"),
        ("conv", "inputs", [0, -2, 2], "tensor -2"),
        ("conv", "inputs", [0], "input 1 is missing"),
        ("conv", "inputs", [0, 0, 2], "CONV_2D with computed weights: layer 0 ('features')"),
        ("pool", "outputs", [3], "writes tensor 'features', which already has a value"),
        ("pool", "builtinOptionsType", 1, "not Pool2DOptions"),
        ("conv.builtinOptions", "strideW", 0, "must be positive"),
        ("conv.builtinOptions", "dilationHFactor", 2**30, "the limit is 32,767"),
        ("conv.builtinOptions", "padding", 5, "padding code 5"),
        ("conv.builtinOptions", "fusedActivationFunction", 4, "with a fused TANH"),
        ("pool.builtinOptions", "filterWidth", 9, "2x9 window does not fit its 4x4 input"),
        ("image", "shape", [1, -4, 4, 2], "negative length"),
        ("image", "shape", [1, 2**20, 2**20, 2], "the limit is 134,217,728"),
        ("image", "shape", [1] * 9, "the limit is 8"),
        ("image", "shape", [1, 4, 4, 3], "do not suit 3 input channels"),
        ("image", "quantization", None, "'image' has no scale"),
        ("image", "isVariable", True, "state variable"),
        ("scores", "shape", [1, 6], "declared as (1, 6), but comes to (1, 5)"),
        ("scores", "type", schema.TensorType.INT16, "FULLY_CONNECTED from int8 to int16"),
        ("weights", "buffer", 50, "buffer 50"),
        ("weights", "type", schema.TensorType.STRING, "with string tensors"),
        ("buffer", "data", [1] * 53, "53 bytes of data, but int8 (3, 3, 3, 2) needs 54"),
        ("buffer", "offset", 2**40, "past the end"),
        ("image.quantization", "scale", [0.0], "scale 0.0"),
        ("image.quantization", "scale", [np.nan], "scale nan"),
        ("image.quantization", "zeroPoint", [128], "zero point 128, outside int8"),
        ("image.quantization", "scale", [1e30], "output scale"),
        ("pooled.quantization", "scale", [1.0], "MAX_POOL_2D that changes the scale"),
        ("weights.quantization", "scale", [1.0, 1.0], "2 scales but 3 zero points"),
        ("weights.quantization", "scale", [1.0, -np.inf, 1.0], "scale -inf"),
        ("weights.quantization", "quantizedDimension", 4, "3 scales for axis 4"),
        ("weights.quantization", "quantizedDimension", 1, "for axis 1, not 0"),
        ("weights.quantization", "zeroPoint", [0, 1, 0], "zero point is not 0"),
    ],
)
def test_a_bad_field_is_refused_with_its_cause(part, field, value, message):
    target = sample = Sample()
    for name in part.split("."):
        target = getattr(target, name)
    setattr(target, field, value)
    assert message in refusal(pack(sample.model))


def test_unsupported_layers_are_listed_together():
    sample = Sample()
    set_operator(sample.model, 0, "CUSTOM", "My\nOp")
    set_operator(sample.model, 1, "UNIQUE")
    sample.pooled.type = sample.scores.type = schema.TensorType.FLOAT64
    assert refusal(pack(sample.model)).splitlines()[1:4] == [
        "  custom operator 'My\\nOp': layer 0 ('features')",
        "  UNIQUE: layer 1 ('pooled')",
        "  FULLY_CONNECTED on float64: layer 2 ('scores')",
    ]


def test_layers_out_of_order_are_refused():
    sample = Sample()
    sample.graph.operators.reverse()
    assert "reads tensor 'pooled' before it has a value" in refusal(pack(sample.model))


def test_a_hostile_vector_length_is_refused():
    data = bytearray(Sample().original)
    table = schema.Model.GetRootAs(data).Subgraphs(0)._tab
    struct.pack_into("<I", data, table.Vector(table.Offset(4)) - 4, 2**31 - 1)
    assert "2,147,483,647 tensors, more than its size can hold" in refusal(bytes(data))


class Shared:
    """Packs a table once, however often it is listed."""

    def __init__(self, table):
        self.table, self.offset = table, None

    def Pack(self, builder):
        self.offset = self.offset or self.table.Pack(builder)
        return self.offset


def test_too_many_layers_are_refused():
    sample = Sample()
    sample.graph.operators = [Shared(sample.pool)] * (MAX_LAYERS + 1)
    assert f"layers, and the limit is {MAX_LAYERS:,}" in refusal(pack(sample.model))


def test_a_small_file_cannot_name_huge_memory_by_sharing_tables():
    sample = Sample()
    sample.graph.tensors += [Shared(schema.TensorT(name="x" * 100_000))] * 5000
    assert "tables overlap" in refusal(pack(sample.model))


def test_a_rank_one_tensors_quantized_dimension_is_ignored():
    b = Builder()
    b.add(b.conv(b.input((1, 4, 4, 2)), 3), b.constant((3,)))
    model, inputs = unpack(b.tflite()), b.random_inputs()
    for tensor in model.subgraphs[0].tensors:
        if len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 3
    results = Interpreter(tflite.read(pack(model), "net.tflite")).run(inputs)
    assert_same_arrays(results, tflite_micro(b.tflite(), inputs))


@pytest.mark.parametrize("omitted", [[], [-1]])
def test_a_missing_bias_is_zeros(omitted):
    sample = Sample()
    sample.dense.inputs = [*sample.dense.inputs[:2], *omitted]
    data = pack(sample.model)
    assert_same_arrays(sample.run(data), tflite_micro(data, sample.inputs))


def test_weights_stored_by_offset_are_read():
    sample = Sample()
    weights = sample.buffer.data.tobytes()
    sample.buffer.data, sample.buffer.offset, sample.buffer.size = None, 8192, len(weights)
    data = pack(sample.model).ljust(8192, b"\0") + weights
    assert_same_arrays(sample.run(data), tflite_micro(sample.original, sample.inputs))
    assert "past the end" in refusal(data[:-1])


def test_an_odd_tensor_that_nothing_reads_is_ignored():
    sample = Sample()
    sample.graph.tensors.append(schema.TensorT(shape=[-1], type=schema.TensorType.STRING))
    assert_same_arrays(sample.run(pack(sample.model)), tflite_micro(sample.original, sample.inputs))
