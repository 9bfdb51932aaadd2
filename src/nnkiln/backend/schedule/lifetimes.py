"""When each buffer is needed: from step to step, and byte by byte within a group of steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkiln.backend.lowering.core import CoreGraph
from nnkiln.backend.lowering.views import Buffer
from nnkiln.backend.schedule.task import FAR, Access
from nnkiln.ir import Array


class Lifetimes:
    """The first and last step to use each buffer. Inputs come before all steps, outputs after."""

    def __init__(self, graph: CoreGraph) -> None:
        count = len(graph.steps)
        self.first: dict[Buffer, int] = {v.buffer: -1 for v in (*graph.inputs, *graph.state)}
        self.last = dict(self.first)
        for index, step in enumerate(graph.steps):
            for view in (*step.inputs, *step.outputs):
                if view.buffer.data is None:
                    self.first.setdefault(view.buffer, index)
                    self.last[view.buffer] = index
        self.last.update({view.buffer: count for view in graph.kept})

        changes = np.zeros(count + 2, np.int64)
        for buffer, first in self.first.items():
            changes[first + 1] += buffer.arena_bytes
            changes[self.last[buffer] + 1] -= buffer.arena_bytes
        self.bytes_before: list[int] = np.cumsum(changes).tolist()
        """What is alive as each step begins."""


@dataclass(frozen=True, eq=False)
class Touch:
    """An operand's accesses, with the time of each."""

    access: Access
    times: Array


@dataclass(frozen=True, eq=False)
class Occupancy:
    """Which bytes of a buffer hold something that is still needed, as a group of steps runs."""

    buffer: Buffer
    touches: Sequence[Touch]
    born_before: bool
    lives_after: bool

    @cached_property
    def _hulls(self) -> tuple[Array, Array, Array, Array, Array]:
        times = np.concatenate([touch.times for touch in self.touches])
        order = np.argsort(times, kind="stable")
        low = np.concatenate([touch.access.low for touch in self.touches])[order]
        high = np.concatenate([touch.access.high for touch in self.touches])[order]
        flags = [np.full(len(touch.times), touch.access.written) for touch in self.touches]
        written = np.concatenate(flags)[order]
        whole, empty = (0, self.buffer.nbytes), (FAR, -FAR)
        start, end = (whole if alive else empty for alive in (self.born_before, self.lives_after))
        return (
            times[order],
            np.minimum.accumulate(np.append(start[0], np.where(written, low, FAR))),
            np.maximum.accumulate(np.append(start[1], np.where(written, high, -FAR))),
            np.minimum.accumulate(np.append(low, end[0])[::-1])[::-1],
            np.maximum.accumulate(np.append(high, end[1])[::-1])[::-1],
        )

    def at(self, times: Array) -> tuple[Array, Array]:
        """The hull of what has been written by each time, and is touched then or later."""
        when, written_low, written_high, needed_low, needed_high = self._hulls
        past, future = np.searchsorted(when, times, "right"), np.searchsorted(when, times, "left")
        low = np.maximum(written_low[past], needed_low[future])
        high = np.minimum(written_high[past], needed_high[future])
        return low, high

    def bytes_at(self, times: Array) -> Array:
        low, high = self.at(times)
        sizes: Array = np.clip(high - low, 0, self.buffer.arena_bytes)
        return sizes

    @cached_property
    def write_times(self) -> Array:
        return np.concatenate([touch.times for touch in self.touches if touch.access.written])

    @cached_property
    def ring_bytes(self) -> int | None:
        """The size of the smallest ring that can stand in for the buffer, if there is one.

        A byte lies at its offset modulo this. Whatever a kernel gets one pointer to must not wrap.
        """
        if self.born_before or self.lives_after:
            return None
        starts, ends, pitches = [], [], []
        for access in (touch.access for touch in self.touches):
            view, size = access.view, self.buffer.itemsize
            if access.windowed:
                rows = view.offset + np.arange(view.shape[1]) * view.strides[1]
                low, high = ((rows + end) * size for end in view.reach(2))
            else:
                low, high = access.low, access.high
            starts.append(low)
            ends.append(high)
            pitches.append(abs(int(low[1] - low[0])) if len(low) > 1 else 0)
        if not all(pitches):
            return None
        first, last = np.concatenate(starts), np.concatenate(ends) - 1
        needed = int(self.bytes_at(self.write_times).max())
        units = sorted({*pitches, int(np.lcm.reduce(pitches))})
        for ring in sorted(-(-needed // unit) * unit for unit in units):
            if ring < self.buffer.nbytes and np.array_equal(first // ring, last // ring):
                return ring
        return None
