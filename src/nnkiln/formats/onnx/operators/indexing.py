"""Operators that read or write at positions which a tensor gives."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network import Value, apply, arange, reduce, take, where
from nnkiln.formats.network.scattering import scatter
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.reading import resolve_axis
from nnkiln.ir import Array, Shape

_REDUCTIONS = {"none": None, "add": "ADD", "mul": "MUL", "max": "MAXIMUM", "min": "MINIMUM"}


def _positions(indices: Value, lengths: int | Shape) -> Value:
    """Count negative indices from the end. Several lengths are for the indices' last axis."""
    indices, limits = indices.settled(), np.array(lengths)
    if indices.data is None:
        indices = indices.astype(np.int32)
        return where(indices < 0, indices + limits, indices)
    if ((indices.data < -limits) | (indices.data >= limits)).any():
        raise ValueError(f"one of its indices lies outside a length of {lengths}")
    return indices.constant(indices.data % limits, np.int32)


def _strides(shape: Shape) -> Array:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def _element_positions(x: Value, indices: Value, axis: int) -> Value:
    """In the flattened tensor. Along other axes an index stands for its own position."""
    others = (n for n in range(x.rank) if n != axis)
    if indices.rank != x.rank or any(indices.shape[n] > x.shape[n] for n in others):
        raise ValueError(f"indices of shape {indices.shape} do not suit shape {x.shape}")
    strides, grids = _strides(x.shape), np.indices(indices.shape, sparse=True)
    starts = sum(grids[n] * strides[n] for n in range(x.rank) if n != axis)
    return _positions(indices, x.shape[axis]) * int(strides[axis]) + starts


def _row_positions(x: Value, indices: Value, batches: int) -> tuple[Value, Value]:
    """The tensor with the axes that are indexed as one, and positions along that."""
    end = batches + (indices.shape[-1] if indices.rank else 0)
    suits = 0 <= batches < indices.rank and batches <= end <= x.rank
    if not suits or x.shape[:batches] != indices.shape[:batches]:
        raise ValueError(f"indices of shape {indices.shape} do not suit shape {x.shape}")
    lengths = x.shape[batches:end]
    within = reduce("SUM", _positions(indices, lengths) * _strides(lengths), [-1])
    starts = arange(math.prod(x.shape[:batches])) * math.prod(lengths)
    starts = starts.reshape((*x.shape[:batches], *[1] * (within.rank - batches)))
    return x.reshape((math.prod(x.shape[:end]), *x.shape[end:])), within + starts


def read_gather(layer: Layer) -> Value:
    return take(layer.x, _positions(layer.input(1), layer.x.shape[layer.axis()]), layer.axis())


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    return take(x.reshape((-1,)), _element_positions(x, indices, axis), 0)


def read_gather_nd(layer: Layer) -> Value:
    return take(*_row_positions(layer.x, layer.input(1), layer.get("batch_dims", 0)), 0)


def _scatter(layer: Layer, axes: int, positions: Value) -> Value:
    x, updates = layer.x, layer.input(2)
    if updates.shape != (*positions.shape, *x.shape[axes:]):
        raise ValueError(f"updates of shape {updates.shape} do not suit its indices")
    reduction = layer.choice("reduction", *_REDUCTIONS, "mean")
    if reduction != "mean":
        return scatter(x, axes, positions, updates, _REDUCTIONS[reduction])
    dtype = x.dtype
    if dtype.kind != "f":
        x, updates = x.astype(np.int64), updates.astype(np.int64)
    ones = (x.constant(np.ones(shape)) for shape in (x.shape[:axes], positions.shape))
    counts = scatter(next(ones), axes, positions, next(ones), "ADD")
    counts = counts.reshape((*counts.shape, *[1] * (x.rank - axes)))
    totals = scatter(x, axes, positions, updates, "ADD")
    return apply("DIV" if dtype.kind == "f" else "FLOOR_DIV", totals, counts).astype(dtype)


def read_scatter_elements(layer: Layer) -> Value:
    return _scatter(layer, layer.x.rank, _element_positions(layer.x, layer.input(1), layer.axis()))


def read_scatter_nd(layer: Layer) -> Value:
    _, positions = _row_positions(layer.x, layer.input(1), 0)
    return _scatter(layer, layer.shape(1)[-1], positions)


def read_one_hot(layer: Layer) -> Value:
    depth, values = layer.integer("depth", 1), layer.input(2).reshape((2,))
    axis = resolve_axis(layer["axis"], layer.x.rank + 1)
    indices = layer.x.astype(np.int64).unsqueeze(axis)
    classes = arange(depth).reshape(-1, *[1] * (layer.x.rank - axis))
    return where(where(indices < 0, indices + depth, indices).equals(classes), values[1], values[0])


def _reversed(x: Value, lengths: Value) -> Value:
    """The axes are time, then the batch. What follows a sequence's end stays where it is."""
    steps, batches = x.shape[:2]
    check_shape((steps, batches), "a batch of sequences")
    times = x.constant(arange(steps)[:, None], np.int32)
    lengths = lengths.astype(np.int32).reshape((batches,))
    sources = where(times < lengths, lengths - 1 - times, times)
    return take(x.reshape((-1, *x.shape[2:])), sources * batches + arange(batches), 0)


def read_reverse_sequence(layer: Layer) -> Value:
    order = (layer["time_axis"], layer["batch_axis"], *range(2, layer.x.rank))
    return _reversed(layer.x.transpose(order), layer.input(1)).transpose(order)


IMPORTERS: dict[str, Importer] = {
    "Gather": read_gather,
    "GatherElements": lambda layer: gather_elements(layer.x, layer.input(1), layer.axis()),
    "GatherND": read_gather_nd,
    "OneHot": read_one_hot,
    "ReverseSequence": read_reverse_sequence,
    "Scatter": read_scatter_elements,
    "ScatterElements": read_scatter_elements,
    "ScatterND": read_scatter_nd,
}
