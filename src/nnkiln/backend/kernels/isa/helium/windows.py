"""The loops of a window that keeps channels apart: each lane of a vector is one channel."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Cursor, Helium, load, store
from nnkiln.backend.kernels.nests.loops import TileRun
from nnkiln.backend.kernels.nests.sliding import Sliding, WindowOp
from nnkiln.backend.kernels.syntax import c_type
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

Tap = Callable[[Register], None]
"""Loads one tap's values into a vector."""

_MOST_COLUMNS = 64
"""A row's taps are written out, and a hardware loop is at most 4 KB long."""
_UNROLLED_TAPS = 10


class Lanes(Sliding[WindowOp]):
    """A routine computes the pixels that meet the padding alike, a block of channels at a time.

    Where the channels are not whole blocks, the first block overlaps the second. Where they are
    fewer than one, loads and stores are masked.
    """

    shrinks = whole_runs = True
    reads_padding: ClassVar[bool] = False

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        image, window = step.inputs[0], self.op.window
        self.channels, self.dtype = image.shape[3], image.dtype
        if self.dtype.name not in ("int8", "uint8", "int16", "float32"):
            raise Declined(f"it is {self.dtype}")
        runs = self.divide_row([1] * step.output.shape[2])
        if window.columns.taps > _MOST_COLUMNS:
            raise Declined(f"its window is more than {_MOST_COLUMNS} columns wide")

        most_taps = 2 if small_code else _UNROLLED_TAPS
        self.rows_together = min(max(most_taps // window.columns.taps, 1), window.rows.taps)
        """In one round of the loop over a window's rows."""
        self.lanes = self.prepare()
        self.lane_bytes = VECTOR_BYTES // self.lanes
        self.assemble(runs, self._routine)

    @abstractmethod
    def prepare(self) -> int:
        """Give the channels in a block, or decline."""

    @abstractmethod
    def enter(self, asm: Helium, spare: Register) -> None:
        """Take registers, and set those that last for the whole routine."""

    @abstractmethod
    def begin(self, asm: Helium, spare: Register) -> None: ...

    @abstractmethod
    def take(self, asm: Helium, taps: Sequence[Tap]) -> None:
        """Take in the taps of some rows. They must be loaded once each, in order."""

    @abstractmethod
    def end(self, asm: Helium, spare: Register) -> Register:
        """Give the vector to store."""

    def next_pixel(self, asm: Helium) -> None:
        """Undo whatever a pixel's blocks did to the further argument."""

    def block_starts(self) -> list[int]:
        last = max(self.channels - self.lanes, 0)
        return [max(start, 0) for start in range(last, -self.lanes, -self.lanes)][::-1]

    def _taps(self, asm: Helium, source: Register, inside: range, rows: int) -> list[Tap]:
        window, offset = asm.arguments[:2]
        columns, size = self.op.window.columns, self.dtype.itemsize
        stride = columns.dilation * self.step.inputs[0].strides[2] * size
        cursor = Cursor(asm, source)

        def tap(row: int, column: int, vector: Register) -> None:
            if column not in inside:
                asm.fill(vector, self.op.padding, self.dtype, source, self.lane_bytes)
                return
            if column == inside.start:
                asm.access("ldr", source, window, 4 * row)
                asm.add(source, offset)
                cursor.position = self._middle(inside) * stride
            mnemonic, address = load(self.dtype, self.lane_bytes), cursor.at(column * stride, size)
            asm.masked(mnemonic, vector, address, when=self.channels < self.lanes)

        taken = range(columns.taps) if self.reads_padding else inside
        return [partial(tap, row, column) for row in range(rows) for column in taken]

    def _middle(self, inside: range) -> int:
        """The tap that `offset` points to. An offset reaches both ways, but not far."""
        near = self.op.window.columns.dilation * self.step.inputs[0].strides[2] < 128
        return inside.start + (near and len(inside) > 2)

    def _routine(self, run: TileRun) -> Routine:
        kind, size, (inside,) = c_type(self.dtype), self.dtype.itemsize, run.inside
        asm = Helium(
            f"const {kind} *const *window", "int32_t offset", f"{kind} *output", *self.parameter
        )
        window, offset, output = asm.arguments[:3]
        source, pixels_left = asm.register("source"), asm.register("pixels_left")
        rows, columns, starts = self.op.window.rows, self.op.window.columns, self.block_starts()
        rounds, rest = divmod(rows.taps, self.rows_together)
        rows_left = asm.register("rows_left") if rounds > 1 else ""
        overlaps = len(starts) > 1 and starts[1] < self.lanes
        advance = asm.register("advance") if overlaps else ""
        masked = self.channels < self.lanes
        self.enter(asm, source)
        if masked:
            asm.mask(self.channels, self.lane_bytes, source)

        with asm.rounds(run.count, pixels_left):
            if overlaps:
                asm.set(advance, starts[1] * size)
            with asm.hardware_loop(len(starts)):
                self.begin(asm, source)
                with asm.rounds(rounds, rows_left):
                    self.take(asm, self._taps(asm, source, inside, self.rows_together))
                    if rows.taps > self.rows_together:
                        asm.offset(window, 4 * self.rows_together)
                self.take(asm, self._taps(asm, source, inside, rest))
                if rows.taps > self.rows_together:
                    asm.offset(window, -4 * rounds * self.rows_together)
                result, mnemonic = self.end(asm, source), store(self.dtype, self.lane_bytes)
                moved = self.channels * size
                if overlaps:
                    asm.emit(mnemonic, result, f"[{output}]")
                    asm.add(output, advance)
                    asm.add(offset, advance)
                    asm.set(advance, self.lanes * size)
                else:
                    if masked and self.dtype.kind == "f":
                        asm.mask(self.channels, self.lane_bytes, source)
                    asm.masked(mnemonic, result, f"[{output}]", moved // len(starts), when=masked)
                    asm.offset(offset, self.lanes * size * (len(starts) > 1))
            if run.count > 1:
                stride = columns.stride * self.step.inputs[0].strides[2] * size
                asm.offset(offset, stride - moved * (len(starts) > 1))
                asm.offset(output, self.step.output.strides[2] * size - moved)
                self.next_pixel(asm)
        return asm.finish(f"{self.op.name}_pixels", self.summary(run.count, inside))

    def first_column(self, inside: Sequence[range]) -> int:
        columns = self.op.window.columns
        return -columns.before + self._middle(inside[0]) * columns.dilation
