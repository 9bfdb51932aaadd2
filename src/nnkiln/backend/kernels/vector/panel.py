"""The panel: a band's input rows, copied to scratch in the form that tiles read.

There the columns are padded, and a vector may be read or written past the end of a row. So tiles
have no edges, and only this copy needs care to stay within its input.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from nnkiln.backend.kernels.nests.loops import Level
from nnkiln.backend.kernels.syntax import c_type, counter, linear, literal
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.instruction_set import (
    CALL_INSTRUCTIONS,
    WORD,
    InstructionSet,
    tight_loop,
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
        joined = self.pixel_stride == self.depth and self.pixels > 0
        count, length = (1, self.pixels * self.depth) if joined else (self.pixels, self.depth)
        most = self.isa.vector_bytes // (2 if self.form is Form.WIDE else self.dtype.itemsize)
        return count, length, min(most, 1 << length.bit_length() - 1)

    @property
    def cost(self) -> int:
        count, length, piece = self._runs
        each = 26 if self.form is Form.STACKED else 6
        padding = (self.before + self.after) * self.pixel_bytes // self.isa.vector_bytes
        return CALL_INSTRUCTIONS + count * -(-length // piece) * each + padding

    def write(self, unit: Unit, sources: Sequence[str], destination: str) -> str:
        """Call a function that fills the row. Only a stacked one has several sources."""
        names = [f"row{index}" for index in range(len(sources))]
        count, length, piece = self._runs
        whole, rest = divmod(length, piece)
        run = tight_loop("i", whole, self._move(names, (counter("i", whole), 1)), piece)
        if rest:
            # The last load steps back, to end with the run.
            run += self._move(names, length - piece)
        body = [
            *["vec lanes[4];"] * (self.form is Form.STACKED and count > 0),
            *[f"(void){name};" for name in names if not count],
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


class Panel(ABC):
    """Strides count bytes."""

    origin = "VEC_ALIGNED(scratch)"
    most_rows = 2**31

    def __init__(
        self, isa: InstructionSet, step: core.Step, op: core.Windowed, form: Form, lift: int
    ) -> None:
        self.step, self.window = step, op.window
        image, columns = step.inputs[0], op.window.columns
        self.planes = step.planes if op.vertical else 1
        depth = image.shape[3] // self.planes
        read = columns.positions(step.output.shape[2] - 1).stop
        pixels = max(min(image.shape[2], read), 0)
        stride = image.strides[2] if image.shape[2] > 1 else depth
        margins = (columns.before, max(read - pixels, 0), op.padding)
        self.row = PanelRow(isa, image.dtype, form, lift, pixels, stride, depth, *margins)
        self.value_bytes, self.pixel_bytes = self.row.value_bytes, self.row.pixel_bytes
        self.pitch = self.row.nbytes + -self.row.nbytes % isa.vector_bytes
        self.pixel_step = columns.stride * self.pixel_bytes
        """From one output pixel's window to the next one's."""
        self.across = Level(columns.taps, (columns.dilation * self.pixel_bytes,))
        """The taps along a row."""

    @property
    @abstractmethod
    def row_step(self) -> int:
        """From one output row's windows to the next one's."""

    @abstractmethod
    def slots(self, rows: int) -> int:
        """The rows of the panel, for a band."""

    @abstractmethod
    def write(self, unit: Unit, rows: int) -> list[str]: ...

    @property
    def down(self) -> Level:
        """The rows of the panel that one output row reads."""
        return Level(self.slots(1), (self.pitch,))

    def scratch_bytes(self, rows: int) -> int:
        """With room to align it, and to run a vector past its end."""
        return self.slots(rows) * self.pitch + 2 * self.row.isa.vector_bytes

    def cost(self, rows: int) -> int:
        return self.slots(rows) * self.row.cost


class WindowPanel(Panel):
    """A row for each input row and plane. Neighbouring output rows share those that both read."""

    @property
    def _advance(self) -> int:
        axis = self.window.rows
        return self.planes * (min(axis.stride, axis.taps) if axis.dilation == 1 else axis.taps)

    @property
    def row_step(self) -> int:
        return self._advance * self.pitch

    def slots(self, rows: int) -> int:
        return (rows - 1) * self._advance + self.window.rows.taps * self.planes

    def write(self, unit: Unit, rows: int) -> list[str]:
        count, shared = self.slots(rows), self.slots(1) - self._advance
        slot = pointer = counter("slot", count)
        body = []
        if shared and rows > 1:
            # Each output row's pointers start with those that it shares with the row above.
            pointer = linear(slot, ("r", shared))
            later = f"(slot - {shared})" + f" / {self._advance}" * (self._advance > 1)
            body.append(f"const int32_t r = slot < {shared} ? 0 : {later};")
        place = linear(self.origin, (slot, self.pitch))
        return tight_loop(
            "slot", count, [*body, self.row.write(unit, [f"window[{pointer}]"], place)]
        )


class StackedPanel(Panel):
    """For one output row. Each lane holds a column of as many taps as `vec_dot` takes."""

    most_rows = 1
    row_step = 0

    def slots(self, rows: int) -> int:
        return -(-self.window.rows.taps // self.row.isa.depth)

    def write(self, unit: Unit, rows: int) -> list[str]:
        depth = self.row.isa.depth
        whole, rest = divmod(self.window.rows.taps, depth)

        def fill(slot: str | int, taps: int) -> list[str]:
            top, place = (
                slot * step if isinstance(slot, int) else (slot, step)
                for step in (depth, self.pitch)
            )
            sources = [f"window[{linear(top, tap)}]" for tap in range(taps)]
            return [self.row.write(unit, sources, linear(self.origin, place))]

        lines = tight_loop("slot", whole, fill(counter("slot", whole), depth)) if whole else []
        return lines + fill(whole, rest) if rest else lines


class FlatPanel(Panel):
    """For a 1x1 convolution. Pixels follow each other with no gaps, even between rows."""

    def __init__(
        self, isa: InstructionSet, step: core.Step, op: core.Windowed, form: Form, lift: int
    ) -> None:
        super().__init__(isa, step, op, form, lift)
        self.pitch = self.row.nbytes

    @property
    def row_step(self) -> int:
        return self.pitch

    def slots(self, rows: int) -> int:
        return rows

    def _calls(self, rows: int) -> tuple[int, PanelRow]:
        row, stride = self.row, self.step.inputs[0].strides[1]
        if row.pixels == 1 and rows > 1:
            return 1, replace(row, pixels=rows, pixel_stride=stride)
        if stride == row.pixels * row.pixel_stride:
            return 1, replace(row, pixels=rows * row.pixels)
        return rows, row

    def cost(self, rows: int) -> int:
        count, row = self._calls(rows)
        return count * row.cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        count, row = self._calls(rows)
        r = counter("r", count)
        source = linear("input", (r, self.step.inputs[0].strides[1]))
        return tight_loop(
            "r", count, [row.write(unit, [source], linear(self.origin, (r, self.pitch)))]
        )


class NoPanel(Panel):
    """A 1x1 convolution of floats reads its input where it lies."""

    origin = "(const uint8_t *)input"

    def __init__(self, isa: InstructionSet, step: core.Step, op: core.Windowed) -> None:
        super().__init__(isa, step, op, Form.PLAIN, 0)
        self.pixel_step = step.inputs[0].strides[2] * self.value_bytes

    @property
    def row_step(self) -> int:
        return self.step.inputs[0].strides[1] * self.value_bytes

    def slots(self, rows: int) -> int:
        return 0

    def scratch_bytes(self, rows: int) -> int:
        return 0

    def write(self, unit: Unit, rows: int) -> list[str]:
        return []
