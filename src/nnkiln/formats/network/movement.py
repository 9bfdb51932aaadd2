"""Join, pad, repeat and pick values, in whichever layout they have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkiln.formats.limits import MAX_TENSOR_ELEMENTS, check_limit, check_shape
from nnkiln.formats.network.values import Value, common_layout
from nnkiln.formats.reading import resolve_axis
from nnkiln.ir import Array, ops

Margins = Sequence[tuple[int, int]]
"""A (before, after) pair for each axis."""

_MOST_RUNS = 4
"""Constant positions that make no more runs than this are taken as slices."""


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.size] or parts[:1]
    if not parts or len({(part.rank, part.dtype) for part in parts}) > 1:
        raise ValueError("its parts are missing, or differ in type or in number of dimensions")
    axis, network = resolve_axis(axis, parts[0].rank), parts[0].network
    if len(parts) == 1:
        return parts[0]
    layout = common_layout(parts)
    op = ops.Concatenation(layout.index(axis))
    return Value(network, network.add(op, [part.laid(layout) for part in parts])[0], layout)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concatenate([part.unsqueeze(axis) for part in parts], axis)


def split(value: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    axis = resolve_axis(axis, value.rank)
    if sum(sizes) != value.shape[axis] or min(sizes, default=-1) < 0:
        raise ValueError(f"an axis of length {value.shape[axis]} cannot be split into {sizes}")
    ends = np.cumsum(sizes).tolist()
    return [value.along(axis, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def pad(value: Value, margins: Margins, fill: float = 0) -> Value:
    """A negative margin crops."""
    if len(margins) != value.rank:
        raise ValueError(f"paddings {tuple(margins)} do not suit shape {value.shape}")
    pairs = list(zip(value.shape, margins, strict=True))
    shape = tuple(length + sum(pair) for length, pair in pairs)
    if min(shape, default=0) < 0:
        raise ValueError(f"paddings {tuple(margins)} crop more than all of shape {value.shape}")
    value = value[tuple(slice(max(-a, 0), max(n + min(b, 0), 0)) for n, (a, b) in pairs)]
    if not value.size:
        return broadcast_to(value.constant(fill), shape)
    added = tuple((max(margins[axis][0], 0), max(margins[axis][1], 0)) for axis in value.layout)
    return value.moved(ops.Pad(added, fill)) if any(map(any, added)) else value


def pad_axis(value: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    axis = resolve_axis(axis, value.rank)
    return pad(value, [(before, after) if n == axis else (0, 0) for n in range(value.rank)], fill)


def broadcast_to(value: Value, lengths: Sequence[int]) -> Value:
    value, shape = value.ranked(len(lengths)), tuple(lengths)
    if value.rank != len(shape) or min(shape, default=0) < 0:
        raise ValueError(f"shape {value.shape} cannot be broadcast to {shape}")
    check_shape(shape, "a broadcast tensor")
    if value.shape == shape:
        return value
    return value.moved(ops.Broadcast(tuple(shape[axis] for axis in value.layout)))


def tile(value: Value, multiples: Sequence[int]) -> Value:
    if len(multiples) != value.rank or min(multiples, default=0) < 0:
        raise ValueError(f"multiples {tuple(multiples)} do not suit shape {value.shape}")
    if all(times == 1 for times in multiples):
        return value
    return value.moved(ops.Tile(tuple(multiples[axis] for axis in value.layout)))


def arange(count: int) -> Array:
    """As NumPy's, for a count that a file gives."""
    check_limit(count, MAX_TENSOR_ELEMENTS // 8, "positions along one axis")
    return np.arange(count)


def take(value: Value, positions: Value | Array, axis: int) -> Value:
    """As NumPy's, for positions that are not negative. A scalar position drops the axis."""
    axis = resolve_axis(axis, value.rank)
    indices = positions if isinstance(positions, Value) else value.constant(positions, np.int64)
    shape = (*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :])
    if indices.data is not None:
        flat = indices.data.ravel().astype(np.int64)
        if ((flat < 0) | (flat >= value.shape[axis])).any():
            raise ValueError(f"one of its indices lies outside shape {value.shape}")
        runs = _runs(flat) if indices.rank < 2 and value.data is None else None
        if runs:
            return concatenate([value.along(axis, run) for run in runs], axis).reshape(shape)
        indices = indices.astype(np.int32)
    op = ops.Gather(value.layout.index(axis))
    (tensor,) = value.network.add(op, [value.tensor, indices.laid()])
    inserted = range(axis, axis + indices.rank)
    spread = (
        [n] if n < axis else inserted if n == axis else [n + len(inserted) - 1]
        for n in value.layout
    )
    return replace(value, tensor=tensor, layout=tuple(n for axes in spread for n in axes))


def _runs(positions: Array) -> list[slice] | None:
    """The positions as a few evenly spaced runs, if they are."""
    runs: list[slice] = []
    while positions.size and len(runs) < _MOST_RUNS:
        gaps = np.diff(positions)
        step = int(gaps[0]) if gaps.size else 0
        count = 1 + int(np.append(gaps != step, True).argmax()) if step else 1
        first, end = int(positions[0]), int(positions[0]) + count * (step or 1)
        runs.append(slice(first, end if end >= 0 else None, step or 1))
        positions = positions[count:]
    return None if positions.size else runs
