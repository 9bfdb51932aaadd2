import numpy as np
import pytest

from nnkiln.ir.ops import Interpreter
from nnkiln.passes.tables import tabulate_functions
from tests.support.agreement import assert_same_arrays
from tests.support.builder import Builder
from tests.support.cases import TARGETS
from tests.support.compiled import assert_compiled_agrees
from tests.support.oracles import tflite_micro

RAMP = np.arange(-128, 128, dtype=np.int8).reshape(1, 8, 8, 4)


def tabulated(b, *outputs):
    """Apply the pass, check the result against TFLite Micro, and give its nodes."""
    graph = tabulate_functions(b.graph(*outputs))
    inputs = [RAMP, *b.random_inputs()[1:]]
    assert_same_arrays(Interpreter(graph).run(inputs), tflite_micro(b.tflite(*outputs), inputs))
    return graph.nodes


def names(nodes):
    return [node.op.name for node in nodes]


def test_silu_and_a_requantization_become_one_table_for_all_three_layers():
    b = Builder()
    x = b.input(RAMP.shape)
    b.quantize(b.silu(x), scale=0.05)
    (node,) = tabulated(b)
    assert (node.op.name, node.inputs, node.layers) == ("TABLE", (x,), (0, 1, 2))


def test_hard_swish_spelled_with_scalar_constants_is_one_table():
    b = Builder()
    x = b.input(RAMP.shape)
    gate = b.add(x, b.constant([100], scale=0.03, zero_point=0), activation="relu6")
    sixth = b.constant(np.full(4, 127), scale=1 / 762, zero_point=0)
    b.sub(b.constant(()), b.mul(b.mul(x, gate), sixth))
    assert names(tabulated(b)) == ["TABLE"]


def test_a_chain_may_pass_through_floats():
    b = Builder()
    b.quantize(b.function("SQUARE", b.dequantize(b.input(RAMP.shape))))
    assert names(tabulated(b)) == ["TABLE"]


def test_a_table_starts_from_the_nearest_tensor_that_is_needed_anyway():
    b = Builder()
    middle = b.silu(b.input(RAMP.shape))
    first, second, _ = tabulated(b, b.silu(middle), b.max_pool(middle))
    assert (first.output, second.inputs, second.layers) == (middle, (middle,), (2, 3))


def test_a_diamond_keeps_an_inner_tensor_that_is_an_output():
    b = Builder()
    x = b.input(RAMP.shape)
    gate = b.logistic(x)
    assert names(tabulated(b, gate, b.mul(x, gate))) == ["LOGISTIC", "TABLE"]


def test_two_sources_a_varied_constant_or_a_larger_shape_end_a_chain():
    b = Builder()
    x, y = b.input(RAMP.shape), b.input(RAMP.shape)
    joined = b.add(b.silu(x), b.logistic(y))
    scaled = b.mul(b.logistic(x), b.constant((4,)))
    grown = b.add(b.logistic(x), b.constant(np.full((2, 1, 1, 1), 5)))
    expected = ["TABLE", "LOGISTIC", "ADD", "LOGISTIC", "MUL", "LOGISTIC", "ADD"]
    assert names(tabulated(b, joined, scaled, grown)) == expected


@pytest.mark.parametrize("target", TARGETS)
def test_tables_of_bytes_and_of_floats_compile(target):
    b = Builder()
    x = b.input(RAMP.shape)
    unchanged = b.quantize(x, scale=x.scale, zero_point=x.zero_point)
    outputs = b.silu(b.conv(x, 6)), b.dequantize(b.silu(x)), unchanged
    assert_compiled_agrees(b, *outputs, target=target, inputs=[RAMP])
