"""Operations along whole axes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from nnkiln.formats.network.layouts import ending_with, without
from nnkiln.formats.network.movement import broadcast_to
from nnkiln.formats.network.values import Value
from nnkiln.formats.reading import resolve_axis
from nnkiln.ir import Operator, ops
from nnkiln.ir.ops.formula import extremes
from nnkiln.ir.ops.reduction import reduced_shape
from nnkiln.ir.ops.reduction_formulas import REDUCTIONS, running_sum
from nnkiln.ir.ops.scaled_functions import Call


def reduce(name: str, value: Value, axes: Iterable[int], keep_dims: bool = False) -> Value:
    """`name` is MEAN, SUM, REDUCE_MAX, REDUCE_MIN, REDUCE_PROD, REDUCE_ALL or REDUCE_ANY."""
    axes = tuple(sorted({resolve_axis(axis, value.rank) for axis in axes}))
    shape = reduced_shape(value.shape, axes, keep_dims)
    count = math.prod(value.shape[axis] for axis in axes)
    if not value.size:
        low, high = extremes(value.dtype)
        start = {"REDUCE_MAX": low, "REDUCE_MIN": high, "REDUCE_PROD": 1, "REDUCE_ALL": 1}
        return broadcast_to(value.constant(start.get(name, 0)), shape)
    if count == 1:
        return value.reshape(shape)
    if value.dtype.itemsize < 4 and name in ("MEAN", "SUM", "REDUCE_PROD"):
        return reduce(name, value.astype(np.int32), axes, keep_dims).astype(value.dtype)
    laid = tuple(sorted(value.permutation_to(axes)))
    op: Operator = ops.Mean(laid, keep_dims, None)
    if name != "MEAN":
        op = ops.AlongAxes(name, REDUCTIONS[name](_call(value), count), laid, keep_dims)
    result = value.moved(op)
    return result if keep_dims else replace(result, layout=without(value.layout, axes))


def first_position(name: str, value: Value, axis: int, dtype: DTypeLike = np.int64) -> Value:
    """`name` is ARG_MAX or ARG_MIN. The result lacks the axis."""
    axis = resolve_axis(axis, value.rank)
    term = REDUCTIONS[name](_call(value), value.shape[axis])
    op = ops.AlongAxes(name, term, value.permutation_to([axis]))
    (tensor,) = value.network.add(op, [value.tensor], np.dtype(dtype))
    return Value(value.network, tensor, without(value.layout, [axis]))


def cumulative_sum(value: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    axes = value.permutation_to([resolve_axis(axis, value.rank)])
    term = running_sum(_call(value), exclusive)
    return value.moved(ops.AlongAxes("CUMSUM", term, axes, reverse=reverse, exclusive=exclusive))


def softmax(value: Value, axis: int, logarithmic: bool = False) -> Value:
    layout = ending_with(value.layout, resolve_axis(axis, value.rank))
    value = Value(value.network, value.laid(layout), layout)
    if not logarithmic:
        return value.moved(ops.Softmax(1.0, 0, 0))
    term = REDUCTIONS["LOG_SOFTMAX"](_call(value), value.shape[axis])
    return value.moved(ops.AlongAxes("LOG_SOFTMAX", term, (value.rank - 1,)))


def _call(value: Value) -> Call:
    return Call((value.tensor,), value.tensor)
