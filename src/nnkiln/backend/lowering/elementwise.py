"""Lower operators that work on one element, or one pixel, at a time."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.views import View, as_rows
from nnkiln.ir import Array, Node, ops
from nnkiln.ir.ops.elementwise import is_uniform
from nnkiln.ir.ops.formula import Term, every_value
from nnkiln.ir.ops.scaled_functions import prelu_requantizations


@lowers(ops.Add, ops.Sub, ops.Mul, ops.Elementwise, ops.Table)
@lowers(ops.Quantize, ops.Dequantize, ops.Normalize)
def lower_pointwise(builder: Builder, node: Node, op: ops.Pointwise) -> None:
    output = builder.view(node.output)
    variables = {tensor for tensor in node.inputs if not is_uniform(tensor)}
    # A table of wider values would cost more flash than the arithmetic that it saves.
    if len(variables) == 1 and (output.dtype.itemsize == 1 or isinstance(op, ops.Table)):
        (source,) = variables
        if source.dtype.itemsize == 1:
            table = op.tabulate(node, {source: every_value(source.dtype)})
            look_up(builder, node, table, builder.view(source), output)
            return
    builder.map(node, _operator(node, op), [builder.view(t) for t in node.inputs], output)


def _operator(node: Node, op: ops.Pointwise) -> core.CoreOperator:
    if node.output.dtype == np.int8:
        zero_points = (node.inputs[0].zero_point, node.inputs[-1].zero_point)
        if isinstance(op, ops.Add | ops.Sub) and op.arithmetic:
            return core.Add(zero_points, op.arithmetic)
        if isinstance(op, ops.Mul) and op.requantization:
            return core.Multiply(zero_points, op.requantization)
        if op.name == "PRELU":
            above, below = prelu_requantizations(node.inputs[0], node.inputs[1], node.output)
            return core.Prelu(zero_points, below, above)
    return core.Formula(op.name.lower(), op.formula(node).to(node.output.dtype))


def look_up(builder: Builder, node: Node, table: Array, source: View, output: View) -> None:
    same = source.dtype == output.dtype and np.array_equal(table, every_value(source.dtype))
    builder.map(node, core.Copy() if same else core.Lookup(table), [source], output)


@lowers(ops.Softmax)
def lower_softmax(builder: Builder, node: Node, op: ops.Softmax) -> None:
    logits, output = builder.view(node.inputs[0]), builder.view(node.output)
    if logits.dtype == output.dtype == np.int8:
        builder.map(node, core.Softmax(op.exponentials()), [logits], output)
    else:
        reduce_channels(builder, node, op.formula(node), logits, output)


def reduce_channels(builder: Builder, node: Node, term: Term, source: View, output: View) -> None:
    """Add a step whose formula reduces the last axis, where the views may differ in length."""
    formula = core.Formula(node.op.name.lower(), term.to(output.dtype), reduces=True)
    source, output = as_rows([source, output])
    builder.step(node, formula, [source], output)
