"""A step with its kernel and its band: what each call costs, and which bytes it touches."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkiln.backend.kernels import AnyKernel, Choice
from nnkiln.backend.kernels.cost import Cost, Footprint
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.views import View
from nnkiln.backend.schedule.stalls import Time, WorkingSet, core_cycles, flash_stalls
from nnkiln.ir import Array

FAR = 2**60
"""An empty range of bytes is [FAR, -FAR), which drops out of any hull."""

_CALL_INSTRUCTIONS = 16
_POINTER_INSTRUCTIONS = 7
_STEP_BYTES = 48
_ROOMY_BAND = 2**14
"""With so many elements in a band, a taller one saves nothing."""


@dataclass(frozen=True, eq=False)
class Access:
    """The bytes of its buffer that one operand spans, for each call in turn."""

    view: View
    written: bool
    windowed: bool
    low: Array
    high: Array


@dataclass(frozen=True, eq=False)
class Task:
    choice: Choice
    band: int
    """Rows for each call. A batch's last call may have fewer."""

    @property
    def kernel(self) -> AnyKernel:
        return self.choice.kernel

    @property
    def step(self) -> Step:
        return self.kernel.step

    @property
    def scratch_bytes(self) -> int:
        narrow = self.kernel.scratch_type.endswith("int8_t")
        return self.kernel.scratch_for(self.band) * (
            self.step.output.buffer.word_bytes if narrow else 1
        )

    @cached_property
    def bands(self) -> int:
        """Calls for each batch."""
        return -(-self.step.rows // self.band)

    @cached_property
    def calls(self) -> int:
        return self.step.batches * self.bands

    def locate(self, call: int) -> tuple[int, int, int]:
        """A call's batch, first row and number of rows."""
        batch, band = divmod(call, self.bands)
        return batch, band * self.band, min(self.band, self.step.rows - band * self.band)

    def pointers(self, rows: int) -> int:
        """The length of a windowed step's table of row pointers."""
        vertical = self.step.op.vertical
        if vertical is None or self.kernel.pads_rows:
            return 0
        return rows * vertical.taps * self.step.planes

    @cached_property
    def cost(self) -> Cost:
        """Of all its calls."""

        def call(rows: int) -> Cost:
            glue = _CALL_INSTRUCTIONS + _POINTER_INSTRUCTIONS * self.pointers(rows)
            return self.kernel.cost(rows) + Cost(glue) if rows else Cost()

        whole, rest = divmod(self.step.rows, self.band)
        return self.step.batches * (whole * call(self.band) + call(rest))

    @cached_property
    def footprint(self) -> Footprint:
        return self.kernel.footprint(filter(None, (self.band, self.step.rows % self.band)))

    @cached_property
    def working_set(self) -> WorkingSet:
        parts = self.footprint.code, self.footprint.constants
        code, constants = (sum(part.values()) for part in parts)
        return WorkingSet(code + _STEP_BYTES, constants)

    @cached_property
    def core_cycles(self) -> float:
        return core_cycles(self.cost, self.kernel.target.timing)

    def time(self, between: WorkingSet | None = None) -> Time:
        """`between` is that of all the steps that it takes turns with, itself included."""
        timing = self.kernel.target.timing
        if timing is None or timing.flash is None:
            return Time(self.core_cycles)
        own = self.working_set
        stays = (between := between or own).fits(timing.flash)
        if stays not in self._stalls:
            self._stalls[stays] = flash_stalls(self.cost, self.calls, own, between, timing)
        return Time(self.core_cycles, self._stalls[stays])

    @cached_property
    def _stalls(self) -> dict[tuple[bool, bool], float]:
        return {}

    @cached_property
    def cycles(self) -> float:
        """If it runs alone."""
        return self.time().cycles

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        """Of the operands that are in RAM."""
        step = self.step
        operands = [(view, False) for view in step.inputs] + [(v, True) for v in step.outputs]
        return tuple(
            self._access(view, written, windowed=index == 0 and step.op.vertical is not None)
            for index, (view, written) in enumerate(operands)
            if view.buffer.data is None
        )

    def _access(self, view: View, written: bool, windowed: bool) -> Access:
        batch, band = np.divmod(np.arange(self.calls), self.bands)
        first = band * self.band
        last = np.minimum(first + self.band, self.step.rows) - 1
        if windowed and (axis := self.step.op.vertical):
            first = np.maximum(first * axis.stride - axis.before, 0)
            last = np.minimum(last * axis.stride - axis.before + axis.span, view.shape[1]) - 1
        start = view.offset + batch * view.strides[0]
        ends = (start + first * view.strides[1], start + last * view.strides[1])
        before, after = view.reach(2)
        size, some = view.itemsize, first <= last
        low = np.where(some, (np.minimum(*ends) + before) * size, FAR)
        high = np.where(some, (np.maximum(*ends) + after) * size, -FAR)
        return Access(view, written, windowed, low, high)

    def overlap_offset(self, access: Access) -> int | None:
        """The kernel's, from one input, if the output may overlap that within a call."""
        step, view = self.step, access.view
        alone = all(other == view for other in step.inputs if other.buffer is view.buffer)
        if access.written or access.windowed or not alone or len(step.outputs) > 1:
            return None
        if step.op.accumulates or view.buffer is step.output.buffer or step.output.buffer.external:
            return None
        axis = 1 if self.band > 1 else 2
        if not (view.dense_from(axis) and step.output.dense_from(axis)):
            return None
        offsets = [self.kernel.overlap_offset(self.locate(call)[2]) for call in (0, self.calls - 1)]
        return None if None in offsets else max(offset or 0 for offset in offsets)


def banded(choice: Choice) -> list[Task]:
    """The step with each band worth trying, lowest first."""
    kernel = choice.kernel
    roomy = _ROOMY_BAND // math.prod(kernel.step.output.shape[2:])
    most = min(kernel.step.rows, kernel.most_rows or max(roomy, 3))
    sizes = {min(size << shift, most) for size in (1, 3) for shift in range(most.bit_length() + 1)}
    step = kernel.step
    by_band = () if step.op.whole else (*step.inputs[bool(step.op.vertical) :], *step.outputs)
    return [
        Task(choice, band)
        for band in sorted(sizes)
        if not any(view.wraps_within(band) for view in by_band)
    ]
