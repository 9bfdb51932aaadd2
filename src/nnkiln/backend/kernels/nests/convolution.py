"""The loop nest of a convolution: a band of rows, cut into tiles of a few pixels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from typing import Any, ClassVar, TypeVar

import numpy as np

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.nests.loops import TileRun, levels, tile_runs, tile_sizes
from nnkiln.backend.kernels.syntax import counter, linear, loop, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

Op = TypeVar("Op", bound=core.Convolution | core.FloatConvolution, covariant=True)


@dataclass(frozen=True)
class Pixel:
    row: int
    """How many output rows it lies below the tile's first pixel."""
    distance: int
    """Of its first tap, in elements from the tile's offset."""
    inside: range
    """The taps of a row that lie inside the input."""


Pixels = tuple[Pixel, ...]


def extent(pixels: Pixels) -> tuple[int, int]:
    """The rows of a rectangular tile, and the pixels in each."""
    rows = pixels[-1].row + 1
    return rows, len(pixels) // rows


@dataclass(frozen=True)
class Windows:
    """Where the values of one pixel's window lie. Distances are in elements."""

    rows: int
    """Row pointers for each pixel; 0 if im2col is handed the pixels' address itself."""
    taps: int
    tap_stride: int
    depth: int
    padding: int | float
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Site:
    """C expressions for where one tile works."""

    source: str
    """If `flat`, the first pixel's address. Else two arguments: its row pointers, and an offset."""
    output: str
    group: str
    scratch: str = "scratch"


@dataclass(frozen=True)
class Stretch:
    row: int
    run: TileRun
    pixels: Pixels


class TiledConvolution(Kernel[Op]):
    """An instruction set supplies the tile: all output channels of a group, for some pixels."""

    shrinks = True
    rectangular: ClassVar[bool] = False
    """Whether a tile has the same pixels of every row of the band, and not a run of pixels."""
    row_table: ClassVar[str] = "window"
    """The C array from which im2col takes its row pointers."""
    widest: int
    """The most pixels in a tile. A subclass sets it, and may go by its packed weights."""

    def __init__(
        self, step: core.Step, target: Target, small_code: bool, tallest: int, narrow: int
    ) -> None:
        """In rows of up to `narrow` pixels, a band has up to `tallest` rows and tiles span them."""
        super().__init__(step, target, small_code)
        op, image, output = self.op, step.inputs[0], step.output
        self.flat = op.vertical is None
        """Whether it is 1x1, so that a band is one run of pixels."""
        self.width = output.shape[2]
        self.input_stride, self.output_stride = image.strides[2], output.strides[2]
        """Elements from pixel to pixel."""
        if self.flat:
            nest = levels([image, output], step.rows, skip=1)
            if len(nest) > 1:
                self.most_rows = 1
            elif nest:
                self.input_stride, self.output_stride = nest[0].strides
        elif self.width == 1:
            self.most_rows, self.output_stride = tallest, output.strides[1]
        else:
            even = output.strides[1] == self.width * output.strides[2]
            self.most_rows = tallest if even and self.width <= narrow and not small_code else 1

        channels, height, self.taps, depth = op.weights.shape
        planes = 1 if self.flat else step.planes
        self.pointers = 0 if self.flat else height * planes
        """Row pointers for each output row."""
        self.depth = depth // planes
        """Adjacent values at each tap."""
        self.tap_stride = op.window.columns.dilation * image.strides[2]
        ordered = op.weights.transpose(0, 1, 3, 2) if planes > 1 else op.weights
        self.matrix = ordered.reshape(channels, -1)
        """Each channel's weights, by row pointer, then tap, then depth."""
        self.windows = Windows(
            self.pointers, self.taps, self.tap_stride, self.depth, op.padding, image.dtype
        )

    @property
    def most_pixels(self) -> int:
        """In a band."""
        return self.width * min(self.step.rows, self.most_rows or self.step.rows)

    @abstractmethod
    def tile_cost(self, pixels: Pixels) -> Cost: ...

    @abstractmethod
    def write_tile(self, unit: Unit, pixels: Pixels, site: Site) -> list[str]: ...

    def tile_sizes(self, pixels: int) -> list[int]:
        return tile_sizes(pixels, self.widest)

    def cost(self, rows: int) -> Cost:
        return self.op.groups * total(
            stretch.run.count * self.tile_cost(stretch.pixels) for stretch in self.stretches(rows)
        )

    def overlap_offset(self, rows: int) -> int | None:
        """This holds for a tile that has read all its pixels before it writes any."""
        if not self.flat or self.op.groups > 1:
            return None
        before_last = sum(self.tile_sizes(rows * self.width)[:-1])
        growth = max(self.output_stride - self.input_stride, 0)
        return before_last * growth * self.step.output.dtype.itemsize

    def write(self, unit: Unit, rows: int) -> list[str]:
        found = self.stretches(rows)
        return [line for s in found for line in s.run.write(partial(self._groups, unit, s))]

    def stretches(self, rows: int) -> list[Stretch]:
        columns = self.op.window.columns
        count, width = rows * self.width, self.step.inputs[0].shape[2]
        if self.flat or rows == 1 or self.rectangular:
            rows, count = (1, count) if self.flat else (rows, self.width)
            runs = tile_runs(columns, count if self.flat else width, self.tile_sizes(count))
            places = [(0, run, list(product(range(rows), range(run.pixels)))) for run in runs]
        else:
            singles = tile_runs(columns, width, [1] * self.width)
            inside = [run.inside[0] for run in singles for _ in range(run.count)]
            places, pixel = [], 0
            for size in self.tile_sizes(count):
                spots = [divmod(index, self.width) for index in range(pixel, pixel + size)]
                row, first = spots[0]
                run = TileRun(first, 1, tuple(inside[x] for _, x in spots))
                places.append((row, run, [(y - row, x - first) for y, x in spots]))
                pixel += size

        stretches, apart = [], columns.stride * self.input_stride
        for row, run, spots in places:
            pairs = zip(spots, cycle(run.inside), strict=False)
            pixels = tuple(Pixel(y, x * apart, taps) for (y, x), taps in pairs)
            stretches.append(Stretch(row, run, pixels))
        return stretches

    def _groups(
        self, unit: Unit, stretch: Stretch, column: Callable[[int], tuple[str, int] | int]
    ) -> list[str]:
        op = self.op
        columns, group = op.window.columns, counter("group", op.groups)
        offset = (
            column(columns.stride * self.input_stride),
            (group, self.depth),
            -columns.before * self.input_stride,
        )
        window = linear(self.row_table, stretch.row * self.pointers)
        source = linear("input", *offset) if self.flat else f"{window}, {linear(*offset)}"
        below, channels = stretch.row * self.step.output.strides[1], len(op.weights) // op.groups
        output = linear("output", below, column(self.output_stride), (group, channels))
        tile = self.write_tile(unit, stretch.pixels, Site(source, output, group))
        return rolled(loop("group", op.groups, tile)) if op.groups > 1 else tile
