"""Convolutions and dense layers: pack some pixels, then multiply them by all the weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.arm_dsp.columns import Columns
from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.kernels.isa.arm_dsp.panel import panel_routine
from nnkiln.backend.kernels.isa.arm_dsp.products import Shape
from nnkiln.backend.kernels.isa.arm_dsp.tile import (
    Sweep,
    Tile,
    most_stack,
    table_argument,
    tile_routine,
)
from nnkiln.backend.kernels.isa.arm_dsp.tuning import Tuning, tuning_for
from nnkiln.backend.kernels.isa.arm_dsp.variants import Variant, convolution_variants
from nnkiln.backend.kernels.isa.arm_dsp.weights import Weights, choose_weights
from nnkiln.backend.kernels.nests.convolution import Pixels, extent
from nnkiln.backend.kernels.nests.loops import even_share, tile_sizes
from nnkiln.backend.kernels.nests.product import Call, MatrixProduct
from nnkiln.backend.kernels.nests.unpacking import STACK_BYTES, Layout
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target


class Convolution(MatrixProduct[core.Convolution]):
    name = "arm-dsp conv"
    operator = core.Convolution
    applies_table = True
    rectangular = True

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Convolution]]:
        assert isinstance(step.op, core.Convolution)
        weights = cache(partial(choose_weights, step.op))
        seen = set[object]()

        def make(variant: Variant) -> Convolution:
            kernel = cls(step, target, variant, weights(variant.compact, variant.nibbles))
            sized = replace(variant, pixels=kernel._shape.pixels, tiles=0)
            if (key := (sized, kernel.scratch_bytes)) in seen:
                raise Declined("another variant is the same")
            seen.add(key)
            return kernel

        return (partial(make, variant) for variant in convolution_variants(step, step.op, target))

    def __init__(self, step: core.Step, target: Target, variant: Variant, weights: Weights) -> None:
        super().__init__(step, target, variant.shared == 1, variant.pixels, 0)
        self._variant, self._weights, self.unpacking = variant, weights, variant.unpacking
        self._element = element_of(self.op.dtype)
        self._tuning = Tuning() if self.small_code else tuning_for(target)
        sizes = self.width, self.input_stride, weights.format.slots, variant.compact
        self._columns = Columns(self.windows, self.op.window.columns, *sizes)
        self._shape = self._choose_shape(variant)
        self._upright = not self.flat and self.width < (2 if variant.shared else 3)
        """Whether rows are so short that a tile takes a pixel from each of several."""
        self._size_panel(variant.tiles)
        self._in_place = bool(self._shape.widens)
        if self._in_place:
            self.name = "arm-dsp dense"
        self.scratch_bytes = self.scratch_for(step.rows)
        self.stack_bytes = max(
            most_stack(len(weights.header)), STACK_BYTES if self.unpacking else 0
        )

    def _choose_shape(self, variant: Variant) -> Shape:
        weights = self._weights
        base = self._tuning.shape(weights.format, long=weights.long, round_periods=variant.shared)
        if variant.pixels == 1 and self.flat and self._element.nbytes == 1 and self.depth % 4 == 0:
            base = replace(base, widens=f"{self._element.sign}xtb16")
        shapes = (
            replace(base, pixels=pixels, pairs=pairs)
            for pixels in range(variant.pixels, 0, -1)
            for pairs in range(variant.pairs, 0, -1)
        )
        return next(shape for shape in shapes if shape.fits)

    def _size_panel(self, tiles: int) -> None:
        """A panel is part of a row, or some whole rows. The rows of a 1x1 layer are one."""
        each, rows, width = self._shape.pixels, self.step.rows, self.width
        self.tallest_is_best = not self._variant.keeps_layer
        if self.flat:
            tiles = min(tiles, self._columns.most // each)
            # Bands of so many rows end with a whole tile. One that fills a panel is tall enough.
            even = each // math.gcd(each, width)
            band = even * even_share(-(-rows // even), max(each * tiles // (even * width), 1))
            band = self.most_rows or (rows if rows * width <= each * tiles else band)
            self.widest = each * even_share(-(-band * width // each), tiles)
            if self.tallest_is_best:
                self.most_rows = band
        elif self._upright:
            most = min(tiles // width, self._columns.most // (each * self._columns.span(width)))
            self.widest, self.most_rows = width, each * even_share(-(-rows // each), max(most, 1))
        else:
            room = (self._columns.most - self._columns.span(1)) // self._columns.stride + 1
            across = -(-width // each)
            self.widest = each * even_share(across, max(min(tiles, room // each), 1))
            whole = min(tiles // across, self._columns.most // self._columns.span(width))
            self.most_rows = even_share(rows, max(whole, 1))

    def tile_sizes(self, pixels: int) -> list[int]:
        sizes = tile_sizes(pixels, self.widest)
        if len(sizes) > 1 and sizes[-2] < self.widest > self._shape.pixels:
            # One pixel too many: only the last tile is split.
            each = self._shape.pixels
            sizes[-2:] = self.widest - each, each + 1
        return sizes

    def scratch_for(self, rows: int) -> int:
        if self._in_place:
            columns = 0
        elif self.flat:
            columns = min(rows * self.width, self.widest)
        else:
            columns = min(rows, self.most_rows or 1) * self._columns.span(
                min(self.width, self.widest)
            )
        return 4 * (self.unpacked_words + self._columns.lines * columns)

    def overlap_offset(self, rows: int) -> int | None:
        return None if self._in_place else super().overlap_offset(rows)

    def im2col(self, pixels: Pixels) -> Routine | None:
        return None if self._in_place else panel_routine(self._columns.panel(pixels))

    def calls(self, pixels: Pixels) -> list[Call]:
        rows, count = extent(pixels)
        columns, nbytes = self._columns.span(count), self.step.output.dtype.itemsize
        shape = self._columns.addressed(self._shape, 2 if self._in_place else 4 * rows * columns)
        along = Sweep(count, 4 * self._columns.stride, self.output_stride * nbytes)
        outer = Sweep(rows, 4 * columns, self.step.output.strides[1] * nbytes)
        if self._upright:
            along, outer = outer, along
        longest = self.most_pixels // self.width if self._upright else self.widest

        calls, first = list[Call](), 0
        for size, run in groupby(tile_sizes(along.count, shape.pixels)):
            tiles = Sweep(len(list(run)), size * along.panel_step, size * along.output_step)
            # What runs seldom is not worth unrolling.
            hot = 4 * tiles.count * size >= min(longest, self.most_pixels)
            sized = replace(shape, pixels=size, pixel_step=along.panel_step)
            for call in self._channel_calls(sized, along.output_step, (outer, tiles), hot):
                output = call.output + first * along.output_step // nbytes
                calls.append(replace(call, panel=first * along.panel_step // 4, output=output))
            first += tiles.count * size
        return calls

    def _channel_calls(
        self, shape: Shape, pixel_stride: int, sweeps: tuple[Sweep, ...], hot: bool
    ) -> Iterator[Call]:
        """Whole blocks of channels, then the rest a pair at a time."""
        weights, count = self._weights, len(self.matrix) // self.op.groups
        whole = count - count % (2 * shape.pairs) if shape.pairs > 1 else count
        for pairs, first, stop in ((shape.pairs, 0, whole), (1, whole, count)):
            tile = Tile(
                replace(shape, pairs=pairs),
                stop - first,
                element_of(self.step.output.dtype),
                pixel_stride,
                (weights.lanes[0].code, weights.lanes[1].code),
                weights.uniform,
                sweeps,
                tabled=self.step.table is not None,
                shared=bool(self._variant.shared),
                unpacked=bool(self.unpacking),
                cached=self._tuning.cached_bytes,
            )
            unrolls = hot and pairs == shape.pairs and not self._variant.compact
            unrolled = self._tuning.unrolled(tile.shape, tile.epilogue_instructions, unrolls)
            if first < stop:
                yield from self._block_calls(replace(tile, shape=unrolled), first)

    def _block_calls(self, tile: Tile, first: int) -> Iterator[Call]:
        """Unpacked weights come a block at a time. An odd last channel has a block of its own."""
        together, stop = tile.shape.pairs, first + tile.channels
        runs = [(1, tile.blocks)]
        if self.unpacking and tile.blocks * tile.record_bytes > self.unpacking.block_bytes:
            odd = tile.channels % 2
            runs = self.unpacking.blocks(tile.blocks - odd, tile.record_bytes) + [(1, 1)] * odd
        for blocks, records in runs:
            channels = min(2 * together * records, stop - first)
            routine, sizes = tile_routine(replace(tile, channels=channels))
            pairs = range(first // 2, first // 2 + blocks * records * together)
            streams = self._weights.streams(
                self.matrix, self._columns.order, pairs, together, sizes
            )
            start = tile.bias_bytes // 4
            layout = Layout(
                len(sizes) + len(self._weights.header),
                tile.record_bytes // 4,
                range(start, start + tile.shape.weight_bytes // 4),
                mixed=tile.shape.format.mixes,
            )
            yield Call(routine, streams, 0, first, tile.rereads, layout, blocks, channels)
            first += blocks * channels

    def further_arguments(self, unit: Unit) -> list[str]:
        return table_argument(unit, self.step.table)
