"""Buffers, and the strided views through which steps read and write them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkiln.ir import Array, Shape


@dataclass(frozen=True)
class CircularBuffer:
    """Of a ring whose start moves on at each run: element `i` lies at `i + position`, wrapped."""

    position: Buffer
    elements: int
    """How far it moves, in a whole number of words. It may wrap at any multiple of this."""

    def splits(self, first: Array, last: Array) -> bool:
        """Whether the ring can wrap within any of these runs of elements."""
        return bool((first // self.elements != last // self.elements).any())


@dataclass(frozen=True, eq=False)
class Buffer:
    """Flat storage. It lives in the arena unless it has `data`, which lives in flash."""

    name: str
    dtype: np.dtype[Any]
    size: int
    data: Array | None = None
    initial: Array | None = None
    """For recurrent state, what `NAME_init` puts in it."""
    external: bool = False
    """It is an input or output in the user's own memory."""
    circular: CircularBuffer | None = None
    word_bytes: int = 1
    """The least that an element takes."""
    alignment: int = 1
    """What the interface promises of it, beyond what kernels need."""

    @property
    def arena_bytes(self) -> int:
        return 0 if self.external else self.nbytes

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def itemsize(self) -> int:
        return max(self.dtype.itemsize, self.word_bytes)

    def whole(self, shape: Shape) -> View:
        return View(self, 0, shape, dense_strides(shape))


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    """Part of a buffer. The offset and strides count elements; a stride may be 0 or negative."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    kind: np.dtype[Any] | None = None
    """Its own type, in a buffer that holds values of several: an NPU's workspace."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype if self.kind is None else self.kind

    @property
    def itemsize(self) -> int:
        return max(self.dtype.itemsize, self.buffer.word_bytes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def dense_from(self, axis: int) -> bool:
        """Whether the axes from `axis` on walk through adjacent elements in order."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(length == 1 or stride == dense for length, stride, dense in list(axes)[axis:])

    def reach(self, axis: int) -> tuple[int, int]:
        """The elements that the axes from `axis` on span, relative to the first, as [low, high)."""
        pairs = zip(self.shape[axis:], self.strides[axis:], strict=True)
        ends = [(length - 1) * stride for length, stride in pairs]
        return sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + 1

    def wraps_within(self, rows: int) -> bool:
        """Whether its buffer is a ring that can wrap inside a band of so many rows."""
        if not self.buffer.circular:
            return False
        first = np.arange(0, self.shape[1], rows)
        edges = np.array([first, np.minimum(first + rows, self.shape[1]) - 1]) * self.strides[1]
        starts = self.offset + np.arange(self.shape[0])[:, None] * self.strides[0]
        low, high = self.reach(2)
        return self.buffer.circular.splits(
            starts + edges.min(0) + low, starts + edges.max(0) + high - 1
        )

    def addresses(self) -> Array:
        """Each element's position in the buffer."""
        positions = np.array(self.offset, np.int64)
        for length, stride in zip(self.shape, self.strides, strict=True):
            positions = positions[..., None] + np.arange(length) * stride
        return positions

    def reshape(self, shape: Shape) -> View:
        if not self.dense_from(0) or math.prod(shape) != self.size:
            raise ValueError(f"a view of {self.shape} cannot be reshaped to {shape}")
        return replace(self, shape=shape, strides=dense_strides(shape))

    def transpose(self, permutation: Sequence[int]) -> View:
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in permutation),
            strides=tuple(self.strides[axis] for axis in permutation),
        )

    def slice(self, axis: int, begin: int, length: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + begin * strides[axis]
        shape[axis], strides[axis] = length, strides[axis] * (step if length > 1 else 1)
        return replace(self, offset=offset, shape=tuple(shape), strides=tuple(strides))

    def expand(self, axis: int, length: int = 1) -> View:
        """Insert an axis along which the view repeats."""
        stride = 0 if length > 1 else self.reach(axis)[1]
        return replace(
            self,
            shape=(*self.shape[:axis], length, *self.shape[axis:]),
            strides=(*self.strides[:axis], stride, *self.strides[axis:]),
        )

    def broadcast(self, shape: Shape) -> View:
        missing = len(shape) - len(self.shape)
        axes = zip((1,) * missing + self.shape, (0,) * missing + self.strides, shape, strict=True)
        strides = tuple(stride if own == length else 0 for own, stride, length in axes)
        return replace(self, shape=shape, strides=strides)


def fit_view(buffer: Buffer, addresses: Array) -> View | None:
    """Find the view that has these addresses, if they are evenly spaced along every axis."""
    offset = int(addresses.flat[0])
    strides = [1] * addresses.ndim
    inner = 1
    for axis in reversed(range(addresses.ndim)):
        length = addresses.shape[axis]
        second = math.prod(addresses.shape[axis + 1 :])
        strides[axis] = int(addresses.flat[second]) - offset if length > 1 else inner
        inner = strides[axis] * length
    view = View(buffer, offset, addresses.shape, tuple(strides))
    return view if np.array_equal(view.addresses(), addresses) else None


def as_rows(views: Sequence[View]) -> list[View]:
    """Give views of one shape the axes (batch, row, pixel..., channel) that steps work in.

    An image keeps its rows, and a 1-D signal's rows are its time steps. Batches become further
    rows where every view allows it.
    """
    rank = len(views[0].shape)
    added = {0: (0, 0, 0, 0), 1: (0, 0, 0), 2: (1, 0), 3: (2,)}.get(rank, ())
    for axis in added:
        views = [view.expand(axis) for view in views]
    batches, rows, width = views[0].shape[:3]
    if rows == 1 and width > 1:
        views = [view.transpose((0, 2, 1, *range(3, len(view.shape)))) for view in views]
        rows = width
    if batches > 1 and all(rows == 1 or v.strides[0] == rows * v.strides[1] for v in views):
        views = [
            replace(
                view,
                shape=(1, batches * rows, *view.shape[2:]),
                strides=(view.strides[0], view.strides[0] // rows, *view.strides[2:]),
            )
            for view in views
        ]
    return list(views)
