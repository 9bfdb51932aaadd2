"""An output table for kernels that cannot apply one themselves."""

from __future__ import annotations

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.syntax import indented
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import CoreOperator


class Tabled(Kernel[CoreOperator]):
    """Runs a kernel, then a look-up in place over the band that it wrote."""

    def __init__(self, first: Kernel[CoreOperator], lookup: Kernel[CoreOperator]) -> None:
        super().__init__(first.step, first.target, first.small_code)
        self._first, self._lookup = first, lookup
        self.name = first.name
        self.scratch_bytes, self.scratch_type = first.scratch_bytes, first.scratch_type
        self.stack_bytes = max(first.stack_bytes, lookup.stack_bytes)
        self.alignment = max(first.alignment, lookup.alignment)
        self.reads_lines, self.pads_rows = first.reads_lines, first.pads_rows
        self.most_rows = first.most_rows
        self.fallible, self.notice = first.fallible, first.notice

    def start_up(self, unit: Unit, band: int) -> list[str]:
        return self._first.start_up(unit, band)

    def cost(self, rows: int) -> Cost:
        return self._first.cost(rows) + self._lookup.cost(rows)

    def scratch_for(self, rows: int) -> int:
        return self._first.scratch_for(rows)

    def overlap_offset(self, rows: int) -> int | None:
        return self._first.overlap_offset(rows)

    def write(self, unit: Unit, rows: int) -> list[str]:
        lines = self._first.write(unit, rows)
        pointer = unit.dialect.pointer(self.step.output.dtype, const=True)
        lookup = [f"{pointer}const input = output;", *self._lookup.write(unit, rows)]
        return [*lines, "{", *indented(lookup), "}"]
