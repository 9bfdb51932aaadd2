"""Lower dense layers and products of matrices. A product with one constant is a convolution."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.filters import Filter
from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.backend.lowering.windows import filter_of
from nnkiln.ir import Array, Node, Shape, Tensor, ops
from nnkiln.ir.ops import Activation, Window
from nnkiln.ir.ops.convolution import centred_values


@lowers(ops.FullyConnected)
def lower_dense(builder: Builder, node: Node, op: ops.FullyConnected) -> None:
    source, weights, bias = node.inputs
    units, depth = weights.shape
    rows = builder.view(source).reshape((source.size // depth, depth))
    if _makes_a_filter(weights):
        _pointwise(builder, node, rows, filter_of(node, op), np.asarray(weights.data))
        return
    zero_points = (source.zero_point, weights.zero_point)
    product = core.MatMul(zero_points, bias.data, op.activation, op.requantization)
    _multiply(builder, node, product, rows, builder.view(weights).reshape((units, depth)), ())


@lowers(ops.BatchMatMul)
def lower_matmul(builder: Builder, node: Node, op: ops.BatchMatMul) -> None:
    left, right = node.inputs
    rows = _along_depth(builder, node, left, op.transposed[0])
    if math.prod(right.shape[:-2]) == 1 and _makes_a_filter(right):
        matrix = np.reshape(np.asarray(right.data), right.shape[-2:])
        matrix = matrix if op.transposed[1] else matrix.T
        bias = np.zeros(len(matrix), np.float32 if op.requantization is None else np.int32)
        weights = Filter(left, right, bias, Activation.NONE, op.requantization)
        _pointwise(builder, node, rows, weights, matrix)
        return
    columns = _along_depth(builder, node, right, not op.transposed[1])
    zero_points = (left.zero_point, right.zero_point)
    product = core.MatMul(zero_points, None, Activation.NONE, op.requantization)
    _multiply(builder, node, product, rows, columns, node.output.shape[:-2])


def _makes_a_filter(weights: Tensor) -> bool:
    return weights.data is not None and weights.dtype != np.int16


def _along_depth(builder: Builder, node: Node, operand: Tensor, swapped: bool) -> View:
    """Give a dense view whose last axis is the one that is summed over."""
    rank = len(operand.shape)
    order = (*range(rank - 2), *(rank - 2, rank - 1)[:: -1 if swapped else 1])
    if operand.data is None:
        return builder.packed(node, builder.view(operand).transpose(order))
    data = operand.data
    if node.output.dtype.kind == "f":
        data = centred_values(data, operand, real=True).astype(np.float32)
    data = data.transpose(order)
    return Buffer(operand.name, data.dtype, data.size, data.ravel()).whole(data.shape)


def _pointwise(builder: Builder, node: Node, rows: View, weights: Filter, matrix: Array) -> None:
    units, depth = matrix.shape
    count = rows.size // depth
    dense = weights.operator(Window(), matrix.reshape(units, 1, 1, depth), groups=1)
    output = builder.view(node.output).reshape((1, count, 1, units))
    builder.step(node, dense, [rows.reshape((1, count, 1, depth))], output)


def _multiply(
    builder: Builder, node: Node, op: core.MatMul, rows: View, columns: View, stack: Shape
) -> None:
    count = math.prod(stack)

    def stacked(view: View) -> View:
        matrix = view.shape[-2:]
        if math.prod(view.shape[:-2]) == 1:
            return view.reshape(matrix).expand(0, count).expand(0)
        repeated = builder.packed(node, view.broadcast((*stack, *matrix)))
        return repeated.reshape((1, count, *matrix))

    output = builder.view(node.output).reshape((1, count, rows.shape[-2], columns.shape[-2]))
    builder.step(node, op, [stacked(rows), stacked(columns)], output)
