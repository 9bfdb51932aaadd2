"""Depthwise convolutions and pools: a channel at a time, over a few pixels of a row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.nests.loops import tile_runs, tile_sizes
from nnkiln.backend.kernels.nests.sliding import Sliding, WindowOp, even_sizes
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.machine import WORD, Cursor, Machine
from nnkiln.backend.kernels.scalar.weights import Coding, Reader
from nnkiln.backend.kernels.syntax import c_type
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

Use = tuple[Register, int]
"""A pixel's total, and which of the taps at hand a column is to it."""

_UNROLLED_TAPS = 80
"""For all the pixels of a tile. Beyond this, the window's rows are a loop."""
_MOST_ROWS_KEPT = 16


class Columns(Sliding[WindowOp]):
    """Each input column is loaded once, for all the pixels that read it."""

    shrinks = True
    isa: ClassVar[InstructionSet]
    types: ClassVar[tuple[str, ...]] = ("int8", "uint8", "int16")

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.dtype = step.inputs[0].dtype
        if self.dtype.name not in self.types:
            raise Declined(f"it is {self.dtype.name}")
        self._strides = [
            view.strides[2] * self.dtype.itemsize for view in (*step.inputs, step.output)
        ]
        """Bytes from pixel to pixel, of the input and the output."""
        columns = self.op.window.columns
        most = min(2 if small_code else self.isa.window_pixels, -(-_UNROLLED_TAPS // columns.taps))
        runs = self.divide_row(self.tile_sizes(most))
        self.prepare()
        self.assemble(runs, lambda run: self._routine(run.inside))

    def tile_sizes(self, most: int) -> list[int]:
        return even_sizes(self.step.output.shape[2], most)

    def prepare(self) -> None:
        """Make what the routines need, or decline."""

    def enter(self, asm: Machine) -> list[Register]:
        """Take registers. Give those that are idle once a channel's window has been read."""
        return []

    def start(self, asm: Machine) -> list[Cursor]:
        """Write what comes before the first channel, and give the cursors that loops move."""
        return []

    def initial(self, asm: Machine) -> Register:
        """What a channel's sums start from."""
        return asm.constant(0)

    @property
    def taps_at_once(self) -> int:
        return self.op.window.columns.taps

    def begin_taps(self, asm: Machine, count: int) -> None:
        """Get ready for the next taps of a row."""

    @abstractmethod
    def column(self, asm: Machine, value: Register, uses: Sequence[Use]) -> None: ...

    def padding_column(self, asm: Machine, value: Register, uses: Sequence[Use]) -> None:
        """Take in a column that lies outside the input. Pools have nothing to do."""

    @abstractmethod
    def end(self, asm: Machine, work: Sequence[Register]) -> Callable[[Register], Register]:
        """Give what turns a sum into its result. There are three registers to work in."""

    def _routine(self, inside: Sequence[range]) -> Routine:
        kind, rows = c_type(self.dtype), self.op.window.rows.taps
        asm = self.isa.machine(
            f"const {kind} *const *window", "int32_t offset", f"{kind} *output", *self.parameter
        )
        window, offset, output = asm.arguments[:3]
        source, value = asm.alias("source", window), asm.alias("value", output)
        work = [source, value, *self.enter(asm)]
        sums = [asm.accumulator(f"sum{n}") for n in range(len(inside))]
        work += asm.registers("work", 4 - len(work))

        size = rows * self.op.window.columns.taps * len(inside)
        looped = rows > 1 and (self.small_code or size > _UNROLLED_TAPS or rows > _MOST_ROWS_KEPT)
        place = asm.cell("next_output")
        kept = [asm.cell(name) for name in ("first_row", "next_row", "rows_left")[: 3 * looped]]
        kept = kept or [asm.cell(f"row{n}") for n in range(rows)]
        channels_left = asm.cell("channels_left")
        place.put(output)
        for index, cell in enumerate([] if looped else kept):
            asm.load(WORD, cell.register or value, window, 4 * index)
            cell.put(cell.register or value)
        if looped:
            kept[0].put(window)
        cursors = self.start(asm)

        with channels_left.rounds(self.step.output.shape[3], cursors):
            first = self.initial(asm)
            for total in sums:
                asm.move(total, first)
            if looped:
                first_row, next_row, rows_left = kept
                next_row.put(first_row.fetch(value))
                with rows_left.rounds(rows, cursors):
                    pointer = next_row.fetch(value)
                    asm.load(WORD, source, pointer, 0)
                    asm.offset(pointer, 4)
                    next_row.put(pointer)
                    self._row(asm, source, sums, inside)
            for cell in [] if looped else kept:
                self._row(asm, cell.fetch(source), sums, inside)
            asm.offset(offset, self.dtype.itemsize)

            result = self.end(asm, work[:3])
            results = Cursor(asm, place.fetch(work[3]))
            for total in sums:
                results.store(self.dtype, result(total))
                results.advance(self._strides[1])
            results.advance(self.dtype.itemsize - len(sums) * self._strides[1])
            results.settle()
            place.put(results.register)

        edge = any(len(taps) < self.op.window.columns.taps for taps in inside)
        return asm.finish(
            f"{self.op.name}_pixels",
            f"{len(inside)} pixels of a {rows}x{self.op.window.columns.taps} "
            f"{self.op.name.replace('_', ' ')} over {self.step.output.shape[3]} channels"
            + (", at the edge." if edge else "."),
        )

    def _row(
        self, asm: Machine, row: Register, sums: Sequence[Register], inside: Sequence[range]
    ) -> None:
        columns, first = self.op.window.columns, self.first_column(inside)
        present = {
            columns.positions(pixel)[tap] for pixel, taps in enumerate(inside) for tap in taps
        }
        source = Cursor(asm, "source")
        if asm.indexes(len(present)) and (row == "source" or len(present) < 2):
            source = Cursor(asm, row, index="offset")
        else:
            asm.plus("source", row, "offset")
        for start in range(0, columns.taps, self.taps_at_once):
            taps = range(columns.taps)[start : start + self.taps_at_once]
            self.begin_taps(asm, len(taps))
            uses: dict[int, list[Use]] = {}
            for pixel, total in enumerate(sums):
                for tap in taps:
                    uses.setdefault(columns.positions(pixel)[tap], []).append((total, tap - start))
            for column in sorted(uses):
                if column in present:
                    source.load(self.dtype, "value", (column - first) * self._strides[0])
                    self.column(asm, "value", uses[column])
                else:
                    self.padding_column(asm, "value", uses[column])


class Depthwise(Columns[core.Depthwise]):
    shrinks = True
    name = "depthwise"
    operator = core.Depthwise
    parameter = ("const uint32_t *weights",)

    def prepare(self) -> None:
        self._coding = coding = Coding(self.isa, self.op, self.small_code)
        matrix = self.op.weights.reshape(len(self.op.weights), -1)
        blocks = coding.blocks(matrix, np.arange(len(matrix))[:, None], bias_first=True)
        self._stream = np.append(coding.header(), blocks)

    @property
    def taps_at_once(self) -> int:
        return min(self.isa.window_weights, self.op.window.columns.taps)

    def enter(self, asm: Machine) -> list[Register]:
        self._reader = Reader(asm, self._coding, asm.arguments[3])
        self._weights = asm.registers("weight", self.taps_at_once)
        return self._weights

    def start(self, asm: Machine) -> list[Cursor]:
        self._reader.start()
        return [self._reader.cursor]

    def initial(self, asm: Machine) -> Register:
        self._reader.bias(asm.spare)
        return asm.spare

    def begin_taps(self, asm: Machine, count: int) -> None:
        for weight in self._weights[:count]:
            self._reader.weight(weight)
            asm.offset(weight, -self._coding.excess)

    def column(self, asm: Machine, value: Register, uses: Sequence[Use]) -> None:
        for left, (total, tap) in reversed(list(enumerate(uses))):
            asm.multiply_add(total, value, self._weights[tap], keep=left > 0)

    def padding_column(self, asm: Machine, value: Register, uses: Sequence[Use]) -> None:
        if self.op.padding:
            asm.set(value, self.op.padding)
            self.column(asm, value, uses)

    def end(self, asm: Machine, work: Sequence[Register]) -> Callable[[Register], Register]:
        self._reader.end_weights(self.op.weights[0].size)
        requantize = self._reader.requantizer(work[1:])

        def result(total: Register) -> Register:
            value = asm.near(total, work[0])
            requantize(value)
            return value

        return result

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [unit.constant("weights", self._stream)]


class MaxPool(Columns[core.MaxPool]):
    name = "max pool"
    operator = core.MaxPool

    def initial(self, asm: Machine) -> Register:
        return asm.constant(self.op.minimum)

    def column(self, asm: Machine, value: Register, uses: Sequence[Use]) -> None:
        for total, _ in uses:
            asm.bound(total, "ge", value)

    def end(self, asm: Machine, work: Sequence[Register]) -> Callable[[Register], Register]:
        def result(total: Register) -> Register:
            if self.op.maximum < np.iinfo(self.dtype).max:
                asm.bound(total, "le", asm.constant(self.op.maximum))
            return asm.near(total, work[0])

        return result


class AveragePool(Columns[core.AveragePool]):
    """Divides by multiplying with `2**23 // count + 1`.

    Being a shade too large, that sends halves away from zero. It is off by at most
    `255 * count / 2**23`, and any other quotient is at least `0.5 / count` from a half.
    """

    name = "average pool"
    operator = core.AveragePool
    parameter = ("int32_t reciprocal",)
    types = ("int8", "uint8")
    _SHIFT, _MOST_TAPS = 23, 128

    def tile_sizes(self, most: int) -> list[int]:
        """The pixels of a tile share their divisor."""
        singles = [1] * self.step.output.shape[2]
        runs = tile_runs(self.op.window.columns, self.step.inputs[0].shape[2], singles)
        return [size for run in runs for size in tile_sizes(run.count, most)]

    def prepare(self) -> None:
        if self.op.window.rows.taps * self.op.window.columns.taps > self._MOST_TAPS:
            raise Declined(f"its window has more than {self._MOST_TAPS} taps")

    def column(self, asm: Machine, value: Register, uses: Sequence[Use]) -> None:
        for total, _ in uses:
            asm.plus(total, total, value)

    def end(self, asm: Machine, work: Sequence[Register]) -> Callable[[Register], Register]:
        limits, bounds = np.iinfo(self.dtype), (self.op.minimum, self.op.maximum)
        asm.set(work[1], 1 << self._SHIFT - 1)

        def result(total: Register) -> Register:
            value = asm.near(total, work[0])
            asm.multiply(value, asm.arguments[3])
            asm.plus(value, value, work[1])
            if bounds == (limits.min, limits.max):
                asm.shift("asr", value, value, self._SHIFT)
            else:
                asm.clamp(value, *bounds, self._SHIFT)
            return value

        return result

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [f"{2**self._SHIFT} / {self.divisor(unit, inside)} + 1"]
