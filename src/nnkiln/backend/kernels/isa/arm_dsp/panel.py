"""Gather a tile's input pixels into a panel of 16-bit values, in the order that a tile reads them.

A panel is a row of slots. A slot has one word for each pixel, holding two of its input values.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.isa.arm_dsp.elements import Element
from nnkiln.backend.kernels.nests.convolution import Pixel

_MOST_UNROLLED_VALUES = 80


@dataclass(frozen=True)
class PanelLayout:
    """Where the values of one pixel's window lie, and where they go."""

    rows: int
    """Row pointers for each pixel; 0 if the routine is handed the pixels' address itself."""
    taps: int
    tap_stride: int
    depth: int
    padding: int
    small_code: bool
    element: Element

    def source(self, value: int) -> int:
        """The distance of a row's `value`-th value from its first."""
        tap, channel = divmod(value, self.depth)
        return tap * self.tap_stride + channel

    @cached_property
    def split(self) -> tuple[list[int], list[int]]:
        """A row's values: the first of each four that are adjacent, and those left over."""
        length = self.taps * self.depth
        run = length if self.tap_stride == self.depth else self.depth
        words = [v for start in range(0, length, run) for v in range(start, start + run - 3, 4)]
        ends = range(run, length + 1, run)
        return words, [value for end in ends for value in range(end - run % 4, end)]

    @property
    def rows_together(self) -> int:
        """Rows whose left-over values share slots, which saves multiplying by padding."""
        small = self.rows * self.taps * self.depth <= _MOST_UNROLLED_VALUES
        return (
            self.rows
            if self.rows and len(self.split[1]) % 2 and small and not self.small_code
            else 1
        )

    def order(self) -> list[int]:
        """For each half of each slot, the index of its value in the window, or -1 if unused."""
        words, singles = self.split
        length, order = self.taps * self.depth, []
        for first in range(0, max(self.rows, 1), self.rows_together):
            starts = [row * length for row in range(first, first + self.rows_together)]
            four = self.element.order
            order += [start + word + n for start in starts for word in words for n in four]
            order += [start + single for start in starts for single in singles]
            order += [-1] * (len(order) % 2)
        return order


def gather_routine(layout: PanelLayout, pixels: tuple[Pixel, ...]) -> Routine:
    return _Gather(layout, pixels).routine()


class _Gather:
    def __init__(self, layout: PanelLayout, pixels: tuple[Pixel, ...]) -> None:
        self.layout, self.pixels = layout, pixels
        self.slot_bytes = 4 * len(pixels)
        self.element, kind = layout.element, layout.element.c_type
        if layout.rows:
            self.asm = Thumb(f"const {kind} *const *window", "int32_t offset", "int32_t *panel")
        else:
            self.asm = Thumb(f"const {kind} *source", "int32_t *panel")
        self.panel = self.asm.arguments[-1]
        self.even = self.asm.registers("even", len(pixels))
        self.odd = self.asm.registers("odd", len(pixels))
        rows = pixels[-1].row + 1
        self.sources = self.asm.registers("source", rows) if layout.rows else self.asm.arguments[:1]
        self.words_left = self.asm.register("words_left")
        self.moved = [0] * rows
        """How many bytes each source pointer has moved along its row."""

    def routine(self) -> Routine:
        layout, asm = self.layout, self.asm
        if layout.rows:
            rounds = layout.rows // layout.rows_together
            asm.repeat(rounds, 1, asm.register("rows_left"), self._rows)
        else:
            self._rows()
        values = max(layout.rows, 1) * layout.taps * layout.depth
        edge = any(len(pixel.inside) < layout.taps for pixel in self.pixels)
        summary = f"Widen {len(self.pixels)} x {values} input values into the panel"
        return asm.finish("gather", summary + (", padding the edge." if edge else "."))

    def _rows(self) -> None:
        words, singles = self.layout.split
        together = self.layout.rows_together
        for row in range(together):
            self._point()
            # The slots for single values follow the words of all these rows.
            ahead = (together - row) * len(words) * 2 * self.slot_bytes
            for position, value in enumerate(singles, start=row * len(singles)):
                slot, half = divmod(position, 2)
                self._singles(
                    value, ahead + slot * self.slot_bytes + 2 * half, range(len(self.pixels))
                )
            self._words()
        self.asm.offset(self.panel, (together * len(singles) + 1) // 2 * self.slot_bytes)

    def _point(self) -> None:
        if not self.layout.rows:
            return
        window, offset, _ = self.asm.arguments
        for row in reversed(range(1, len(self.sources))):
            self.asm.access("ldr", self.sources[row], window, 4 * row * self.layout.rows)
        self.asm.stream("ldr", self.sources[0], window, 4)
        for source in self.sources:
            self.asm.add(
                source, *[source, offset, "lsl #1"] if self.element.nbytes > 1 else [offset]
            )
        self.moved = [0] * len(self.sources)

    def _inside(self, pixel: Pixel, value: int) -> bool:
        return value // self.layout.depth in pixel.inside

    def _distance(self, pixel: Pixel, value: int) -> int:
        elements = pixel.distance + self.layout.source(value)
        return elements * self.element.nbytes - self.moved[pixel.row]

    def _singles(self, value: int, ahead: int, indices: range | list[int]) -> None:
        """Move one value of some pixels to the halfwords that start `ahead` in the panel."""
        for index in indices:
            pixel, register = self.pixels[index], self.even[index]
            if self._inside(pixel, value):
                source = self.sources[pixel.row]
                self.asm.access(self.element.load, register, source, self._distance(pixel, value))
            else:
                self.asm.set(register, self.layout.padding)
        for index in indices:
            self.asm.access("strh", self.even[index], self.panel, ahead + 4 * index)

    def _words(self) -> None:
        def kind(numbered: tuple[int, int]) -> tuple[object, ...]:
            number, word = numbered
            inside = [[self._inside(p, word + byte) for byte in range(4)] for p in self.pixels]
            straddles = any(len(set(flags)) > 1 for flags in inside)
            return inside, self.layout.source(word) - 4 * number, word if straddles else None

        for _, group in groupby(enumerate(self.layout.split[0]), key=kind):
            run = [word for _, word in group]
            self._run(run[0], len(run))

    def _run(self, first: int, count: int) -> None:
        """Widen adjacent words that every pixel finds alike: inside the input, or not."""
        asm, element = self.asm, self.element
        whole = {
            index: pixel
            for index, pixel in enumerate(self.pixels)
            if self._inside(pixel, first) and self._inside(pixel, first + 3)
        }
        for index in range(len(self.pixels)):
            if index not in whole:
                asm.set(self.even[index], both_halves(self.layout.padding))
                asm.mov(self.odd[index], self.even[index])

        # The leftmost pixel of each row is loaded last, and moves the row's pointer on.
        leftmost = (
            {pixel.row: index for index, pixel in reversed(whole.items())} if count > 1 else {}
        )
        for row, index in leftmost.items():
            distance = self._distance(whole[index], first)
            asm.offset(self.sources[row], distance)
            self.moved[row] += distance

        def widen() -> None:
            for index, pixel in reversed(whole.items()):
                source: Register = self.sources[pixel.row]
                distance, word = self._distance(pixel, first), self.odd[index]
                if element.nbytes > 1:
                    asm.access("ldr", word, source, distance + 4)
                    word = self.even[index]
                if leftmost.get(pixel.row) == index:
                    asm.stream("ldr", word, source, 4 * element.nbytes)
                else:
                    asm.access("ldr", word, source, distance)
            for index in whole if element.nbytes == 1 else ():
                asm.emit(f"{element.sign}xtb16", self.even[index], self.odd[index])
                asm.emit(f"{element.sign}xtb16", self.odd[index], self.odd[index], "ror #8")
            asm.store_words(self.panel, self.even + self.odd)

        asm.repeat(count, 1 if self.layout.small_code else 4, self.words_left, widen)
        for row in leftmost:
            self.moved[row] += 4 * count * element.nbytes

        # A word that straddles the edge was stored as padding. Mend the part that is inside.
        for byte in range(4):
            partial = [
                index
                for index, pixel in enumerate(self.pixels)
                if index not in whole and self._inside(pixel, first + byte)
            ]
            slot, half = divmod(element.order.index(byte), 2)
            self._singles(first + byte, (slot - 2) * self.slot_bytes + 2 * half, partial)
