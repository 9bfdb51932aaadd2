"""The orders in which a value's axes can lie in memory."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.ir import Shape

Layout = tuple[int, ...]
"""A value's axes, outermost first."""


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def without(layout: Layout, axes: Sequence[int]) -> Layout:
    """The layout of what is left when some axes go."""
    return tuple(axis - sum(gone < axis for gone in axes) for axis in layout if axis not in axes)


def ending_with(layout: Layout, axis: int) -> Layout:
    return (*(other for other in layout if other != axis), axis)


def plan_reshape(shape: Shape, layout: Layout, new: Shape) -> tuple[Layout, Layout]:
    """Layouts before and after a reshape that hold the same bytes, and are close to `layout`.

    A reshape turns each run of old axes into a run of new ones. The runs may lie in any order, so
    data moves only if the axes within a run are apart or out of order.
    """
    old_axes = [axis for axis, length in enumerate(shape) if length > 1]
    new_axes = [axis for axis, length in enumerate(new) if length > 1]
    runs = []
    while old_axes:
        before, after = [old_axes.pop(0)], [new_axes.pop(0)]
        had, has = shape[before[0]], new[after[0]]
        while had != has:
            if had < has:
                before.append(old_axes.pop(0))
                had *= shape[before[-1]]
            else:
                after.append(new_axes.pop(0))
                has *= new[after[-1]]
        runs.append((before, after))
    runs.sort(key=lambda run: max(map(layout.index, run[0])))
    long = iter(axis for before, _ in runs for axis in before)
    laid = tuple(next(long) if shape[axis] > 1 else axis for axis in layout)
    return laid, _with_unit_axes([axis for _, after in runs for axis in after], new)


def _with_unit_axes(long: list[int], shape: Shape) -> Layout:
    """Each goes beside its neighbour among the later axes, so that the channels stay last."""
    first, last = min(long, default=len(shape)), max(long, default=len(shape))
    layout = [*range(first), *long]
    for axis in reversed(range(first, last)):
        if shape[axis] == 1:
            layout.insert(layout.index(axis + 1), axis)
    for axis in range(last + 1, len(shape)):
        layout.insert(layout.index(axis - 1) + 1, axis)
    return tuple(layout)
