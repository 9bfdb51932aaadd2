import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln.ir.ops import Interpreter
from nnkiln.support.errors import InputError
from tests.support.builder import Builder
from tests.support.compiled import assert_close_enough
from tests.support.oracles import tflite_micro
from tests.support.stateful import add_branch, assign, binary, read, sequence
from tests.support.stored import StoredModel, assert_sequence_agrees, litert_sequence


@pytest.fixture
def load(tmp_path):
    def from_bytes(data, **options):
        (tmp_path / "net.tflite").write_bytes(data)
        return nnkiln.load(tmp_path / "net.tflite", **options)

    return from_bytes


def flattener(signature):
    """A pool, then a RESHAPE to (batch, -1) whose batch comes from shape arithmetic."""
    stored = StoredModel()
    g = stored.subgraph()
    options = schema.Pool2DOptionsT(schema.Padding.SAME, 2, 2, 2, 2)
    x = g.input(signature, name="image")
    x = g.layer("MAX_POOL_2D", [x], g.tensor((-1, -1, -1, 3)), options=options)
    shape = g.layer("SHAPE", [x], g.tensor((4,), "int32"), options=schema.ShapeOptionsT(2))
    bounds = [g.constant(np.array([n], np.int32)) for n in (0, 1, 1)]
    options = schema.StridedSliceOptionsT(shrinkAxisMask=1)
    batch = g.layer("STRIDED_SLICE", [shape, *bounds], g.tensor((), "int32"), options=options)
    parts = [batch, g.constant(np.int32(-1))]
    shape = g.layer("PACK", parts, g.tensor((2,), "int32"), options=schema.PackOptionsT(2, 0))
    g.outputs = [g.layer("RESHAPE", [x, shape], g.tensor((-1, -1)))]
    return stored.tflite()


@pytest.mark.parametrize("given", [(2, 5, 7, 3), "[2, 5, 7, 3]", {"image": "2x5x7x3"}])
def test_an_open_shape_is_fixed_and_its_arithmetic_folds(load, given):
    data = flattener((-1, -1, -1, 3))
    model = load(data, input_shape=given)
    assert [node.op.name for node in model.graph.nodes] == ["MAX_POOL_2D", "RESHAPE"]
    assert (model.outputs[0].shape, model.notices) == ((2, 3 * 4 * 3), ())
    samples = sequence(model, 2)
    assert_sequence_agrees(model, samples, litert_sequence(data, samples), ["portable"])


def test_a_stored_shape_is_used_with_a_notice_unless_only_the_batch_is_open(load):
    assert load(flattener((-1, 4, 4, 3))).notices == ()
    model = load(flattener((-1, -1, 4, 3)))
    assert model.inputs[0].shape == (1, 1, 4, 3)
    assert "open shape ?,?,4,3, so its stored shape 1,1,4,3" in model.notices[0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("1,5,7,4", "cannot be 1,5,7,4\n  Its shape is ?,?,?,3"),
        ("5,7,3", "cannot be 5,7,3"),
        ("1,0,7,3", "is not a shape"),
        ("1,five,7,3", "is not a shape"),
        ((1, 2.5, 7, 3), "is not a shape"),
        ("1,99999,99999,3", "the limit is"),
        ({"imag": "1,5,7,3"}, "no input named 'imag'\n  Did you mean 'image'?"),
    ],
)
def test_a_shape_that_does_not_suit_is_refused(load, given, message):
    with pytest.raises(InputError) as caught:
        load(flattener((-1, -1, -1, 3)), input_shape=given)
    assert message in str(caught.value)


def test_a_shape_that_a_layer_cannot_take_is_blamed_on_the_shape(load):
    stored = StoredModel()
    g = stored.subgraph()
    inputs = [g.input((-1, 4), name="a"), g.input((-1, 4), name="b")]
    g.outputs = [g.layer("ADD", inputs, g.tensor((-1, 4)))]
    with pytest.raises(InputError, match="has 2 inputs, so a shape needs a name"):
        load(stored.tflite(), input_shape="2,4")
    with pytest.raises(InputError, match="does not work with this input shape\n  Layer 0"):
        load(stored.tflite(), input_shape={"a": "2,4", "b": "3,4"})


def test_an_input_that_only_gives_a_shape_is_left_out(load):
    stored = StoredModel()
    g = stored.subgraph()
    weights = g.constant(np.random.default_rng(0).normal(size=(3, 2, 2, 2)).astype(np.float32))
    inputs = [g.input((4,), "int32", name="size"), weights, g.input((1, 2, 3, 2), name="x")]
    g.input((4,), "int32", name="unused")
    options = schema.TransposeConvOptionsT(schema.Padding.VALID, 2, 2)
    g.outputs = [g.layer("TRANSPOSE_CONV", inputs, g.tensor((1, 4, 6, 3)), options=options)]
    model = load(stored.tflite())
    assert [tensor.name for tensor in model.inputs] == ["x", "unused"]
    assert "'size' only gives a shape" in model.notices[0]
    samples = sequence(model, 1)
    expected = litert_sequence(stored.tflite(), [[np.int32([1, 4, 6, 3]), *samples[0]]])
    assert_sequence_agrees(model, samples, expected, ["portable"])


def test_outputs_may_be_constants(load):
    stored = StoredModel()
    g = stored.subgraph()
    x, three = g.input((2,)), g.constant(np.float32([3, -3]))
    g.outputs = [three, binary(g, "MUL", three, three), binary(g, "ADD", x, three)]
    expected = [np.float32([[3, -3], [9, 9], [4, -1]])]
    assert_sequence_agrees(load(stored.tflite()), [[np.float32([1, 2])]], expected)


def test_a_large_constant_is_left_for_run_time(load):
    stored = StoredModel()
    g = stored.subgraph()
    column, row = (g.constant(np.ones(shape, np.float32)) for shape in ((2000, 1), (1, 2000)))
    g.outputs = [g.layer("ADD", [column, row], g.tensor((2000, 2000)))]
    assert load(stored.tflite()).outputs[0].data is None


def test_the_halves_of_a_cut_model_make_the_whole(load):
    b = Builder(seed=3)
    middle = b.conv(b.input((1, 6, 6, 2)), 4, name="conv, relu")
    b.dense(b.max_pool(middle, name="pooled"), 3)
    inputs, data = b.random_inputs(), b.tflite()
    first, second = load(data, cut_outputs="conv, relu"), load(data, cut_inputs="conv, relu")
    assert (len(first.graph.nodes), len(second.graph.nodes)) == (1, 2)
    results = Interpreter(second.graph).run(Interpreter(first.graph).run(inputs))
    assert_close_enough(results, tflite_micro(data, inputs))
    both = load(data, cut_outputs="pooled, input0")
    assert [tensor.name for tensor in both.outputs] == ["pooled", "input0"]
    with pytest.raises(InputError, match="No output depends on tensor 'pooled'"):
        load(data, cut_inputs="pooled", cut_outputs="conv, relu")


def test_a_cut_leaves_out_unsupported_layers_and_keeps_the_state_that_it_needs(load):
    stored = StoredModel()
    g = stored.subgraph()
    x = g.layer("Before", [g.input((2,), name="raw")], g.tensor((2,), name="from"))
    total = g.layer("ADD", [x, read(g, "sum", (2,))], g.tensor((2,), name="to"))
    assign(g, "sum", binary(g, "MUL", total, g.input((2,), name="decay")))
    g.outputs = [g.layer("After", [total], g.tensor((2,)))]
    with pytest.raises(InputError, match="--custom-op NAME"):
        load(stored.tflite())
    model = load(stored.tflite(), cut_inputs=["from"], cut_outputs=["to"])
    assert [tensor.name for tensor in model.inputs] == ["from", "decay"]
    samples, expected = [np.float32([[1, 2], [0.5, 2]])] * 2, np.float32([[[1, 2]], [[1.5, 6]]])
    assert_sequence_agrees(model, samples, expected, ["portable"])


def test_a_cut_that_could_lose_an_assignment_in_a_branch_is_refused(load):
    stored = StoredModel()
    g = stored.subgraph()
    total = g.layer("ADD", [g.input((1, 4)), read(g, "sum", (1, 4))], g.tensor((1, 4), name="to"))
    g.outputs = [add_branch(stored, g, g.input((), "bool"), total)]
    assert len(load(stored.tflite(), cut_outputs="to").graph.nodes) == 1
    then = stored.model.subgraphs[1]
    assign(then, "sum", then.outputs[0])
    with pytest.raises(InputError, match="Its branches or loops use variables"):
        load(stored.tflite(), cut_outputs="to")


def test_a_supplied_operator_is_refused_where_its_shape_is_unknown(load):
    stored = StoredModel()
    g = stored.subgraph()
    g.outputs = [g.layer("Mine", [g.input((-1, 4))], g.tensor((-1, 4)))]
    assert load(stored.tflite(), custom_ops="Mine").outputs[0].shape == (1, 4)
    with pytest.raises(InputError, match="after a change of shape"):
        load(stored.tflite(), custom_ops="Mine", input_shape="2,4")
