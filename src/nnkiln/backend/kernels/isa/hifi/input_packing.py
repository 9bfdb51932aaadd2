"""The library takes dense images. A band that lies otherwise passes through scratch."""

from __future__ import annotations

from abc import abstractmethod
from itertools import accumulate
from typing import NamedTuple, TypeVar

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.hifi.library import (
    ALIGNMENT,
    CALL_COST,
    LibraryKernel,
    call,
    check_scratch,
)
from nnkiln.backend.kernels.nests.panel import BandRows
from nnkiln.backend.kernels.syntax import (
    block,
    counter,
    function,
    linear,
    loop_if_many,
    when,
    wrapped,
)
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.lowering.core import Step, Windowed
from nnkiln.backend.lowering.views import View
from nnkiln.targets import Target

Op = TypeVar("Op", bound=Windowed, covariant=True)

_TALLEST = 16
"""Each row of a band costs pointers on the stack."""
_SPARE_BYTES = 64
"""Lets another version of the library keep a larger record of its state."""

_COPY_RUNS = function(
    "Copies runs of bytes, which start at even distances on each side.",
    f"static void {SELF}(int8_t *to, int32_t to_apart, const int8_t *from, int32_t from_apart,\n"
    "                        int32_t runs, size_t bytes)",
    block(
        "for (int32_t run = 0; run < runs; ++run)",
        when(
            "bytes == 1",
            ["to[run * to_apart] = from[run * from_apart];"],
            ["__builtin_memcpy(to + run * to_apart, from + run * from_apart, bytes);"],
        ),
    ),
)


class Scratch(NamedTuple):
    """Offsets. The copy of the input comes first."""

    output: int
    library: int
    end: int


def aligned(size: int, multiple: int = ALIGNMENT) -> int:
    return size + -size % multiple


class StagedKernel(LibraryKernel[Op]):
    """A window's rows are always copied: they may lie in a ring, or be padding."""

    def __init__(
        self, step: Step, target: Target, small_code: bool, clamp: tuple[int, int]
    ) -> None:
        super().__init__(step, target, small_code)
        self.vertical, self.columns = self.op.window.rows, self.op.window.columns
        if any(axis.span > axis.taps for axis in (self.vertical, self.columns)):
            raise Declined("xa_nnlib's kernel has no dilation")
        self._clamp = clamp
        _, _, self.width, self.depth = step.inputs[0].shape
        _, _, self.output_width, self.channels = step.output.shape
        self._band = BandRows(step, self.op)
        self.height = self._band.height
        if self.op.vertical:
            self.most_rows = _TALLEST
        tallest = min(step.rows, self.most_rows or step.rows)
        self.scratch_bytes = max(self._scratch(rows).end for rows in (1, tallest))

    @abstractmethod
    def compute(self, unit: Unit, rows: int, output: str, image: str, scratch: str) -> list[str]:
        """Call the library on a dense band."""

    def needs(self, rows: int) -> int:
        """The scratch that the library's version 4.1 asks for."""
        return 0

    def query(self, unit: Unit, rows: int) -> str | None:
        """C that asks the linked library the same."""
        return None

    def scratch_for(self, rows: int) -> int:
        return max(self._scratch(each).end for each in self._heights(rows))

    def slide(self, rows: int) -> tuple[int, ...]:
        """Strides, padding and the output's size, in the order that most functions take them."""
        columns = self.columns
        return columns.stride, self._band.advance, columns.before, 0, rows, self.output_width

    def cost(self, rows: int) -> Cost:
        """The library walks a window's columns, and refills a buffer for each."""
        taps = self.vertical.taps * self.columns.taps
        products = self.step.macs // self.step.output.size or taps
        work = rows * self.output_width * self.channels * (products // 4 + 4)
        walks = self.output_width if self.op.vertical else 1
        return Cost(CALL_COST * (2 + walks) + work + self._scratch(rows).end // 4)

    def scratch_checks(self, unit: Unit, band: int) -> list[str]:
        lines = []
        for rows in self._heights(band):
            if query := self.query(unit, rows):
                room = self.scratch_for(band) - self._scratch(rows).library
                lines += check_scratch(query, room)
        return lines

    def write(self, unit: Unit, rows: int) -> list[str]:
        image, output, scratch = self.step.inputs[0], self.step.output, self._scratch(rows)
        source, result = "scratch", linear("scratch", scratch.output)
        before, after = [], []
        if self.op.vertical:
            before = self._pack(unit, rows)
        elif _dense(image, rows):
            source = "input"
        else:
            before = self._rows(unit, image, rows, "input", source, reading=True)
        if _dense(output, rows):
            result = "output"
        else:
            after = self._rows(unit, output, rows, "output", result, reading=False)
        work = self.compute(unit, rows, result, source, linear("scratch", scratch.library))
        if self._clamp != (-128, 127):
            count = rows * self.output_width * self.channels
            work += call(
                unit, "xa_nn_vec_activation_min_max_8_8", result, result, *self._clamp, count
            )
        return [*before, *work, *after]

    def _heights(self, band: int) -> list[int]:
        return [rows for rows in (band, self.step.rows % band) if rows]

    def _scratch(self, rows: int) -> Scratch:
        copied = bool(self.op.vertical) or not _dense(self.step.inputs[0], rows)
        sizes = (
            self.height(rows) * self.width * self.depth * copied,
            rows * self.output_width * self.channels * (not _dense(self.step.output, rows)),
            self.needs(rows) and self.needs(rows) + _SPARE_BYTES,
        )
        return Scratch(*accumulate(map(aligned, sizes)))

    def _pack(self, unit: Unit, rows: int) -> list[str]:
        apart, run = self.step.inputs[0].strides[2], self.depth // self.step.planes

        def row(y: str, planes: list[str]) -> list[str]:
            lines = []
            for plane, source in enumerate(planes):
                to = linear("scratch", (y, self.width * self.depth), plane)
                lines += _copy(unit, to, self.depth, source, apart, self.width, run)
            return lines

        return self._band.write(unit, rows, row)

    def _rows(
        self, unit: Unit, view: View, rows: int, name: str, copy: str, reading: bool
    ) -> list[str]:
        row, (_, _, width, depth) = counter("r", rows), view.shape
        strided = linear(name, (row, view.strides[1])), view.strides[2]
        dense = linear(copy, (row, width * depth)), depth
        to, source = (dense, strided) if reading else (strided, dense)
        return loop_if_many("r", rows, _copy(unit, *to, *source, width, depth))


def _dense(view: View, rows: int) -> bool:
    return view.dense_from(1 if rows > 1 else 2)


def _copy(
    unit: Unit, to: str, to_apart: int, source: str, apart: int, runs: int, size: int
) -> list[str]:
    if runs == 1 or to_apart == apart == size:
        return wrapped(f"__builtin_memcpy({to}, {source}, {runs * size});")
    copy_runs = unit.function("copy_runs", _COPY_RUNS)
    return wrapped(f"{copy_runs}({to}, {to_apart}, {source}, {apart}, {runs}, {size});")
