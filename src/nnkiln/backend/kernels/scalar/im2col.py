"""Pack the windows of a tile's pixels into a panel, a tap after another."""

from __future__ import annotations

from functools import partial
from itertools import groupby

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.nests.convolution import Pixels, Windows
from nnkiln.backend.kernels.scalar import lanes
from nnkiln.backend.kernels.scalar.machine import WORD, Cell, Cursor, Machine
from nnkiln.backend.kernels.syntax import c_type


class Im2col:
    """The panel has one or two words for each value of the window or, if `narrow`, the value."""

    def __init__(
        self, machine: type[Machine], layout: Windows, pixels: Pixels, narrow: bool, unroll: int
    ) -> None:
        self.layout, self.pixels, self.narrow, self.unroll = layout, pixels, narrow, unroll
        kind = c_type(layout.dtype)
        source = [f"const {kind} *const *window", "int32_t offset"]
        if not layout.rows:
            source = [f"const {kind} *image"]
        asm = self.asm = machine(*source, "void *panel")
        *inputs, panel = asm.arguments
        self.panel = Cursor(asm, panel)
        # The arguments move to cells, and leave their registers to others.
        free = [*inputs]

        def take(name: str) -> str:
            return asm.alias(name, free.pop(0)) if free else asm.register(name)

        self.values = [take(f"value{n}") for n in range(lanes.words_for(len(pixels)))]
        self.values += [asm.spare] * (len(pixels) == lanes.PIXELS)
        self.sources = [Cursor(asm, take(f"source{n}")) for n in range(len(pixels))]
        self.values_left = asm.cell("values_left")
        self.inputs = [asm.cell(f"kept_{name}") for name in inputs]
        for cell, register in zip(self.inputs, inputs, strict=True):
            cell.put(register)

    def routine(self) -> Routine:
        asm, layout = self.asm, self.layout
        rows_left, taps_left = asm.cell("rows_left"), asm.cell("taps_left")
        with rows_left.rounds(max(layout.rows, 1), [self.panel]):
            self._point()
            self._row(taps_left)
        values = max(layout.rows, 1) * layout.taps * layout.depth
        edge = any(len(pixel.inside) < layout.taps for pixel in self.pixels)
        summary = f"Pack {len(self.pixels)} x {values} input values into the panel"
        return asm.finish("im2col", summary + (", padding the edge." if edge else "."))

    def _point(self) -> None:
        asm, rows, nbytes = self.asm, self.layout.rows, self.layout.dtype.itemsize
        base = self.inputs[0].fetch(self.values[0])
        window = Cursor(asm, base)
        for index, (source, pixel) in enumerate(zip(self.sources, self.pixels, strict=True)):
            if not rows:
                asm.move(source.register, base)
            elif index and pixel.row == self.pixels[index - 1].row:
                asm.move(source.register, self.sources[index - 1].register)
            else:
                window.load(WORD, source.register, 4 * pixel.row * rows)
                offset = self.inputs[1].fetch(asm.spare)
                for _ in range(nbytes):
                    asm.plus(source.register, source.register, offset)
            source.pending = pixel.distance * nbytes
        if rows > 1:
            window.advance(4)
            window.settle()
            self.inputs[0].put(base)

    def _row(self, taps_left: Cell) -> None:
        layout, cursors = self.layout, [*self.sources, self.panel]
        gap = (layout.tap_stride - layout.depth) * layout.dtype.itemsize

        def run(inside: tuple[bool, ...], count: int) -> None:
            body = partial(self._values, inside)
            self.asm.walk(count, self.unroll, self.values_left, cursors, body)

        def apart(inside: tuple[bool, ...], taps: int) -> None:
            for _ in range(taps):
                run(inside, layout.depth)
                for source in self.sources:
                    source.advance(gap)

        kinds = (tuple(tap in pixel.inside for pixel in self.pixels) for tap in range(layout.taps))
        for inside, group in groupby(kinds):
            taps = len(list(group))
            if gap:
                unroll = max(self.unroll // layout.depth, 1)
                self.asm.walk(taps, unroll, taps_left, cursors, partial(apart, inside))
            else:
                run(inside, taps * layout.depth)

    def _values(self, inside: tuple[bool, ...], count: int) -> None:
        asm, layout = self.asm, self.layout
        for _ in range(count):
            for value, source, present in zip(self.values, self.sources, inside, strict=True):
                if present:
                    source.load(layout.dtype, value)
                else:
                    asm.set(value, int(layout.padding))
                source.advance(layout.dtype.itemsize)
            if len(self.values) == lanes.PIXELS:
                lanes.join(asm, *self.values)
            if self.narrow:
                self.panel.store(layout.dtype, self.values[0])
                self.panel.advance(layout.dtype.itemsize)
            else:
                asm.store_words(self.panel, self.values[:2])
