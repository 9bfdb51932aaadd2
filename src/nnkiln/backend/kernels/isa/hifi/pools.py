"""Pools that slide. One over the whole image is a running total, and does not come here."""

from __future__ import annotations

from typing import ClassVar

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.hifi.input_packing import StagedKernel, aligned
from nnkiln.backend.kernels.isa.hifi.library import CHANNELS_LAST, INT8, call, invocation
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_MOST_ROWS, _MOST_TAPS = 127, 1024
"""Up to these, the library sums in 16 bits and has a reciprocal that gives exact averages."""


class _Pool(StagedKernel[core.Pool]):
    stem: ClassVar[str]

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        op = step.op
        assert isinstance(op, core.Pool)
        super().__init__(step, target, small_code, (op.minimum, op.maximum))
        if self.columns.taps > self.width:
            raise Declined("xa_nnlib takes no pool that is wider than its input")
        if self.depth == 1:
            raise Declined("xa_nnlib is called only for pools of two channels or more")

    def query(self, unit: Unit, rows: int) -> str:
        image = (self.depth, INT8, INT8, self.height(rows), self.width, self.vertical.taps)
        return invocation(unit, f"xa_nn_{self.stem}_getsize", *image, *self.window(rows))

    def compute(self, unit: Unit, rows: int, output: str, image: str, scratch: str) -> list[str]:
        shape = (self.height(rows), self.width, self.depth, self.vertical.taps)
        return call(
            unit, f"xa_nn_{self.stem}_8", output, image, *shape, *self.window(rows), scratch
        )

    def window(self, rows: int) -> tuple[int, ...]:
        return (self.columns.taps, *self.slide(rows), CHANNELS_LAST, CHANNELS_LAST)


class MaxPool(_Pool):
    operator, stem = core.MaxPool, "maxpool"

    def needs(self, rows: int) -> int:
        return aligned(2 * self.width * self.depth) + aligned(2 * self.depth)


class AveragePool(_Pool):
    operator, stem = core.AveragePool, "avgpool"

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if self.vertical.taps > _MOST_ROWS or self.vertical.taps * self.columns.taps > _MOST_TAPS:
            raise Declined(f"xa_nnlib is called for up to {_MOST_ROWS} rows and {_MOST_TAPS} taps")
        if self.vertical.padded:
            self.most_rows = 1

    def needs(self, rows: int) -> int:
        row = self.width * self.depth
        parts = (4 * rows, 4 * self.output_width, 2 * row, 4 * self.depth, max(row, 2 * self.depth))
        return sum(map(aligned, parts))

    def compute(self, unit: Unit, rows: int, output: str, image: str, scratch: str) -> list[str]:
        """Rows of padding would count in the divisor, so the window is cut to those inside."""
        axis, height = self.vertical, self.step.inputs[0].shape[1]
        if not axis.padded:
            return super().compute(unit, rows, output, image, scratch)
        first = linear(image, ("(top < 0 ? -top : 0)", self.width * self.depth))
        shape = ("inside", self.width, self.depth, "inside")
        return [
            f"const int32_t top = {linear(('row', axis.stride), -axis.before)};",
            f"const int32_t inside = {unit.library('taps_inside')}(top, {axis.taps}, {height});",
            *call(unit, "xa_nn_avgpool_8", output, first, *shape, *self.window(rows), scratch),
        ]


KERNELS = (MaxPool, AveragePool)
