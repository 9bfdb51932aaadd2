"""Write updates into a value, by operators that only read."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.formats.network.movement import arange, concatenate, take
from nnkiln.formats.network.reductions import reduce
from nnkiln.formats.network.values import Value, apply, where
from nnkiln.ir import Array
from nnkiln.ir.ops.formula import extremes

_REDUCTIONS = {"ADD": "SUM", "MUL": "REDUCE_PROD", "MAXIMUM": "REDUCE_MAX", "MINIMUM": "REDUCE_MIN"}


def scatter(x: Value, axes: int, positions: Value, updates: Value, combine: str | None) -> Value:
    """`positions` count along the first `axes` axes, taken as one.

    `combine` is ADD, MUL, MAXIMUM or MINIMUM. Without it, the last update to a position holds.
    """
    if not positions.size:
        return x
    count, known = math.prod(x.shape[:axes]), positions.settled().data
    if known is not None and (known.min() < 0 or known.max() >= count):
        raise ValueError(f"one of its indices lies outside shape {x.shape}")
    if known is not None and (box := _box(known.ravel(), x.shape[:axes])) is not None:
        old = x[tuple(box)]
        new = updates.reshape(old.shape)
        return _overlaid(x, new if combine is None else apply(combine, old, new), box, 0)
    rows = x.reshape((count, *x.shape[axes:]))
    updates = updates.reshape((positions.size, *x.shape[axes:]))
    own, later = arange(count), count + arange(positions.size)
    if known is not None and combine is None:
        own[known.ravel()] = later
        return take(concatenate([rows, updates], 0), own, 0).reshape(x.shape)
    lands = positions.reshape((1, -1)).equals(own[:, None])
    if combine is None:
        last = reduce("REDUCE_MAX", where(lands, positions.constant(later), own[:, None]), [1])
        return take(concatenate([rows, updates], 0), last, 0).reshape(x.shape)
    lowest, highest = extremes(x.dtype)
    idle = {"ADD": 0, "MUL": 1, "MAXIMUM": lowest, "MINIMUM": highest}[combine]
    landed = where(lands.reshape((*lands.shape, *[1] * (x.rank - axes))), updates, idle)
    return apply(combine, rows, reduce(_REDUCTIONS[combine], landed, [1])).reshape(x.shape)


def _box(positions: Array, shape: tuple[int, ...]) -> list[slice] | None:
    """The ranges that the positions fill in order, as an assignment to a slice leaves them."""
    first, last = (np.unravel_index(positions[end], shape) for end in (0, -1))
    box = [slice(int(a), int(b) + 1) for a, b in zip(first, last, strict=True)]
    inside = arange(math.prod(shape)).reshape(shape)[tuple(box)]
    return box if np.array_equal(inside.ravel(), positions) else None


def _overlaid(x: Value, patch: Value, box: list[slice], axis: int) -> Value:
    if axis == len(box):
        return patch
    before, after = (
        x.along(axis, s) for s in (slice(box[axis].start), slice(box[axis].stop, None))
    )
    middle = _overlaid(x.along(axis, box[axis]), patch, box, axis + 1)
    return concatenate([before, middle, after], axis)
