"""Convolutions and dense layers. A 1x1 one reads its input in place; others gather it first."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from itertools import accumulate, pairwise

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.isa.helium import float_tile
from nnkiln.backend.kernels.isa.helium.im2col import Panel, gather_routine
from nnkiln.backend.kernels.isa.helium.tile import Products, Section, split_channels, tile_routine
from nnkiln.backend.kernels.nests.convolution import Op, Pixels, Site, TiledConvolution
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_NARROW = 5
"""In rows of up to this many pixels, tiles may span rows. Each tile then has its own gather."""
_WIDEST = 4
_MAIN_UNROLL, _TAIL_UNROLL = 12, 3
"""The main tile then takes at most about 2 KB."""


class Sectioned(TiledConvolution[Op]):
    """A tile is a routine for each section of the output channels."""

    def __init__(self, step: core.Step, target: Target, small_code: bool, tallest: int) -> None:
        super().__init__(step, target, small_code, tallest, _NARROW)
        dtype = step.output.dtype
        self.scratch_type = "float" if dtype.kind == "f" else f"{dtype.name}_t"
        self._panel = Panel(
            self.pointers, self.taps, self.tap_stride, self.depth, self.op.padding, dtype
        )
        pitch = self.input_stride * dtype.itemsize if self.flat else self._panel.pitch
        self.pitches = pitch, self.output_stride * dtype.itemsize
        vectors, self.widest = self.prepare()
        self.sections = split_channels(len(self.matrix) // self.op.groups, vectors)
        self._gathers: dict[Pixels, Routine] = {}
        self._tiles: dict[int, list[Routine]] = {}
        pixels = min(self.most_pixels, self.widest)
        self.scratch_bytes = self._panel.pitch * pixels
        self.stack_bytes = max(tile.stack_bytes for tile in self._tile(pixels))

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

    def _gather(self, pixels: Pixels) -> Routine:
        if pixels not in self._gathers:
            self._gathers[pixels] = gather_routine(self._panel, pixels, self.small_code)
        return self._gathers[pixels]

    def _tile(self, pixels: int) -> list[Routine]:
        if pixels not in self._tiles:
            self._tiles[pixels] = [self.routine(section, pixels) for section in self.sections]
        return self._tiles[pixels]

    def tile_cost(self, pixels: Pixels) -> Cost:
        gather = Cost() if self.flat else self._gather(pixels).cost
        return gather + total(tile.cost for tile in self._tile(len(pixels)))

    def overlap_offset(self, rows: int) -> int | None:
        """A tile reads its pixels again for each round, so its results must end before them."""
        if not self.flat:
            return None
        pairs = pairwise(accumulate(self.tile_sizes(rows * self.step.output.shape[2]), initial=0))
        size = self.step.output.dtype.itemsize
        depth, channels = self.step.inputs[0].shape[3], self.step.output.shape[3]
        return size * max(end * channels - start * depth for start, end in pairs)

    def write_tile(self, unit: Unit, pixels: Pixels, site: Site) -> list[str]:
        lines, source = [], site.source
        if not self.flat:
            lines, source = [f"{self._gather(pixels).add_to(unit)}({source}, scratch);"], "scratch"
        tiles = self._tile(len(pixels))
        for section, stream, tile in zip(self.sections, self._streams, tiles, strict=True):
            weights = linear(unit.constant("weights", stream), (site.group, stream.shape[1]))
            output = linear(site.output, section.first)
            lines.append(f"{tile.add_to(unit)}({source}, {weights}, {output});")
        return lines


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
