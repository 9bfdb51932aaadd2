import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln.ir.ops import Interpreter
from nnkiln.support.errors import InputError
from tests.support.stateful import add_branch, add_loop, assign, binary, initialize, read, sequence
from tests.support.stored import (
    StoredModel,
    assert_sequence_agrees,
    litert_sequence,
    load,
    micro_sequence,
)

ROW = (1, 4)


def start():
    stored = StoredModel()
    return stored, stored.subgraph()


def check(stored, samples=None, oracle=litert_sequence, **options):
    """Give the operators that remain."""
    model = load(stored.tflite())
    samples = samples or sequence(model)
    assert_sequence_agrees(model, samples, oracle(stored.tflite(), samples), **options)
    return [node.op.name for node in model.graph.nodes]


def row(seed):
    return np.random.default_rng(seed).normal(size=ROW).astype(np.float32)


def test_variables_keep_their_values_however_they_are_shuffled():
    stored, g = start()
    names = ("left", "right", "total", "delayed", "fixed", "late", "reset")
    initialize(stored, g, **{name: row(seed) for seed, name in enumerate(names)})
    x = g.input(ROW)
    left, right, total, delayed, fixed, late, reset = (read(g, name, ROW) for name in names)
    assign(g, "left", right)
    assign(g, "right", left)
    assign(g, "total", binary(g, "ADD", total, x))
    assign(g, "delayed", x)
    assign(g, "late", binary(g, "MUL", x, x))
    assign(g, "reset", g.constant(row(9)))
    # The old value of `late` is read after its new one has been computed.
    mixed = binary(g, "SUB", binary(g, "ADD", late, read(g, "late", ROW)), fixed)
    g.outputs = [left, delayed, read(g, "total", ROW), mixed, reset]
    check(stored)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_a_stream_slides_through_a_variable(optimize):
    stored, g = start()
    kind = ("int8", 0.1, -7)
    window, kept = g.tensor((1, 7, 1, 3), *kind), g.tensor((1, 5, 1, 3), *kind)
    parts = [read(g, "past", (1, 5, 1, 3), *kind), g.input((1, 2, 1, 3), *kind)]
    g.layer("CONCATENATION", parts, window, options=schema.ConcatenationOptionsT(axis=1))
    bounds = (g.constant(np.array(v, np.int32)) for v in ([0, 2, 0, 0], [1, 5, 1, 3]))
    assign(g, "past", g.layer("SLICE", [window, *bounds], kept))
    options = schema.Pool2DOptionsT(schema.Padding.VALID, 1, 1, 1, 3)
    g.outputs = [
        g.layer("AVERAGE_POOL_2D", [window], g.tensor((1, 5, 1, 3), *kind), options=options)
    ]
    check(stored, oracle=micro_sequence, optimize=optimize)


def test_a_table_whose_result_is_only_kept_for_the_next_run_is_computed():
    stored, g = start()
    kind = ("int8", 1 / 256, -128)
    g.outputs = [g.layer("DEQUANTIZE", [read(g, "last", ROW, *kind)], g.tensor(ROW))]
    assign(g, "last", g.layer("LOGISTIC", [g.input(ROW, "int8", 0.03, 0)], g.tensor(ROW, *kind)))
    check(stored, oracle=micro_sequence)


def test_state_that_no_output_depends_on_takes_no_memory():
    stored, g = start()
    assign(g, "log", binary(g, "ADD", read(g, "log", (1000, 4)), x := g.input(ROW)))
    g.outputs = [binary(g, "MUL", x, x)]
    assert nnkiln.compile(load(stored.tflite()), "portable").program.arena_bytes < 100


@pytest.mark.parametrize(("condition", "operator"), [(True, "ADD"), (False, "MUL")])
def test_a_constant_condition_leaves_one_branch(condition, operator):
    stored, g = start()
    g.outputs = [add_branch(stored, g, g.constant(np.bool_(condition)), g.input(ROW))]
    assert set(check(stored, targets=["portable"])) - {"RESHAPE"} == {operator}


def test_a_branch_that_is_never_taken_may_be_unsupported():
    stored, g = start()
    g.outputs = [add_branch(stored, g, g.constant(np.True_), g.input(ROW), other="Unknown")]
    (doubled,) = Interpreter(load(stored.tflite()).graph).run([row(0)])
    np.testing.assert_array_equal(doubled, 2 * row(0))
    g.operators[0].inputs[0] = g.input((), "bool")
    with pytest.raises(InputError, match="IF holding custom operator 'Unknown': layer 0"):
        load(stored.tflite())


@pytest.mark.parametrize("rounds", [0, 3])
def test_a_counted_loop_is_unrolled(rounds):
    stored, g = start()
    g.outputs = add_loop(stored, g, g.constant(np.int32(rounds)), g.input(ROW))
    assert check(stored, targets=["portable"]).count("TANH") == rounds


def test_a_loop_fills_a_list_from_slices_that_may_be_empty():
    """This is how the converter writes the outputs of a Keras recurrent layer."""
    stored, g = start()
    condition, body = stored.subgraph(), stored.subgraph()
    kinds = [((1,), "int32"), ((3,), "float32"), ((1,), "float32")]
    i, _, _ = (condition.input(*kind) for kind in kinds)
    condition.outputs = [binary(condition, "LESS", i, condition.constant(np.int32(3)), "bool")]
    i, items, x = (body.input(*kind) for kind in kinds)
    zero, one, rest = (body.constant(np.array([n], np.int32)) for n in (0, 1, -1))
    following, square = binary(body, "ADD", i, one), binary(body, "MUL", x, x)
    before = body.layer("SLICE", [items, zero, i], body.tensor((-1,)))
    after = body.layer("SLICE", [items, following, rest], body.tensor((-1,)))
    options = schema.ConcatenationOptionsT(axis=0)
    items = body.layer(
        "CONCATENATION", [before, square, after], body.tensor((-1,)), options=options
    )
    body.outputs = [following, items, square]
    inputs = [g.constant(np.zeros(1, np.int32)), g.constant(np.zeros(3, np.float32)), g.input((1,))]
    ends = [g.tensor(*kind) for kind in kinds]
    g.layer("WHILE", inputs, *ends, options=schema.WhileOptionsT(1, 2))
    g.outputs = [ends[1]]
    expected = [[np.float32([4, 16, 256])]]
    assert_sequence_agrees(load(stored.tflite()), [[np.float32([2])]], expected, ["portable"])


@pytest.mark.parametrize("memories", [(), {"fast": "64", "slow": "8K"}])
def test_computed_conditions_become_c_control_flow(memories):
    stored, g = start()
    x, flag, limit = g.input(ROW), g.input((), "bool"), g.input((), "int32")
    count, y = add_loop(stored, g, limit, add_branch(stored, g, flag, x))
    g.outputs = [count, binary(g, "ADD", y, x)]
    samples = [[row(n + 2), np.array(n % 2 == 0), np.array(n, np.int32)] for n in (3, 0, 1, 6, -2)]
    assert check(stored, samples, memories=memories)[:2] == ["IF", "WHILE"]


def test_a_long_loop_stays_a_loop():
    stored, g = start()
    g.outputs = add_loop(stored, g, g.constant(np.int32(2000)), g.input(ROW))[:1]
    assert check(stored, [[row(0)]], targets=["portable"])[0] == "WHILE"


def test_a_loop_inside_a_branch_can_keep_wide_values_and_variables():
    stored, g = start()
    initialize(stored, g, total=row(1))
    then, otherwise = stored.subgraph(), stored.subgraph()
    kinds = [(ROW, "float32"), ((), "int32"), ((2,), "int64")]
    x, limit, wide = (then.input(*kind) for kind in kinds)
    _, y = add_loop(stored, then, limit, binary(then, "ADD", x, read(then, "total", ROW)))
    assign(then, "total", y)
    then.outputs = [y, binary(then, "ADD", wide, wide, "int64")]
    x, _, wide = (otherwise.input(*kind) for kind in kinds)
    otherwise.outputs = [
        binary(otherwise, "MUL", x, x),
        binary(otherwise, "MUL", wide, wide, "int64"),
    ]
    inputs = [g.input((), "bool"), *(g.input(*kind) for kind in kinds)]
    g.outputs = [g.tensor(*kinds[0]), g.tensor(*kinds[2])]
    g.layer("IF", inputs, *g.outputs, options=schema.IfOptionsT(then.number, otherwise.number))
    g.outputs.append(read(g, "total", ROW))
    samples = [
        [np.array(n != 1), row(n), np.array(n, np.int32), np.array([n, 2**31 + n], np.int64)]
        for n in (2, 1, 0, 3)
    ]
    check(stored, samples)


def test_the_interpreter_gives_up_on_an_endless_loop(monkeypatch):
    monkeypatch.setattr("nnkiln.ir.ops.control.MOST_ROUNDS", 50)
    stored, g = start()
    g.outputs = add_loop(stored, g, g.input((), "int32"), g.input(ROW))
    with pytest.raises(InputError, match="the loop in layer 0 has not ended after 50 rounds"):
        Interpreter(load(stored.tflite()).graph).run([np.array(2**31 - 1, np.int32), row(0)])


def test_a_subgraph_that_calls_itself_is_refused():
    stored, g = start()
    g.outputs = [add_branch(stored, g, g.constant(np.True_), g.input(ROW))]
    g.operators[0].builtinOptions.thenSubgraphIndex = 0
    with pytest.raises(InputError, match="subgraph 0 calls itself"):
        load(stored.tflite())


def test_branches_of_different_shapes_are_refused():
    stored, g = start()
    g.outputs = [add_branch(stored, g, g.input((), "bool"), g.input(ROW))]
    otherwise = stored.model.subgraphs[2]
    otherwise.outputs = [otherwise.constant(np.zeros(7, np.float32))]
    with pytest.raises(InputError, match="IF whose branches give different shapes"):
        load(stored.tflite())


def test_an_input_that_only_gives_a_reshape_its_shape_is_dropped():
    stored = StoredModel()
    g = stored.subgraph()
    inputs = [g.input((2, 6)), g.input((2,), "int32", name="lengths")]
    g.outputs = [g.layer("RESHAPE", inputs, g.tensor((3, 4)))]
    model = load(stored.tflite())
    assert [tensor.shape for tensor in (*model.inputs, *model.outputs)] == [(2, 6), (3, 4)]
    assert "'lengths' only gives a shape" in model.notices[0]
