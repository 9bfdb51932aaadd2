"""The convolution tile: up to three pixels, times a block of output channels at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.scalar import lanes
from nnkiln.backend.kernels.scalar.machine import Cell, Cursor, Machine, Type
from nnkiln.backend.kernels.scalar.weights import Coding, Reader
from nnkiln.backend.kernels.syntax import c_type


@dataclass(frozen=True)
class TileShape:
    dtype: Type
    narrow: bool
    """It reads one pixel's values as they are stored, in place of a panel's words."""
    taps: int
    stretch: int
    """The taps that three pixels may sum before their lanes are split."""
    pixel_stride: int
    products: int
    """About how many multiplications a round of the inner loop has."""

    def stretches(self, pixels: int) -> int:
        return -(-self.taps // self.stretch) if pixels == lanes.PIXELS else 1

    def panel_bytes(self, pixels: int, corrected: bool) -> int:
        """With several stretches, each one's corrections follow the panel."""
        if self.narrow:
            return self.taps * self.dtype.itemsize
        stretches = self.stretches(pixels)
        return 4 * lanes.words_for(pixels) * (self.taps + stretches * (corrected and stretches > 1))


class Tile:
    """Weights are loaded too great by `coding.excess`, so sums start from a correction.

    That is the excess times the sum of the inputs, which all channels share.
    """

    def __init__(
        self,
        machine: type[Machine],
        coding: Coding,
        shape: TileShape,
        pixels: int,
        blocks: int,
        channels: int,
    ) -> None:
        self.coding, self.shape, self.pixels, self.blocks = coding, shape, pixels, blocks
        self.words, self.stretches = lanes.words_for(pixels), shape.stretches(pixels)
        output = f"{c_type(shape.dtype)} *output"
        asm = self.asm = machine("const void *panel", "const uint32_t *weights", output)
        panel, weights, output = asm.arguments
        self.panel, self.reader = Cursor(asm, panel), Reader(asm, coding, weights)
        self.inputs = asm.registers("input", 1 if shape.narrow else asm.words_at_once)
        # Where a product cannot overwrite one of its factors, it needs `spare` itself.
        reused = channels > 1 and self.words > 1
        self.weight = asm.register("weight") if reused else asm.spare
        self.taps_left = asm.alias("taps_left", output)
        self.sums = [
            [asm.accumulator(f"sum{channel}_{word}") for word in range(self.words)]
            for channel in range(channels)
        ]
        self.free = [panel, output, *self.inputs, *[self.weight] * reused]
        """What requantizing may use."""
        needed = pixels + 2
        self.free += asm.registers("work", needed - len(self.free))

        self.output, self.start = asm.cell("next_output"), asm.cell("panel_start")
        self.blocks_left = asm.cell("blocks_left")
        self.output.put(output)
        self.start.put(panel)
        several, corrected = self.stretches > 1, coding.excess != 0
        self.corrections = [
            asm.cell(f"correction{n}") for n in range(corrected * (1 if several else self.words))
        ]
        """Their values or, with several stretches, a pointer to the next."""
        self.totals = [
            [asm.cell(f"total{channel}_{pixel}") for pixel in range(pixels * several)]
            for channel in range(channels)
        ]
        self.stretches_left = asm.cell("stretches_left") if several else self.blocks_left

    def routine(self) -> Routine:
        asm, shape = self.asm, self.shape
        self.reader.start()
        if self.corrections:
            self._find_corrections()
        with self.blocks_left.rounds(self.blocks, [self.reader.cursor]):
            self._rewind()
            for totals in self.totals:
                for total in totals:
                    total.put(asm.constant(0))
            if self.stretches > 1:
                with self.stretches_left.rounds(self.stretches - 1, self._cursors):
                    self._sum(shape.stretch)
                    self._carry()
            self._sum(self._last_stretch)
            self.reader.end_weights(shape.taps * len(self.sums))
            self._finish()
        packing = " Two words hold three pixels: x0 + (x2 << 21) and x1 + (x2 << 11)."
        return asm.finish(
            "tile",
            f"Multiply {self.pixels} x {shape.taps} inputs by {self.blocks} x {len(self.sums)} "
            f"channels.{packing * (self.pixels == lanes.PIXELS)}",
        )

    @property
    def _cursors(self) -> list[Cursor]:
        return [self.panel, self.reader.cursor]

    @property
    def _last_stretch(self) -> int:
        return self.shape.taps - (self.stretches - 1) * self.shape.stretch

    def _rewind(self) -> None:
        self.start.copy_to(self.panel.register)
        self.panel.pending = 0
        if self.corrections and self.stretches > 1:
            self.start.copy_to(self.inputs[0])
            self.asm.offset(self.inputs[0], 4 * self.words * self.shape.taps)
            self.corrections[0].put(self.inputs[0])

    def _each_tap(self, taps: int) -> Iterator[Sequence[Register]]:
        """Load the inputs of some taps, giving each tap's in turn."""
        if self.shape.narrow:
            for _ in range(taps):
                self.panel.load(self.shape.dtype, self.inputs[0])
                self.panel.advance(self.shape.dtype.itemsize)
                yield self.inputs
            return
        at_once = len(self.inputs) // self.words
        for first in range(0, taps, at_once):
            loaded = self.inputs[: min(at_once, taps - first) * self.words]
            self.asm.load_words(self.panel, loaded)
            yield from (loaded[n : n + self.words] for n in range(0, len(loaded), self.words))

    def _walk(self, taps: int, products: int, body: Callable[[int], None]) -> None:
        unroll = max(products // self.words // 2 * 2, 2)
        self.asm.walk(taps, unroll, Cell(self.asm, self.taps_left), self._cursors, body)

    def _find_corrections(self) -> None:
        self.asm.comment(f"Weights are stored {self.coding.excess} too great. Find what that adds.")
        if self.stretches > 1:
            self._rewind()
            with self.stretches_left.rounds(self.stretches - 1, self._cursors):
                self._find_correction(self.shape.stretch)
        self._find_correction(self._last_stretch)

    def _find_correction(self, taps: int) -> None:
        asm, sums = self.asm, self.sums[0]

        def add(count: int) -> None:
            for inputs in self._each_tap(count):
                for total, value in zip(sums, inputs, strict=True):
                    asm.plus(total, total, value)

        for total in sums:
            asm.set(total, 0)
        self._walk(taps, min(self.shape.products, 16), add)
        values = self.inputs[: self.words]
        for total, value in zip(sums, values, strict=True):
            asm.set(value, -self.coding.excess)
            asm.multiply(value, asm.near(total, asm.spare))
        if self.stretches > 1:
            self._through_pointer(asm.store_words)
        else:
            for cell, value in zip(self.corrections, values, strict=True):
                cell.put(value)

    def _through_pointer(self, move: Callable[[Cursor, Sequence[Register]], None]) -> None:
        place = Cursor(self.asm, self.corrections[0].fetch(self.taps_left))
        move(place, self.inputs[: self.words])
        place.settle()
        self.corrections[0].put(place.register)

    def _sum(self, taps: int) -> None:
        asm = self.asm
        if self.corrections and self.stretches > 1:
            self._through_pointer(asm.load_words)
            starts = self.inputs[: self.words]
        else:
            starts = [c.fetch(r) for c, r in zip(self.corrections, self.inputs, strict=False)]
        for sums in self.sums:
            for word, total in enumerate(sums):
                if starts:
                    asm.move(total, starts[word])
                else:
                    asm.set(total, 0)
        self._walk(taps, self.shape.products // len(self.sums), self._multiply)

    def _multiply(self, taps: int) -> None:
        asm, weight = self.asm, self.weight
        for inputs in self._each_tap(taps):
            for sums in self.sums:
                self.reader.weight(weight)
                if self.words == 1:
                    asm.multiply_add(sums[0], weight, inputs[0], keep=False)
                    continue
                for total, value in zip(sums, inputs, strict=True):
                    asm.multiply_add(total, value, weight, keep=sums is not self.sums[-1])

    def _values(self, sums: Sequence[Register], free: Sequence[Register]) -> list[Register]:
        """A channel's sum for each pixel. They take up to three free registers, and need four."""
        if self.pixels < lanes.PIXELS:
            return list(map(self.asm.near, sums, free))
        first, second = map(self.asm.near, sums, free[2:])
        return lanes.split(self.asm, first, second, (free[0], free[1]))

    def _carry(self) -> None:
        asm = self.asm
        for sums, totals in zip(self.sums, self.totals, strict=True):
            for value, total in zip(self._values(sums, self.free[1:]), totals, strict=True):
                register = total.fetch(asm.spare)
                asm.plus(register, register, value)
                total.put(register)

    def _finish(self) -> None:
        asm, shape, nbytes = self.asm, self.shape, self.shape.dtype.itemsize
        work = self.free[-2:]
        output = Cursor(asm, self.output.register or work[0])
        for channel, (sums, totals) in enumerate(zip(self.sums, self.totals, strict=True)):
            values = self._values(sums, self.free)
            self.reader.bias(work[0])
            for pixel, value in enumerate(values):
                asm.plus(value, value, work[0])
                if totals:
                    asm.plus(value, value, totals[pixel].fetch(asm.spare))
            requantize = self.reader.requantizer(work)
            for value in values:
                requantize(value)
            self.output.fetch(output.register)
            for pixel, value in enumerate(values):
                output.store(shape.dtype, value, (channel + pixel * shape.pixel_stride) * nbytes)
            if not self.output.register and sums is not self.sums[-1]:
                output.pending = 0
        output.advance(len(self.sums) * nbytes)
        output.settle()
        self.output.put(output.register)
