"""The panel: a band's input rows, copied to scratch in the form that tiles read.

There the columns are padded, and a vector may be read or written past the end of a row. So tiles
have no edges, and only this copy needs care to stay within its input.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from nnkiln.backend.kernels.nests.loops import Level, tight_loop
from nnkiln.backend.kernels.nests.panel import BandRows
from nnkiln.backend.kernels.syntax import PREFIX, c_type, counter, linear, literal
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.instruction_set import (
    CALL_INSTRUCTIONS,
    WORD,
    InstructionSet,
    write_call,
)
from nnkiln.backend.lowering import core


class Form(Enum):
    PLAIN = auto()
    """Values keep their size."""
    WIDE = auto()
    """Bytes become halfwords."""
    STACKED = auto()
    """A lane holds one value from each of several rows, for `vec_dot`."""


@dataclass(frozen=True)
class PanelRow:
    isa: InstructionSet
    dtype: np.dtype[Any]
    form: Form
    lift: int
    """What is added to each value: 0, 128 or -128."""
    pixels: int
    pixel_stride: int
    """In the input, in elements."""
    depth: int
    before: int = 0
    after: int = 0
    padding: float = 0

    @property
    def value_bytes(self) -> int:
        return {Form.PLAIN: self.dtype.itemsize, Form.WIDE: 2, Form.STACKED: WORD}[self.form]

    @property
    def pixel_bytes(self) -> int:
        return self.depth * self.value_bytes

    @property
    def nbytes(self) -> int:
        """Filling it may overwrite up to a vector more."""
        return (self.before + self.pixels + self.after) * self.pixel_bytes

    @property
    def _runs(self) -> tuple[int, int, int]:
        """How many runs of adjacent values there are, their length, and the values in a load."""
        joined = self.pixel_stride == self.depth
        count, length = (1, self.pixels * self.depth) if joined else (self.pixels, self.depth)
        most = self.isa.vector_bytes // (2 if self.form is Form.WIDE else self.dtype.itemsize)
        return count, length, min(most, 1 << length.bit_length() - 1)

    @property
    def cost(self) -> int:
        count, length, piece = self._runs
        each = 26 if self.form is Form.STACKED else 6
        padding = (self.before + self.after) * self.pixel_bytes // self.isa.vector_bytes
        return CALL_INSTRUCTIONS + count * -(-length // piece) * each + padding

    def write(self, unit: Unit, sources: Sequence[str], destination: str) -> list[str]:
        """Call a function that fills the row. Only a stacked one has several sources."""
        names = [f"row{index}" for index in range(len(sources))]
        count, length, piece = self._runs
        whole, rest = divmod(length, piece)
        run = tight_loop("i", whole, self._move(names, (counter("i", whole), 1)), piece)
        if rest:
            # The last load steps back, to end with the run.
            run += self._move(names, length - piece)
        body = [
            *["vec lanes[4];"] * (self.form is Form.STACKED),
            *self._pad(0, self.before),
            *tight_loop("x", count, run),
            *self._pad(self.before + self.pixels, self.after),
        ]
        kind = c_type(self.dtype)
        arguments = {f"const {kind} *{name}": s for name, s in zip(names, sources, strict=True)}
        verb = {Form.PLAIN: "Copy", Form.WIDE: "Widen", Form.STACKED: "Interleave"}[self.form]
        comment = f"{verb} {self.pixels} pixels of {self.depth} channels into the panel."
        arguments["uint8_t *panel"] = destination
        return write_call(unit, "fill_panel", comment, arguments, body)

    def _move(self, rows: Sequence[str], first: tuple[str, int] | int) -> list[str]:
        count, _, piece = self._runs
        size, vector, x = piece * self.dtype.itemsize, self.isa.vector_bytes, counter("x", count)
        values = []
        for row in rows:
            source = linear(row, (x, self.pixel_stride), first)
            value = f"vec_load({source})" if size == vector else f"vec_load_low({source}, {size})"
            values.append(f"vec_flip_signs({value})" if self.lift else value)
        scale = self.value_bytes
        along = first * scale if isinstance(first, int) else (first[0], scale)
        place = ("panel", (x, self.pixel_bytes), along, self.before * self.pixel_bytes)
        if self.form is not Form.STACKED:
            value = f"vec_widen({values[0]})" if self.form is Form.WIDE else values[0]
            return [f"vec_store({linear(*place)}, {value});"]
        slots = ["vec_splat(0)"] * WORD
        for index, value in enumerate(values):
            slots[index * WORD // self.isa.depth] = value
        return [
            f"vec_interleave(lanes, {slots[0]}, {slots[1]},",
            f"               {slots[2]}, {slots[3]});",
            *(
                f"vec_store({linear(*place, index * vector)}, lanes[{index}]);"
                for index in range(-(-piece * WORD // vector))
            ),
        ]

    def _pad(self, first: int, pixels: int) -> list[str]:
        if self.dtype.kind == "f":
            word = np.array([self.padding], self.dtype)
        else:
            size = 1 if self.form is Form.PLAIN else WORD // self.isa.depth
            word = np.full(WORD // size, (int(self.padding) + self.lift) & 0xFF, f"<u{size}")
        vector = self.isa.vector_bytes
        count = -(-pixels * self.pixel_bytes // vector)
        place = linear("panel", counter("i", count), first * self.pixel_bytes)
        store = f"vec_store({place}, vec_splat({literal(int(word.view('<i4')[0]))}));"
        return tight_loop("i", count, [store], vector)


class Panel:
    """A row for each input row and plane. Strides count bytes."""

    origin = f"{PREFIX}_VEC_ALIGNED(scratch)"
    most_rows = 2**31

    def __init__(
        self, isa: InstructionSet, step: core.Step, op: core.Windowed, form: Form, lift: int
    ) -> None:
        self._band = band = BandRows(step, op)
        image, columns, self.planes = step.inputs[0], op.window.columns, band.planes
        depth = image.shape[3] // self.planes
        stride = image.strides[2] if image.shape[2] > 1 else depth
        margins = (band.before, band.after, op.padding)
        self.row = PanelRow(isa, image.dtype, form, lift, band.width, stride, depth, *margins)
        self.value_bytes, self.pixel_bytes = self.row.value_bytes, self.row.pixel_bytes
        self.pitch = self.row.nbytes + -self.row.nbytes % isa.vector_bytes * bool(op.vertical)
        """With no window, pixels follow each other with no gaps, even between rows."""
        self.pixel_step = columns.stride * self.pixel_bytes
        self.row_step = band.advance * self.planes * self.pitch
        """From one output pixel's window to the next one's, along a row and down."""
        self.across = Level(columns.taps, (columns.dilation * self.pixel_bytes,))
        self.down = Level(self.slots(1), (self.pitch,))
        """The taps along a row, and the rows of the panel that one output row reads."""

    def slots(self, rows: int) -> int:
        """The rows of the panel, for a band."""
        return self._band.height(rows) * self.planes

    def scratch_bytes(self, rows: int) -> int:
        """With room to align it, and to run a vector past its end."""
        return self.slots(rows) * self.pitch + 2 * self.row.isa.vector_bytes

    def _run(self, rows: int) -> PanelRow:
        copies = self._band.copies(rows)
        if copies.pixels == self.row.pixels:
            return self.row
        return replace(self.row, pixels=copies.pixels, pixel_stride=copies.spacing)

    def cost(self, rows: int) -> int:
        return self._band.copies(rows).runs * self.planes * self._run(rows).cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        def copy(y: str, sources: list[str]) -> list[str]:
            lines = []
            for plane, source in enumerate(sources):
                place = linear(self.origin, (y, self.planes * self.pitch), plane * self.pitch)
                lines += self._run(rows).write(unit, [source], place)
            return lines

        return self._band.write(unit, rows, copy)


class StackedPanel(Panel):
    """For one output row. Each lane holds a column of as many taps as `vec_dot` takes."""

    most_rows = 1

    def slots(self, rows: int) -> int:
        return -(-self._band.taps // self.row.isa.depth)

    def cost(self, rows: int) -> int:
        return self.slots(rows) * self.row.cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        depth = self.row.isa.depth
        whole, rest = divmod(self._band.taps, depth)

        def fill(slot: str | int, taps: int) -> list[str]:
            top, place = (
                slot * step if isinstance(slot, int) else (slot, step)
                for step in (depth, self.pitch)
            )
            sources = [f"window[{linear(top, tap)}]" for tap in range(taps)]
            return self.row.write(unit, sources, linear(self.origin, place))

        lines = tight_loop("slot", whole, fill(counter("slot", whole), depth)) if whole else []
        return lines + fill(whole, rest) if rest else lines


class NoPanel(Panel):
    """A 1x1 convolution of floats reads its input where it lies."""

    origin = "(const uint8_t *)input"

    def __init__(self, isa: InstructionSet, step: core.Step, op: core.Windowed) -> None:
        super().__init__(isa, step, op, Form.PLAIN, 0)
        self.pixel_step = step.inputs[0].strides[2] * self.value_bytes
        self.row_step = step.inputs[0].strides[1] * self.value_bytes

    def slots(self, rows: int) -> int:
        return 0

    def scratch_bytes(self, rows: int) -> int:
        return 0

    def cost(self, rows: int) -> int:
        return 0

    def write(self, unit: Unit, rows: int) -> list[str]:
        return []
