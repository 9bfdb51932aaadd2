"""Operators over whole axes: reductions, cumulative sums, softmax and TopK."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nnkiln.formats.network import (
    Value,
    apply,
    arange,
    concatenate,
    cumulative_sum,
    first_position,
    reduce,
    softmax,
    where,
)
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.reading import resolve_axis
from nnkiln.ir.ops.formula import extremes

Reducer = Callable[[Value, Sequence[int]], Value]
"""It keeps the axes, at length 1."""


def _reduction(name: str, x: Value, axes: Sequence[int]) -> Value:
    if x.dtype.kind == "b":
        name = "REDUCE_ANY" if name == "REDUCE_MAX" else "REDUCE_ALL"
    return reduce(name, x, axes, keep_dims=True)


def _in_floats(reducer: Reducer) -> Reducer:
    return lambda x, axes: reducer(x.astype(np.float32), axes).astype(x.dtype)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    largest = _reduction("REDUCE_MAX", x, axes)
    largest = where(apply("ABS", largest) < math.inf, largest, 0)
    return apply("LOG", _reduction("SUM", apply("EXP", x - largest), axes)) + largest


_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes: _reduction("SUM", apply("ABS", x), axes),
    "ReduceL2": _in_floats(lambda x, axes: apply("SQRT", _reduction("SUM", x * x, axes))),
    "ReduceLogSum": _in_floats(lambda x, axes: apply("LOG", _reduction("SUM", x, axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": partial(_reduction, "REDUCE_MAX"),
    "ReduceMean": partial(_reduction, "MEAN"),
    "ReduceMin": partial(_reduction, "REDUCE_MIN"),
    "ReduceProd": partial(_reduction, "REDUCE_PROD"),
    "ReduceSum": partial(_reduction, "SUM"),
    "ReduceSumSquare": lambda x, axes: _reduction("SUM", x * x, axes),
}


def read_reducer(reducer: Reducer, layer: Layer) -> Value:
    every = [] if layer["noop_with_empty_axes"] else range(layer.x.rank)
    axes = [resolve_axis(axis, layer.x.rank) for axis in layer.integers("axes", 1) or every]
    result = reducer(layer.x, axes)
    kept = (n for axis, n in enumerate(result.shape) if layer["keepdims"] or axis not in axes)
    return result.reshape(list(kept))


def read_position(name: str, layer: Layer) -> Value:
    x, axis = layer.x, layer.axis()
    if layer["select_last_index"]:
        found = x.shape[axis] - 1 - first_position(name, x.along(axis, slice(None, None, -1)), axis)
    else:
        found = first_position(name, x, axis)
    return found.unsqueeze(axis) if layer["keepdims"] else found


def _hardmax(x: Value, axis: int) -> Value:
    positions = arange(x.shape[axis]).reshape(-1, *[1] * (x.rank - 1 - axis))
    return first_position("ARG_MAX", x, axis).unsqueeze(axis).equals(positions).astype(x.dtype)


def read_softmax(function: Callable[[Value, int], Value], layer: Layer) -> Value:
    """Before opset 13 it takes all the axes from its own on as one."""
    x, axis = layer.x, layer.axis()
    if layer.version >= 13:
        return function(x, axis)
    return function(x.reshape((*x.shape[:axis], -1)), axis).reshape(x.shape)


def read_cumulative_sum(layer: Layer) -> Value:
    x, axis = layer.x, layer.input(1).reshape(())

    def along(number: int) -> Value:
        wide = x.astype(np.int32) if x.dtype.itemsize < 4 else x
        return cumulative_sum(wide, number, bool(layer["exclusive"]), bool(layer["reverse"]))

    if axis.data is not None:
        return along(int(axis.data)).astype(x.dtype)
    result, axis = along(0), where(axis < 0, axis + x.rank, axis)
    for number in range(1, x.rank):
        result = where(axis.equals(number), along(number), result)
    return result.astype(x.dtype)


def read_top(layer: Layer) -> list[Value]:
    """Take the best that is left, `k` times. Of equals the first comes first."""
    axis, count, largest = layer.axis(), layer.integer("k", 1), layer.get("largest", 1)
    x = layer.x.moveaxis(axis, -1)
    if not 0 < count <= x.shape[-1]:
        raise ValueError(f"it cannot take {count} of {x.shape[-1]} values")
    worst, extreme = extremes(x.dtype)[not largest], "REDUCE_MAX" if largest else "REDUCE_MIN"
    numbers, left = arange(x.shape[-1]), x.constant(True, bool)
    values, positions = [], []
    for _ in range(count):
        values.append(_reduction(extreme, where(left, x, worst), [-1]))
        candidates = apply("LOGICAL_AND", left, x.equals(values[-1])).astype(np.int8)
        positions.append(first_position("ARG_MAX", candidates, -1).unsqueeze(-1))
        left = apply("LOGICAL_AND", left, apply("NOT_EQUAL", positions[-1], numbers))
    return [concatenate(parts, -1).moveaxis(-1, axis) for parts in (values, positions)]


IMPORTERS: dict[str, Importer] = {
    **{name: partial(read_reducer, reducer) for name, reducer in _REDUCERS.items()},
    "ArgMax": partial(read_position, "ARG_MAX"),
    "ArgMin": partial(read_position, "ARG_MIN"),
    "CumSum": read_cumulative_sum,
    "Hardmax": partial(read_softmax, _hardmax),
    "LogSoftmax": partial(read_softmax, partial(softmax, logarithmic=True)),
    "Softmax": partial(read_softmax, softmax),
    "TopK": read_top,
}
