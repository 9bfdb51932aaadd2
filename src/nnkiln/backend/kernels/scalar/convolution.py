"""Convolutions and dense layers: gather a few pixels, then multiply them by all the weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.nests.convolution import Pixel, Pixels, Site, TiledConvolution
from nnkiln.backend.kernels.scalar import lanes
from nnkiln.backend.kernels.scalar.im2col import Gather, Layout
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.tile import Tile, TileShape
from nnkiln.backend.kernels.scalar.weights import Coding
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_NARROW_ROW = 5
"""In rows of up to this many pixels, tiles may span rows. Each tile then has its own gather."""

_PRODUCTS, _SMALL_CODE_PRODUCTS = 32, 8
_GATHERED, _SMALL_CODE_GATHERED = 4, 1


@dataclass(frozen=True, eq=False)
class _Part:
    """The channels of each group that one call of a tile computes."""

    first: int
    blocks: int
    channels: int
    """In each block."""
    streams: Array


class Convolution(TiledConvolution[core.Convolution]):
    name = "conv"
    operator = core.Convolution
    isa: ClassVar[InstructionSet]
    narrow: ClassVar[bool] = False
    """Whether it takes one pixel at a time, without widening it."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        # Sums of 16-bit values fill a word each.
        widest = lanes.PIXELS if step.output.dtype.itemsize == 1 else 2
        self.widest = 1 if self.narrow else widest
        super().__init__(step, target, small_code, self.widest, _NARROW_ROW)
        self.check()
        op, isa, taps = self.op, self.isa, self.matrix.shape[1]
        self._coding = Coding(isa, op, small_code, nibbles=op.weight_bits == 4)
        self._layout = Layout(
            self.pointers, self.taps, self.tap_stride, self.depth, op.padding, op.dtype
        )
        stretch = taps
        if self.widest == lanes.PIXELS:
            centred = self.matrix.astype(np.int16) - op.weight_zero_point
            stretch = lanes.longest_stretch(centred, op.dtype)
        products = (
            _SMALL_CODE_PRODUCTS if small_code else isa.dense_products if self.narrow else _PRODUCTS
        )
        self._shape = TileShape(op.dtype, self.narrow, taps, stretch, self.output_stride, products)
        most = isa.dense_channels if self.narrow else isa.tile_channels
        self._parts = self._pack(1 if small_code else most)
        self._in_place = self.narrow and self.flat
        self._gathers: dict[Pixels, Routine] = {}
        self._tiles: dict[int, list[Routine]] = {}
        self.scratch_bytes = self._panel_bytes(self.most_pixels)
        # No other gather or tile keeps as much as the widest.
        widest = min(self.widest, self.most_pixels)
        pixels = tuple(Pixel(0, 0, range(self.taps)) for _ in range(widest))
        self.stack_bytes = max(r.stack_bytes for r in (self._gather(pixels), *self._tile(widest)))

    def check(self) -> None:
        """Decline, before any work is done."""

    def _pack(self, most: int) -> list[_Part]:
        """Blocks that divide the channels evenly need only one routine."""
        count, header = len(self.matrix) // self.op.groups, self._coding.header()
        sizes = range(min(most, count), (most - 1) // 2, -1)
        size = next((size for size in sizes if count % size == 0), min(most, count))
        whole, rest = np.split(np.arange(count), [count - count % size])
        parts = []
        for within in (whole.reshape(-1, size), *[rest[None]] * (rest.size > 0)):
            streams = [
                np.append(header, self._coding.blocks(self.matrix, start + within))
                for start in range(0, len(self.matrix), count)
            ]
            parts.append(_Part(int(within[0, 0]), len(within), within.shape[1], np.array(streams)))
        return parts

    def _panel_bytes(self, pixels: int) -> int:
        if self._in_place:
            return 0
        nbytes = self._shape.panel_bytes(min(pixels, self.widest), self._coding.excess != 0)
        return nbytes + -nbytes % 4

    def scratch_for(self, rows: int) -> int:
        return self._panel_bytes(rows * self.step.output.shape[2])

    def overlap_offset(self, rows: int) -> int | None:
        return None if self._in_place else super().overlap_offset(rows)

    def _gather(self, pixels: Pixels) -> Routine:
        if pixels not in self._gathers:
            unroll = _SMALL_CODE_GATHERED if self.small_code else _GATHERED
            gather = Gather(self.isa.machine, self._layout, pixels, self.narrow, unroll)
            self._gathers[pixels] = gather.routine()
        return self._gathers[pixels]

    def _tile(self, pixels: int) -> list[Routine]:
        if pixels not in self._tiles:
            self._tiles[pixels] = [
                Tile(
                    self.isa.machine, self._coding, self._shape, pixels, part.blocks, part.channels
                ).routine()
                for part in self._parts
            ]
        return self._tiles[pixels]

    def tile_cost(self, pixels: Pixels) -> Cost:
        gathering = Cost() if self._in_place else self._gather(pixels).cost
        return gathering + total(tile.cost for tile in self._tile(len(pixels)))

    def write_tile(self, unit: Unit, pixels: Pixels, site: Site) -> list[str]:
        panel, lines = site.source, []
        if not self._in_place:
            panel = "scratch"
            lines.append(f"{self._gather(pixels).add_to(unit)}({site.source}, scratch);")
        for part, tile in zip(self._parts, self._tile(len(pixels)), strict=True):
            stream = unit.constant("weights", part.streams), (site.group, part.streams.shape[1])
            output = linear(site.output, part.first)
            lines.append(f"{tile.add_to(unit)}({panel}, {linear(*stream)}, {output});")
        return lines


class Dense(Convolution):
    """With one pixel, many channels share each input."""

    name = "dense"
    narrow = True

    def check(self) -> None:
        if self.step.rows * self.step.output.shape[2] > 1:
            raise Declined("it has more than one pixel")


class LowScratchConvolution(Convolution):
    """Its panel is one window, as it is stored. A 1x1 convolution needs none."""

    name = "low-scratch conv"
    narrow = True

    def check(self) -> None:
        if self.step.rows * self.step.output.shape[2] == 1:
            raise Declined("it has one pixel")
