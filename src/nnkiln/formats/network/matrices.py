"""Dense layers and products of matrices."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.formats.network.layouts import ending_with
from nnkiln.formats.network.movement import broadcast_to
from nnkiln.formats.network.reductions import reduce
from nnkiln.formats.network.values import Value
from nnkiln.ir import Tensor, ops


def no_bias(like: Value, channels: int) -> Tensor:
    """A bias is added afterwards, and `finish` moves it into the layer."""
    return like.constant(np.zeros(channels)).tensor


def matmul(left: Value, right: Value) -> Value:
    """As NumPy's. A product with one constant matrix is a dense layer."""
    if not (left.rank and right.rank) or left.dtype != right.dtype:
        raise ValueError("it multiplies a scalar, or matrices of two types")
    if right.rank == 1:
        return matmul(left, right.unsqueeze(1)).along(-1, 0)
    if left.rank == 1:
        return matmul(left.unsqueeze(0), right).along(-2, 0)
    rank = max(left.rank, right.rank)
    left, right = left.ranked(rank), right.ranked(rank)
    op = ops.BatchMatMul((False, True), None)
    columns = right.moveaxis(-1, -2)
    (shape,) = ops.BatchMatMul((False, False), None).shapes(
        [Tensor("", value.shape, value.dtype) for value in (left, right)]
    )
    if not (left.size and right.size):
        return broadcast_to(left.constant(0), shape)
    if left.dtype.kind != "f":
        return reduce("SUM", left.unsqueeze(-2) * columns.unsqueeze(-3), [-1])
    if _is_one_constant(right):
        return _dense(left, columns)
    if _is_one_constant(left):
        return _dense(columns, left).moveaxis(-1, -2)
    return Value.of(left.network, left.network.add(op, [left.laid(), columns.laid()])[0])


def _is_one_constant(matrices: Value) -> bool:
    return matrices.data is not None and math.prod(matrices.shape[:-2]) == 1


def _dense(rows: Value, weights: Value) -> Value:
    layout, matrix = ending_with(rows.layout, rows.rank - 1), weights.reshape(weights.shape[-2:])
    op = ops.FullyConnected(rows.rank > 2, ops.Activation.NONE, None)
    operands = [rows.laid(layout), matrix.laid(), no_bias(rows, matrix.shape[0])]
    return Value(rows.network, rows.network.add(op, operands)[0], layout)
