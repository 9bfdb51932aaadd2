"""The matrix product for vector instruction sets, whose tiles read each pixel's window as one run.

A 1x1 convolution's runs are its input. Any other first copies them to scratch, piece by piece.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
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
    pixels: Pixels = ()

    @property
    def row_bytes(self) -> int:
        return self.windows.taps * self.windows.depth * self.windows.dtype.itemsize

    @property
    def pitch(self) -> int:
        """Bytes from one pixel's run to the next. Whole words load fastest."""
        return -(-self.windows.rows * self.row_bytes // 4) * 4

    @property
    def summary(self) -> str:
        count, rows = len(self.pixels), self.windows.rows
        return f"Pack {count} windows, each {rows} rows of {self.row_bytes} bytes."

    def pieces(self) -> list[Piece]:
        return [piece for pair in enumerate(self.pixels) for piece in self._pieces(*pair)]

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
    @abstractmethod
    def pack_input(self, plan: Im2col) -> Routine:
        """It takes the window's rows, an offset in elements, and the panel."""

    @cached_property
    def pitches(self) -> tuple[int, int]:
        """The bytes from pixel to pixel, among the runs and in the output."""
        size = self.windows.dtype.itemsize
        runs = self.input_stride * size if self.flat else Im2col(self.windows).pitch
        return runs, self.output_stride * size

    def reserve(self) -> None:
        """Call this once `calls` works."""
        pixels, dtype = min(self.most_pixels, self.widest), self.windows.dtype
        self.scratch_type = "float" if dtype.kind == "f" else f"{dtype.name}_t"
        self.scratch_bytes = pixels * Im2col(self.windows).pitch
        self.stack_bytes = self.stack_for((Pixel(0, 0, range(self.taps)),) * pixels)

    def im2col(self, pixels: Pixels) -> Routine | None:
        return None if self.flat else self.pack_input(Im2col(self.windows, pixels))

    def overlap_offset(self, rows: int) -> int | None:
        """A tile reads its pixels again for later channels, so its results must end before them."""
        if not self.flat:
            return None
        pairs = pairwise(accumulate(self.tile_sizes(rows * self.step.output.shape[2]), initial=0))
        size = self.step.output.dtype.itemsize
        depth, channels = self.step.inputs[0].shape[3], self.step.output.shape[3]
        return size * max(end * channels - start * depth for start, end in pairs)
