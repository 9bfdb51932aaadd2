"""The matrix product for vector instruction sets, whose tiles read each pixel's window as one run.

A 1x1 convolution's runs are its input. Any other first copies them to scratch, piece by piece.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from itertools import accumulate, pairwise

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.nests.convolution import Op, Pixel, Pixels, Windows
from nnkiln.backend.kernels.nests.product import MatrixProduct


@dataclass(frozen=True)
class Piece:
    """Adjacent bytes of the first row of a window. Its other rows have the same pieces."""

    row: int
    """How many output rows its pixel lies below the tile's first."""
    source: int | None
    """None for padding."""
    destination: int
    nbytes: int


@dataclass(frozen=True)
class Im2col:
    windows: Windows
    pixels: Pixels
    stride: int = 0
    """If set, runs go column by column and start this many columns apart, so that they overlap."""

    @property
    def row_bytes(self) -> int:
        """From a piece to the same one of the next row."""
        taps = 1 if self.stride else self.windows.taps
        return taps * self.windows.depth * self.windows.dtype.itemsize

    @property
    def pitch(self) -> int:
        """Bytes from one pixel's run to the next. Whole words load fastest."""
        nbytes = self.windows.rows * self.row_bytes
        return self.stride * nbytes or nbytes + -nbytes % 4

    @property
    def nbytes(self) -> int:
        shared = self.stride and (self.windows.taps - self.stride) * self.pitch // self.stride
        return len(self.pixels) * self.pitch + shared

    @property
    def summary(self) -> str:
        windows, how = self.windows, "that share their columns" if self.stride else "as runs"
        return f"Pack {len(self.pixels)} windows of {windows.rows} x {windows.taps} taps {how}."

    def pieces(self) -> list[Piece]:
        if not self.stride:
            return [piece for pair in enumerate(self.pixels) for piece in self._pieces(*pair)]
        inside = {
            index * self.stride + tap: tap in pixel.inside
            for index, pixel in enumerate(self.pixels)
            for tap in range(self.windows.taps)
        }
        apart = self.windows.tap_stride * self.windows.dtype.itemsize
        height = self.windows.rows * self.row_bytes
        return [
            Piece(0, column * apart if real else None, column * height, self.row_bytes)
            for column, real in inside.items()
        ]

    def _pieces(self, index: int, pixel: Pixel) -> list[Piece]:
        windows, size, inside = self.windows, self.windows.dtype.itemsize, pixel.inside
        adjacent = windows.tap_stride == windows.depth
        copied = [inside] if adjacent else [range(tap, tap + 1) for tap in inside]
        return [
            Piece(
                pixel.row,
                (pixel.distance + first * windows.tap_stride) * size if first in inside else None,
                index * self.pitch + first * windows.depth * size,
                len(taps) * windows.depth * size,
            )
            for taps in (range(inside.start), *copied, range(inside.stop, windows.taps))
            for first in taps[:1]
        ]


class RunProduct(MatrixProduct[Op]):
    _stride = 0

    @abstractmethod
    def pack_input(self, plan: Im2col) -> Routine:
        """It takes the window's rows, an offset in elements, and the panel."""

    def share_columns(self) -> None:
        """Pack each column once for all the windows that hold it. This reorders `matrix`."""
        self._stride = self.op.window.columns.stride
        by_row = self.matrix.reshape(len(self.matrix), self.pointers, self.taps, -1)
        self.matrix = by_row.swapaxes(1, 2).reshape(self.matrix.shape)

    @property
    def pitches(self) -> tuple[int, int]:
        """The bytes from pixel to pixel, among the runs and in the output."""
        size, packed = self.windows.dtype.itemsize, Im2col(self.windows, (), self._stride)
        return self.input_stride * size if self.flat else packed.pitch, self.output_stride * size

    def reserve(self) -> None:
        """Call this once `calls` works."""
        count, dtype = min(self.most_pixels, self.widest), self.windows.dtype
        apart = self.op.window.columns.stride * self.input_stride
        pixels = tuple(Pixel(0, x * apart, range(self.taps)) for x in range(count))
        self.scratch_type = "float" if dtype.kind == "f" else f"{dtype.name}_t"
        self.scratch_bytes = Im2col(self.windows, pixels, self._stride).nbytes
        self.stack_bytes = self.stack_for(pixels)

    def im2col(self, pixels: Pixels) -> Routine | None:
        return None if self.flat else self.pack_input(Im2col(self.windows, pixels, self._stride))

    def overlap_offset(self, rows: int) -> int | None:
        """A tile reads its pixels again for later channels, so its results must end before them."""
        if not self.flat:
            return None
        pairs = pairwise(accumulate(self.tile_sizes(rows * self.step.output.shape[2]), initial=0))
        size = self.step.output.dtype.itemsize
        depth, channels = self.step.inputs[0].shape[3], self.step.output.shape[3]
        return size * max(end * channels - start * depth for start, end in pairs)
