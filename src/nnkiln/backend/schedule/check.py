"""Replay a plan's reads and writes, and fail if a byte that is still needed is overwritten.

It shares none of the planner's reasoning. It takes only the order of calls and the addresses, and
tracks which byte of which buffer each byte of the arena holds.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.task import Task
from nnkiln.ir import Array, Shape

_NOTHING = -1


class UnsafePlan(AssertionError):
    """A fault in nnkiln, never in the model."""


def check_plan(plan: Plan) -> None:
    replay, graph = _Replay(plan), plan.graph
    for view in (*graph.state, *graph.inputs):
        replay.write(_flat(view), 0, range(1))
    for view in graph.inputs:
        replay.read(_flat(view), 0, range(1), "the start of a run")
    for group in plan.groups:
        for task, call in group.calls():
            replay.call(task, call)
    for view in graph.kept:
        replay.read(_flat(view), 0, range(1), "the end of a run")
    for view in graph.inputs:
        replay.write(_flat(view), 0, range(1))
    for view in graph.state:
        replay.read(_flat(view), 0, range(1), "the next run")


def _flat(view: View) -> View:
    return view.reshape((1, 1, view.size))


class _Pattern(NamedTuple):
    """How far each byte of some rows lies from the first, and the same as strides over tags."""

    distances: Array
    strides: Shape
    low: int
    high: int

    @classmethod
    def of(cls, view: View, rows: int, tag_type: np.dtype[Any]) -> _Pattern:
        size = view.itemsize
        steps = (*(stride * size for stride in view.strides[1:]), 1)
        distances = np.zeros((), tag_type)
        for length, step in zip((rows, *view.shape[2:], size), steps, strict=True):
            distances = distances[..., None] + np.arange(length, dtype=tag_type) * step
        strides = tuple(step * tag_type.itemsize for step in steps)
        return cls(distances, strides, int(distances.min()), int(distances.max()) + 1)


class _Replay:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        buffers = [owner for owner in plan.places if isinstance(owner, Buffer)]
        starts = list(accumulate((buffer.nbytes for buffer in buffers), initial=0))
        self.first_tags = dict(zip(buffers, starts, strict=False))
        self.tag_type = np.dtype(np.int32 if starts[-1] < 2**31 else np.int64)
        self.memory = [np.full(region.size, _NOTHING, self.tag_type) for region in plan.bases]
        self.patterns: dict[tuple[View, int], _Pattern] = {}

    def _bytes(self, view: View, batch: int, rows: range) -> tuple[Array, Array]:
        """The bytes of a region that a kernel reaches from one pointer, and their proper tags."""
        if (view, len(rows)) not in self.patterns:
            self.patterns[view, len(rows)] = _Pattern.of(view, len(rows), self.tag_type)
        pattern, size = self.patterns[view, len(rows)], view.itemsize
        start = self.plan.address(view, batch, rows.start)
        memory = self.memory[self.plan.places[view.buffer].region]
        if start % size or start + pattern.low < 0 or start + pattern.high > len(memory):
            raise UnsafePlan(f"{view.buffer.name!r} is misaligned or leaves its region")
        first = view.offset + batch * view.strides[0] + rows.start * view.strides[1]
        if (circular := view.buffer.circular) and view.size < view.buffer.size:
            stretch = circular.elements * size
            if (first * size + pattern.low) % stretch + pattern.high - pattern.low > stretch:
                raise UnsafePlan(f"the ring {view.buffer.name!r} can wrap within a band")
        distances, tag_bytes = pattern.distances, self.tag_type.itemsize
        held = np.ndarray(
            distances.shape, self.tag_type, memory, start * tag_bytes, pattern.strides
        )
        return held, distances + (self.first_tags[view.buffer] + first * size)

    def write(self, view: View, batch: int, rows: range) -> None:
        held, tags = self._bytes(view, batch, rows)
        held[...] = tags

    def read(self, view: View, batch: int, rows: range, reader: str) -> None:
        held, tags = self._bytes(view, batch, rows)
        if (held != tags).any():
            raise UnsafePlan(
                f"{reader} needs row {rows.start} of {view.buffer.name!r}, "
                "which has been overwritten or is not yet written"
            )

    def call(self, task: Task, call: int) -> None:
        step, (batch, first, count) = task.step, task.locate(call)
        band, reader = range(first, first + count), f"{step.op.name} {step.node.name!r}"
        reads = []
        for index, view in enumerate(step.inputs):
            if view.buffer.data is not None:
                continue
            if index == 0 and (axis := step.op.vertical):
                rows = {row for output in band for row in axis.positions(output)}
                reads += [(view, range(r, r + 1)) for r in sorted(rows) if 0 <= r < view.shape[1]]
            else:
                reads.append((view, band))
        if step.op.accumulates and first:
            reads.append((step.output, band))

        # Scratch and outputs may be written at any moment, so inputs must survive them.
        self._spoil_scratch(task)
        for view, rows_read in reads:
            self.read(view, batch, rows_read, reader)
        for view in step.outputs:
            self.write(view, batch, band)
        self._spoil_scratch(task)
        for view in step.outputs:
            self.read(view, batch, band, reader)
        for view, rows_read in reads:
            if not self._vouched_for(task, view, batch, band):
                self.read(view, batch, rows_read, reader)

    def _spoil_scratch(self, task: Task) -> None:
        if size := task.scratch_bytes:
            place = self.plan.places[task]
            memory = self.memory[place.region]
            if place.offset % task.kernel.alignment or not 0 <= place.offset <= len(memory) - size:
                raise UnsafePlan(f"the scratch of {task.step.node.name!r} leaves its region")
            memory[place.offset : place.offset + size] = _NOTHING

    def _vouched_for(self, task: Task, view: View, batch: int, band: range) -> bool:
        """Whether the output starts so far before this input that the kernel allows overlap."""
        step, axis = task.step, 1 if len(band) > 1 else 2
        if step.op.vertical or len(step.outputs) > 1:
            return False
        if not (view.dense_from(axis) and step.output.dense_from(axis)):
            return False
        overlap_offset = task.kernel.overlap_offset(len(band))
        source, output = (self.plan.address(v, batch, band.start) for v in (view, step.output))
        return overlap_offset is not None and output + overlap_offset <= source
