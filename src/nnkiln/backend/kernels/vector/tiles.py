"""The loop nest of every windowed kernel: fill the panel, then cover the band with tiles.

A tile keeps some pixels by some vectors of channels in registers. Where the pixels or channels do
not divide evenly, the last tile steps back and repeats some, so one body serves the whole band.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import ClassVar, TypeVar

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import Level, tight_loop
from nnkiln.backend.kernels.syntax import block, c_type, counter, linear, rolled, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.epilogues import Epilogue, splat
from nnkiln.backend.kernels.vector.instruction_set import (
    CALL_INSTRUCTIONS,
    WORD,
    VectorKernel,
    write_call,
)
from nnkiln.backend.kernels.vector.panel import Panel
from nnkiln.backend.lowering import core
from nnkiln.ir import Array

Op = TypeVar("Op", bound=core.Windowed, covariant=True)

_MOST_VECTORS = 8
_MOST_SMALL_CODE_SUMS = 4
_MOST_BAND_BYTES = 2**17
"""A band's panel and outputs should stay in the second cache."""
_MOST_WINDOWED_ROWS = 32
"""Each row's pointers take stack."""


@dataclass(frozen=True)
class Tile:
    """`rows` and `columns` are the band's, with strides in the panel's bytes and in the output."""

    rows: Level
    columns: Level
    tall: int
    wide: int

    @property
    def count(self) -> int:
        return -(-self.rows.count // self.tall) * -(-self.columns.count // self.wide)

    def offsets(self, operand: int) -> list[int]:
        """Of each pixel from the first."""
        down, across = self.rows.strides[operand], self.columns.strides[operand]
        return [y * down + x * across for y, x in product(range(self.tall), range(self.wide))]


class Tiled(VectorKernel[Op]):
    """A subclass sets the attributes below, and gives the statements for one tap."""

    shrinks = True
    channelwise: ClassVar[bool] = True
    """Whether each output channel reads only its own input channel."""
    scratch_type = "uint8_t"

    panel: Panel
    taps: list[Level]
    """The loops over a pixel's window, with strides in the panel's bytes."""
    epilogue: Epilogue
    groups = 1
    weight_bytes = 0
    """For each vector of channels and each tap."""

    def bound_band(self) -> None:
        """Call this once all else is set."""
        output = self.step.output
        each = self.panel.row_step + math.prod(output.shape[2:]) * output.dtype.itemsize
        most = _MOST_WINDOWED_ROWS if self.op.vertical else self.step.rows
        most = max(1, min(_MOST_BAND_BYTES // each, most, self.panel.most_rows, self.step.rows))
        even = (rows for rows in range(most, most // 2, -1) if self.step.rows % rows == 0)
        self.most_rows = next(even, most)
        self.scratch_bytes = self.scratch_for(self.most_rows)
        # A compiler may lift a block's constants out of the loop over tiles, onto the stack.
        self.stack_bytes += self.vectors * len(self.epilogue.constants) * self.isa.vector_bytes

    def scratch_for(self, rows: int) -> int:
        return self.panel.scratch_bytes(rows)

    @abstractmethod
    def write_tap(self, pixels: Sequence[int], sums: Sequence[Sequence[str]]) -> list[str]:
        """Update `sums[pixel][vector]`, from the bytes at `tap + pixels[pixel]` and at `next`."""

    @abstractmethod
    def tap_cost(self, pixels: int, vectors: int) -> int: ...

    def most_sums(self, vectors: int) -> int:
        return self.isa.registers // 2 + 1

    def pack_weights(self) -> Array | None:
        """By group, then as tiles read them."""
        return None

    @property
    def channels(self) -> int:
        """Of a group."""
        return self.step.output.shape[3] // self.groups

    @property
    def lanes(self) -> int:
        """Channels in a vector of sums."""
        return self.isa.vector_bytes // self.step.output.dtype.itemsize // self.epilogue.joined

    @cached_property
    def vectors(self) -> int:
        """In a block of channels. The weights are packed for it, so it suits the tallest band."""
        rows = self.most_rows or 1
        most = min(-(-self.channels // self.lanes), _MOST_VECTORS)
        choices = [count for count in range(most, 0, -1) if self._most_pixels(count)]
        return min(choices, key=lambda count: self._band_cost(self._tile(rows, count), count))

    @cached_property
    def blocks(self) -> Array:
        """The channels of each group and block. Lanes to spare repeat the last."""
        size = self.vectors * self.lanes
        firsts = np.minimum(np.arange(0, self.channels, size), max(self.channels - size, 0))
        within = np.minimum(firsts[:, None] + np.arange(size), self.channels - 1)
        blocks: Array = within + self.channels * np.arange(self.groups)[:, None, None]
        return blocks

    def _most_pixels(self, vectors: int) -> int:
        return (_MOST_SMALL_CODE_SUMS if self.small_code else self.most_sums(vectors)) // vectors

    def _tile(self, rows: int, vectors: int) -> Tile:
        output, panel = self.step.output, self.panel
        down = Level(rows, (panel.row_step, output.strides[1]))
        across = Level(output.shape[2], (panel.pixel_step, output.strides[2]))
        if self.op.vertical is None and down.strides == tuple(
            across.count * stride for stride in across.strides
        ):
            down, across = Level(rows * across.count, across.strides), Level(1, (0, 0))
        most = self._most_pixels(vectors)
        tiles = (
            Tile(down, across, tall, wide)
            for tall in range(1, min(down.count, most) + 1)
            for wide in range(1, min(across.count, most // tall) + 1)
        )
        return min(tiles, key=lambda tile: self._band_cost(tile, vectors))

    def _band_cost(self, tile: Tile, vectors: int) -> int:
        pixels, epilogue = tile.tall * tile.wide, self.epilogue
        sums = -(-pixels * vectors // epilogue.joined) * epilogue.joined
        each = self.tap_count * self.tap_cost(pixels, vectors) + sums * epilogue.instructions
        blocks = -(-self.channels // (vectors * self.lanes))
        return blocks * tile.count * (each + 4 * vectors + 12)

    @cached_property
    def tap_count(self) -> int:
        return math.prod(level.count for level in self.taps)

    def cost(self, rows: int) -> Cost:
        tiles = self._band_cost(self._tile(rows, self.vectors), self.vectors)
        # Each band brings the weights into the first cache again.
        fetches = self.blocks.size // self.lanes * self.tap_count * self.weight_bytes // 32
        work = self.panel.cost(rows) + self.groups * (CALL_INSTRUCTIONS + tiles) + fetches
        return self.earned(Cost(work), rows)

    def write(self, unit: Unit, rows: int) -> list[str]:
        tile, group = self._tile(rows, self.vectors), counter("group", self.groups)
        source = linear(self.panel.origin, (group, self.panel.pixel_bytes // self.groups))
        arguments = {"const uint8_t *panel": source, **self.more_arguments(unit)}
        for stem, values in (("weights", self.pack_weights()), ("constants", self._pack())):
            if values is not None:
                symbol = unit.constant(stem, values, self.isa.vector_bytes)
                declaration = f"const {c_type(values.dtype)} *{stem}"
                arguments[declaration] = linear(symbol, (group, values[0].size))
        output = linear("output", (group, self.channels))
        arguments[f"{c_type(self.step.output.dtype)} *output"] = output
        arguments["int32_t first"] = linear((group, self.channels))
        if tile.rows.count > tile.tall:
            arguments["int32_t height"] = str(tile.rows.count)
        body = self.write_band(unit, tile)
        if not any("first" in line for line in body):
            del arguments["int32_t first"]
        comment = (
            f"{self.op.name.replace('_', ' ').capitalize()}, in tiles of {tile.tall} x {tile.wide}"
            f" pixels by {min(self.vectors * self.lanes, self.channels)} channels."
        )
        call = write_call(unit, f"{self.op.name}_tiles", comment, arguments, body)
        return [*self.panel.write(unit, rows), *tight_loop("group", self.groups, call)]

    def more_arguments(self, unit: Unit) -> Mapping[str, str]:
        return {}

    def write_band(self, unit: Unit, tile: Tile) -> list[str]:
        return self.each_block(self.each_tile(tile, self.write_tile(unit, tile)))

    def each_block(self, body: list[str]) -> list[str]:
        """Run `body` with `block` and its first channel `c`, if there are several."""
        count, size = self.blocks.shape[1:]
        if count == 1:
            return body
        first = f"block * {size}"
        if self.channels % size:
            first = f"block < {count - 1} ? {first} : {self.channels - size}"
        return tight_loop("block", count, [f"const int32_t c = {first};", *body])

    def each_tile(self, tile: Tile, body: list[str]) -> list[str]:
        """Run `body` with the tile's first row `y` and column `x`, if there are several."""
        for name, size, length, extent in (
            ("x", tile.wide, tile.columns.count, str(tile.columns.count)),
            ("y", tile.tall, tile.rows.count, "height"),
        ):
            if length == size:
                continue
            index = name
            if size > 1 and (length % size or name == "y"):
                index, last = f"next_{name}", f"{extent} - {size}"
                body = [f"const int32_t {name} = {index} < {last} ? {index} : {last};", *body]
            head = f"for (int32_t {index} = 0; {index} < {extent}; {index} += {size})"
            body = rolled(block(head, body))
        return body

    def corner(self, tile: Tile, operand: int) -> list[tuple[str, int]]:
        """Where the tile's first pixel lies in the panel, or in the output."""
        axes = (("y", tile.rows, tile.tall), ("x", tile.columns, tile.wide))
        return [(name, axis.strides[operand]) for name, axis, size in axes if axis.count > size]

    def each_tap(self, corner: Sequence[tuple[str, int]], body: list[str]) -> list[str]:
        """Run `body` with `tap` set."""
        levels = [level for level in self.taps if level.count > 1]
        loops = list(zip("ijkl", levels, strict=False))
        place = linear("corner", *((name, level.strides[0]) for name, level in loops))
        body = [f"const uint8_t *const tap = {place};", *body]
        for name, level in reversed(loops):
            body = tight_loop(name, level.count, body)
        return [f"const uint8_t *const corner = {linear('panel', *corner)};", *body]

    def write_tile(self, unit: Unit, tile: Tile) -> list[str]:
        count, pixels = self.blocks.shape[1], tile.offsets(0)
        sums = [[f"sum{p}_{v}" for v in range(self.vectors)] for p in range(len(pixels))]
        channel, number = counter("c", count), counter("block", count)
        lines = []
        if self._columns:
            place = linear("constants", (number, len(self._columns) * self.blocks.shape[2]))
            lines.append(f"const int32_t *const own = {place};")
        tap = self.write_tap(pixels, sums)
        if (weights := self.pack_weights()) is not None:
            place = linear("weights", (number, weights[0, 0].size))
            lines.append(f"const {c_type(weights.dtype)} *next = {place};")
            tap.append(f"next += {self.vectors * self.weight_bytes // weights.itemsize};")
        for pixel, names in enumerate(sums):
            for vector, name in enumerate(names):
                start = self.start(pixel, self._constants(vector)["start"])
                lines.append(f"{self.epilogue.sum_type} {name} = {start};")
        along = (channel, self.panel.value_bytes * self.channelwise)
        lines += self.each_tap([*self.corner(tile, 0), along], tap)
        for vector, (pixel, names) in product(range(self.vectors), enumerate(sums)):
            first = linear("first" if self.groups > 1 else 0, channel, vector * self.lanes)
            lines += self.scale(unit, tile, pixel, names[vector], self._constants(vector), first)
        place = linear("output", *self.corner(tile, 1), channel)
        lines.append(f"{c_type(self.step.output.dtype)} *const results = {place};")
        return lines + self._stores(tile, sums)

    def start(self, pixel: int, bias: str) -> str:
        return bias

    def scale(
        self, unit: Unit, tile: Tile, pixel: int, name: str, constants: dict[str, str], first: str
    ) -> list[str]:
        return self.epilogue.scale(unit, name, constants, first)

    @cached_property
    def _columns(self) -> dict[str, Array]:
        """The bits of the constants that are read from an array, so that layers can share code."""
        own = self.step.output.shape[3] if self.step.macs else None
        return {
            name: values.view(np.int32) if values.dtype.kind == "f" else values.astype(np.int32)
            for name, values in self.epilogue.constants.items()
            if len(values) == own
        }

    def _pack(self) -> Array | None:
        columns = [values[self.blocks] for values in self._columns.values()]
        return np.stack(columns, 2) if columns else None

    def _constants(self, vector: int) -> dict[str, str]:
        found = {name: splat(values[0].item()) for name, values in self.epilogue.constants.items()}
        cast = "(vec_f32)" * (self.epilogue.sum_type == "vec_f32")
        for index, name in enumerate(self._columns):
            place = linear("own", (index * self.vectors + vector) * self.isa.vector_bytes // WORD)
            found[name] = f"{cast}vec_load({place})"
        return found

    def _stores(self, tile: Tile, sums: Sequence[Sequence[str]]) -> list[str]:
        """Join sums into vectors of outputs, and store each run of adjacent ones at once."""
        size, joined, lanes = self.step.output.dtype.itemsize, self.epilogue.joined, self.lanes
        cells = [
            (name, offset + vector * lanes, min(lanes, self.channels - vector * lanes))
            for names, offset in zip(sums, tile.offsets(1), strict=True)
            for vector, name in enumerate(names)
        ]
        lines = []
        for start in range(0, len(cells), joined):
            some, runs = cells[start : start + joined], list[list[int]]()
            for index, (_, place, count) in enumerate(some):
                if runs and index * lanes - runs[-1][1] == place - runs[-1][0] == runs[-1][2]:
                    runs[-1][2] += count
                else:
                    runs.append([place, index * lanes, count])
            name = f"outputs{start // joined}"
            lines += wrapped(f"const vec {name} = {self.epilogue.outputs([c[0] for c in some])};")
            lines += [
                self.store(linear("results", place), name, first * size, count * size)
                for place, first, count in runs
            ]
        return lines
