"""Convolutions and dense layers: pack some pixels, then multiply them by all the weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.kernels.isa.arm_dsp.panel import Panel, panel_routine
from nnkiln.backend.kernels.isa.arm_dsp.products import Shape
from nnkiln.backend.kernels.isa.arm_dsp.tile import (
    Sweep,
    Tile,
    most_stack,
    table_argument,
    tile_routine,
)
from nnkiln.backend.kernels.isa.arm_dsp.tuning import Tuning, tuning_for
from nnkiln.backend.kernels.isa.arm_dsp.weights import Weights, choose_weights
from nnkiln.backend.kernels.nests.convolution import Pixels, extent
from nnkiln.backend.kernels.nests.loops import even_share, tile_sizes
from nnkiln.backend.kernels.nests.product import Call, MatrixProduct
from nnkiln.backend.kernels.nests.staging import STACK_BYTES, Layout, Staging, narrow_range
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_MOST_COLUMNS = 63
"""A load can then move its pointer on by a whole line."""
DENSE_PAIRS = 3
_SMALL_BLOCK, _LARGE_BLOCK = 1024, 5120
"""Bytes of weights in scratch."""


@dataclass(frozen=True)
class Variant:
    pixels: int
    """In a tile, if the weights' format leaves registers for so many."""
    tiles: int = 1
    """The most in a panel."""
    pairs: int = 1
    """Of channels, in a tile of one pixel."""
    compact: bool = False
    """Whether it unrolls little, and keeps 8 bytes a channel."""
    shared: int | None = None
    """If layers of all sizes share its routine, the periods in a round of the inner loop."""
    nibbles: bool = False
    """Whether the tile itself unpacks 4-bit weights."""
    staging: Staging | None = None


def _variants(step: core.Step, op: core.Convolution, target: Target) -> Iterator[Variant]:
    narrow, lone = narrow_range(op), step.rows * step.output.shape[2] == 1
    if lone:
        quick, small = [Variant(1, pairs=DENSE_PAIRS)], [Variant(1, compact=True, shared=1)]
        small.append(Variant(1, pairs=DENSE_PAIRS, compact=True, shared=4))
    else:
        # Three pixels can keep their inputs from tap to tap. Otherwise they only suit some widths.
        width = step.output.shape[2] * (step.rows if op.vertical is None else 1)
        thirds = width % 3 == 0 < width % 4 and width < 36
        widths = (4, 3) if op.window.columns.taps > 1 else (3,) if thirds else (4,)
        quick = [Variant(pixels, tiles) for pixels in widths for tiles in (1, 5, _MOST_COLUMNS)]
        small = [Variant(3, compact=True, shared=1), Variant(4, compact=True, shared=3)]
        small.append(Variant(4, 5, compact=True))

    if op.weight_bits == 8 or op.weight_zero_point:
        yield from quick + small
    if narrow and narrow.start >= -8 and narrow.stop <= 8 and not op.weight_zero_point:
        yield from (replace(each, nibbles=True) for each in (*quick[:2], small[0]))
    if narrow:
        # Either many pixels share each small block, or the whole layer stays for the band.
        blocks, whole = Staging(narrow, _SMALL_BLOCK), Staging(narrow, _LARGE_BLOCK)
        yield from (replace(each, staging=blocks) for each in (*quick[1:3], *small))
        if lone:
            yield replace(quick[0], staging=blocks)
        else:
            yield Variant(4, _MOST_COLUMNS, compact=True, staging=blocks)
            yield from (replace(each, staging=whole) for each in (quick[0], *small[:2]))
    elif not lone and 0 < tuning_for(target).cached_bytes < 2 * op.weights[0].size + 24:
        yield from (replace(each, staging=Staging(None, _SMALL_BLOCK)) for each in quick[2::3])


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

        return (partial(make, variant) for variant in _variants(step, step.op, target))

    def __init__(self, step: core.Step, target: Target, variant: Variant, weights: Weights) -> None:
        super().__init__(step, target, variant.shared == 1, variant.pixels, 0)
        self._variant, self._weights, self.staging = variant, weights, variant.staging
        self._element = element_of(self.op.dtype)
        self._tuning = Tuning() if self.small_code else tuning_for(target)
        self._find_columns(variant)
        self._shape = self._choose_shape(variant)
        self._size_panel(variant.tiles)
        self._in_place = bool(self._shape.widens)
        if self._in_place:
            self.name = "arm-dsp dense"
        self.scratch_bytes = self.scratch_for(step.rows)
        self.stack_bytes = max(most_stack(len(weights.header)), STACK_BYTES if self.staging else 0)

    def _find_columns(self, variant: Variant) -> None:
        """Where windows share no input and meet no padding, all their taps make one column."""
        axis, nbytes = self.op.window.columns, self._element.nbytes
        self._stride, self._dilation = axis.stride, axis.dilation
        self._taps: int = self.taps
        depth, step = self.depth, self.input_stride
        apart = self.width == 1 or axis.stride >= self.taps
        if apart and not axis.padded and (self.taps == 1 or self.tap_stride == depth):
            depth, step = depth * self.taps, step * axis.stride
            self._stride = self._taps = 1
        self._column = Panel(self._element, self.pointers, depth, step * nbytes, self.op.padding)
        self._column = replace(self._column, small_code=variant.compact)
        # Taps that read the same columns, a pixel apart, go together.
        self._tap_order = sorted(range(self._taps), key=lambda t: t * axis.dilation % self._stride)

    def _choose_shape(self, variant: Variant) -> Shape:
        form, lines = self._weights.format, len(self._column.order()) // 2
        lines += lines * self._taps % form.slots
        taps = tuple(4 * tap * self._dilation for tap in self._tap_order)
        base = self._tuning.shape(form, long=self._weights.long, lines=lines, taps=taps)
        base = replace(base, round_periods=variant.shared)
        if variant.pixels == 1 and self.flat and self._element.nbytes == 1 and self.depth % 4 == 0:
            base = replace(base, widens=f"{self._element.sign}xtb16", line_step=2)
        shapes = (
            replace(base, pixels=pixels, pairs=pairs)
            for pixels in range(variant.pixels, 0, -1)
            for pairs in range(variant.pairs, 0, -1)
        )
        return next(shape for shape in shapes if shape.fits)

    def _columns(self, pixels: int) -> int:
        return (pixels - 1) * self._stride + (self._taps - 1) * self._dilation + 1

    def _size_panel(self, tiles: int) -> None:
        """A panel is part of a row, or some whole rows. The rows of a 1x1 layer are one."""
        each, rows, width = self._shape.pixels, self.step.rows, self.width
        self.tallest_is_best = not (self.staging and self.staging.block_bytes == _LARGE_BLOCK)
        if self.flat:
            tiles = min(tiles, _MOST_COLUMNS // each)
            # Bands of so many rows end with a whole tile. One that fills a panel is tall enough.
            even = each // math.gcd(each, width)
            band = even * even_share(-(-rows // even), max(each * tiles // (even * width), 1))
            band = self.most_rows or (rows if rows * width <= each * tiles else band)
            self.widest = each * even_share(-(-band * width // each), tiles)
            if self.tallest_is_best:
                self.most_rows = band
        elif width == 1:
            tiles = max(min(tiles, _MOST_COLUMNS // (each * self._columns(1))), 1)
            self.widest = self.most_rows = each * even_share(-(-rows // each), tiles)
        else:
            room = (_MOST_COLUMNS - self._columns(1)) // self._stride + 1
            across = -(-width // each)
            self.widest = each * even_share(across, max(min(tiles, room // each), 1))
            whole = min(tiles // across, _MOST_COLUMNS // self._columns(width))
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
            columns = min(rows, self.most_rows or 1) * self._columns(min(self.width, self.widest))
        return 4 * (self.staged_words + self._shape.lines * columns)

    def overlap_offset(self, rows: int) -> int | None:
        return None if self._in_place else super().overlap_offset(rows)

    def im2col(self, pixels: Pixels) -> Routine | None:
        if self._in_place:
            return None
        rows, count = extent(pixels)
        read = [
            x * self._stride + tap * self._dilation
            for x, pixel in enumerate(pixels[:count])
            for tap in (pixel.inside if self._taps == self.taps else (0,))
        ]
        columns = self._columns(count)
        inside = range(min(read), max(read) + 1) if read else range(0)
        panel = replace(self._column, columns=columns, inside=inside, strips=rows)
        return panel_routine(replace(panel, line_step=4 * rows * columns))

    def calls(self, pixels: Pixels) -> list[Call]:
        rows, count = extent(pixels)
        columns, nbytes = self._columns(count), self.step.output.dtype.itemsize
        shape = replace(self._shape, pixel_step=4 * self._stride)
        if not self._in_place:
            shape = replace(shape, line_step=4 * rows * columns)
        sweeps: tuple[Sweep, ...] = (
            Sweep(rows, 4 * columns, self.step.output.strides[1] * nbytes),
        )
        if self.width == 1 and not self.flat:
            shape, sweeps, count = replace(shape, pixel_step=4 * columns), (), rows

        calls, first, stride = list[Call](), 0, self.output_stride * nbytes
        for size, run in groupby(tile_sizes(count, shape.pixels)):
            tiles = len(list(run))
            along = Sweep(tiles, size * shape.pixel_step, size * stride)
            # What runs seldom is not worth unrolling.
            hot = 4 * tiles * size >= min(self.widest, self.most_pixels, self._row_pixels)
            for call in self._channel_calls(replace(shape, pixels=size), (*sweeps, along), hot):
                output = call.output + first * self.output_stride
                calls.append(replace(call, panel=first * shape.pixel_step // 4, output=output))
            first += tiles * size
        return calls

    @property
    def _row_pixels(self) -> int:
        return self.most_pixels if self.flat or self.width == 1 else self.width

    def _channel_calls(self, shape: Shape, sweeps: tuple[Sweep, ...], hot: bool) -> Iterator[Call]:
        """Whole blocks of channels, then the rest a pair at a time."""
        weights, count = self._weights, len(self.matrix) // self.op.groups
        whole = count - count % (2 * shape.pairs) if shape.pairs > 1 else count
        for pairs, first, stop in ((shape.pairs, 0, whole), (1, whole, count)):
            tile = Tile(
                replace(shape, pairs=pairs),
                stop - first,
                element_of(self.step.output.dtype),
                self.output_stride * self.step.output.dtype.itemsize,
                (weights.lanes[0].code, weights.lanes[1].code),
                weights.uniform,
                sweeps,
                tabled=self.step.table is not None,
                shared=bool(self._variant.shared),
                staged=bool(self.staging),
                cached=self._tuning.cached_bytes,
            )
            unrolls = hot and pairs == shape.pairs and not self._variant.compact
            unrolled = self._tuning.unrolled(tile.shape, tile.epilogue_instructions, unrolls)
            if first < stop:
                yield from self._block_calls(replace(tile, shape=unrolled), first)

    def _block_calls(self, tile: Tile, first: int) -> Iterator[Call]:
        """Staged weights come a block at a time. An odd last channel has a block of its own."""
        together, stop = tile.shape.pairs, first + tile.channels
        runs = [(1, tile.blocks)]
        if self.staging and tile.blocks * tile.record_bytes > self.staging.block_bytes:
            odd = tile.channels % 2
            runs = self.staging.blocks(tile.blocks - odd, tile.record_bytes) + [(1, 1)] * odd
        for blocks, records in runs:
            channels = min(2 * together * records, stop - first)
            routine, sizes = tile_routine(replace(tile, channels=channels))
            pairs = range(first // 2, first // 2 + blocks * records * together)
            streams = self._weights.streams(self.matrix, self._order, pairs, together, sizes)
            start = tile.bias_bytes // 4
            layout = Layout(
                len(sizes) + len(self._weights.header),
                tile.record_bytes // 4,
                range(start, start + tile.shape.weight_bytes // 4),
                mixed=tile.shape.format.mixes,
            )
            yield Call(routine, streams, 0, first, tile.rereads, layout, blocks, channels)
            first += blocks * channels

    def _order(self) -> list[int]:
        """For each half of each slot, the column of the matrix that it holds, or -1."""
        column = self._column
        places = [
            -1 if each is None else each[0] * self._taps * column.depth + each[1]
            for each in column.order()
        ]
        lines = np.pad(places, (0, 2 * self._shape.lines - len(places)), constant_values=-1)
        lines, taps = lines.reshape(-1, 1, 2), np.array(self._tap_order)[:, None]
        order: list[int] = np.where(lines < 0, -1, lines + taps * column.depth).ravel().tolist()
        return order

    def further_arguments(self, unit: Unit) -> list[str]:
        return table_argument(unit, self.step.table)
