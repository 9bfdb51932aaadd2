"""Faults that users of other tools have reported for ONNX models."""

import numpy as np
from onnx import helper

from tests.support.onnx_models import Sketch, assert_code_agrees, operators


def test_gather_with_a_scalar_index_drops_the_axis():
    s = Sketch()
    x = s.input(2, 3, 4)
    indices = [1, [1], -1, s.input(value=-2)]
    graph = assert_code_agrees(s, *(s.Gather(x, index, axis=1) for index in indices))
    assert [output.shape for output in graph.outputs] == [(2, 4), (2, 1, 4), (2, 4), (2, 4)]


def test_constants_inputs_and_outputs_may_have_rank_0():
    s = Sketch()
    scaled = s.Mul(s.Sub(s.Constant(value_float=2.0), s.input(3)), s.input())
    graph = assert_code_agrees(s, scaled, s.Div(s.ReduceSum(scaled, keepdims=0), np.float32(3)))
    assert [output.shape for output in graph.outputs] == [(3,), ()]


def test_an_optional_input_or_output_may_be_left_out_by_an_empty_name():
    s = Sketch()
    x = s.Resize(s.Clip(s.input(2, 1, 2), "", 0.5), "", "", [2, 1, 4])
    _, last = s.GRU(x, s.random(1, 9, 4), s.random(1, 9, 3), "", "", "", hidden_size=3, outputs=2)
    s.nodes[-1].output[0] = ""
    assert_code_agrees(s, last)


def test_a_model_s_own_functions_are_inlined_however_they_nest():
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    unit = [helper.make_node("MatMul", ["x", "w"], ["t"]), helper.make_node("Relu", ["t"], ["y"])]
    twice = [
        helper.make_node("Unit", [source, "w"], [result], domain="own")
        for source, result in ("xt", "ty")
    ]
    s = Sketch()
    s.functions = [
        helper.make_function("own", name, ["x", "w"], ["y"], nodes, opsets)
        for name, nodes in (("Unit", unit), ("Twice", twice))
    ]
    s.Twice(s.input(2, 4), s.random(4, 4), domain="own")
    assert operators(assert_code_agrees(s)) == ["FULLY_CONNECTED"] * 2
