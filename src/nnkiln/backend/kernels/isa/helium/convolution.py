"""Convolutions and dense layers."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium import float_tile
from nnkiln.backend.kernels.isa.helium.im2col import im2col_routine
from nnkiln.backend.kernels.isa.helium.tile import Products, Section, split_channels, tile_routine
from nnkiln.backend.kernels.nests.convolution import Op, Pixels
from nnkiln.backend.kernels.nests.im2col import Im2col, RunProduct
from nnkiln.backend.kernels.nests.product import Call
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_NARROW = 5
"""In rows of up to this many pixels, tiles may span rows. Each tile then has its own im2col."""
_WIDEST = 4
_MAIN_UNROLL, _TAIL_UNROLL = 12, 3
"""The main tile then takes at most about 2 KB."""


class Sectioned(RunProduct[Op]):
    """A tile is a routine for each section of the output channels."""

    def __init__(self, step: core.Step, target: Target, small_code: bool, tallest: int) -> None:
        super().__init__(step, target, small_code, tallest, _NARROW)
        vectors, self.widest = self.prepare()
        self.sections = split_channels(len(self.matrix) // self.op.groups, vectors)
        self._tiles: dict[int, list[Call]] = {}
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
        if len(pixels) not in self._tiles:
            self._tiles[len(pixels)] = [
                Call(self.routine(section, len(pixels)), stream, output=section.first)
                for section, stream in zip(self.sections, self._streams, strict=True)
            ]
        return self._tiles[len(pixels)]


class Convolution(Sectioned[core.Convolution]):
    name = "helium conv"
    operator = core.Convolution

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code, _WIDEST)

    def prepare(self) -> tuple[int, int]:
        self._products = Products.of(self.op)
        # With few pixels, the totals go to more channels. A pixel's results must fit one vector.
        pairs = self._products.totals // 2
        vectors = min(max(pairs // self.most_pixels, 1), 4 // self.op.dtype.itemsize)
        return vectors, pairs // vectors

    def routine(self, section: Section, pixels: int) -> Routine:
        main = section is self.sections[0] and pixels >= max(self.tile_sizes(self.most_pixels))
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

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code, float_tile.FLOAT_PIXELS)

    def prepare(self) -> tuple[int, int]:
        if self.op.weight_bits < 8:
            raise Declined("its weights have 4 bits")
        return float_tile.FLOAT_VECTORS, float_tile.FLOAT_PIXELS

    def routine(self, section: Section, pixels: int) -> Routine:
        return float_tile.float_tile_routine(self.op, section, pixels, self.pitches)

    def pack(self, section: Section) -> Array:
        return float_tile.pack_section(self.op, self.matrix, section)
