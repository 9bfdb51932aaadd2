"""Convolutions and dense layers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import ClassVar

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium import float_tile
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES
from nnkiln.backend.kernels.isa.helium.im2col import im2col_routine
from nnkiln.backend.kernels.isa.helium.tile import Products, Section, split_channels, tile_routine
from nnkiln.backend.kernels.nests.convolution import Op, Pixels
from nnkiln.backend.kernels.nests.im2col import Im2col, RunProduct
from nnkiln.backend.kernels.nests.loops import tile_sizes
from nnkiln.backend.kernels.nests.product import Call
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_NARROW = 5
"""In rows of up to this many pixels, tiles may span rows. Each tile then has its own im2col."""
_WIDEST = 4
_PANEL_TILES = 4
_MAIN_UNROLL, _TAIL_UNROLL = 12, 3
"""The main tile then takes at most about 2 KB."""


class Sectioned(RunProduct[Op]):
    """A tile is a routine for each section of the output channels."""

    tallest: ClassVar[int]

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Sectioned[Op]]]:
        for small_code, tiles in ((False, 1), (False, _PANEL_TILES), (True, 1)):
            yield partial(cls, step, target, small_code, tiles)

    def __init__(self, step: core.Step, target: Target, small_code: bool, tiles: int) -> None:
        """The panel holds the pixels of so many `tiles`."""
        super().__init__(step, target, small_code, self.tallest, _NARROW)
        columns, pixel_bytes = self.op.window.columns, self.depth * self.windows.dtype.itemsize
        overlap = columns.dilation == 1 and columns.stride < columns.taps and self.most_rows == 1
        shares = overlap and pixel_bytes >= VECTOR_BYTES and pixel_bytes % 4 == 0
        if tiles > 1 and not (shares and self.width > self.tallest):
            raise Declined("its windows share no columns")
        if shares:
            self.share_columns()
        vectors, self.tile_pixels = self.prepare()
        self.widest = tiles * self.tile_pixels
        self.sections = split_channels(len(self.matrix) // self.op.groups, vectors)
        self._routine = cache(self.routine)
        self.reserve()

    @abstractmethod
    def prepare(self) -> tuple[int, int]:
        """Give the vectors of channels in a round and the most pixels in a tile, or decline."""

    @abstractmethod
    def routine(self, section: Section, pixels: int) -> Routine: ...

    @abstractmethod
    def pack(self, section: Section) -> Array: ...

    @cached_property
    def _streams(self) -> list[Array]:
        return [self.pack(section) for section in self.sections]

    def pack_input(self, plan: Im2col) -> Routine:
        return im2col_routine(plan, self.small_code)

    def calls(self, pixels: Pixels) -> list[Call]:
        sizes, size = tile_sizes(len(pixels), self.tile_pixels), self.windows.dtype.itemsize
        panel, output = (pitch // size for pitch in self.pitches)
        return [
            Call(self._routine(section, count), stream, x * panel, x * output + section.first)
            for x, count in zip(accumulate(sizes, initial=0), sizes, strict=False)
            for section, stream in zip(self.sections, self._streams, strict=True)
        ]


class Convolution(Sectioned[core.Convolution]):
    name = "helium conv"
    operator = core.Convolution
    tallest = _WIDEST

    def prepare(self) -> tuple[int, int]:
        self._products = Products.of(self.op)
        # With few pixels, the totals go to more channels. A pixel's results must fit one vector.
        pairs = self._products.totals // 2
        vectors = min(max(pairs // self.most_pixels, 1), 4 // self.op.dtype.itemsize)
        return vectors, pairs // vectors

    def routine(self, section: Section, pixels: int) -> Routine:
        widest = max(tile_sizes(self.most_pixels, self.tile_pixels))
        main = section is self.sections[0] and pixels >= widest
        unroll = _MAIN_UNROLL if main else _TAIL_UNROLL
        if self.most_pixels == 1:
            unroll = min(unroll, 3)
        unroll = 1 if self.small_code else unroll
        return tile_routine(self._products, section, pixels, self.pitches, unroll)

    def pack(self, section: Section) -> Array:
        return self._products.pack(self.matrix, section)


class FloatConvolution(Sectioned[core.FloatConvolution]):
    name = "helium float conv"
    operator = core.FloatConvolution
    tallest = float_tile.FLOAT_PIXELS

    def prepare(self) -> tuple[int, int]:
        if self.op.weight_bits < 8:
            raise Declined("its weights have 4 bits")
        return float_tile.FLOAT_VECTORS, float_tile.FLOAT_PIXELS

    def routine(self, section: Section, pixels: int) -> Routine:
        return float_tile.float_tile_routine(self.op, section, pixels, self.pitches)

    def pack(self, section: Section) -> Array:
        return float_tile.pack_section(self.op, self.matrix, section)
