"""Copy the windows of a few pixels into scratch, each as one run."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Cursor, Helium
from nnkiln.backend.kernels.nests.convolution import Pixel, Pixels
from nnkiln.backend.kernels.syntax import c_type

_UNROLLED_VECTORS = 8
_UNROLLED_ROWS_VECTORS = 24


@dataclass(frozen=True)
class Panel:
    """Strides and lengths count elements."""

    rows: int
    taps: int
    tap_stride: int
    depth: int
    padding: float
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return self.taps * self.depth * self.dtype.itemsize

    @property
    def pitch(self) -> int:
        """Bytes from one pixel's run to the next. Whole words load fastest."""
        return -(-self.rows * self.row_bytes // 4) * 4


@dataclass(frozen=True)
class _Piece:
    """Adjacent bytes of one row of a window."""

    row: int
    source: int | None
    """None for padding."""
    destination: int
    nbytes: int


def _pieces(panel: Panel, index: int, pixel: Pixel) -> list[_Piece]:
    size, inside = panel.dtype.itemsize, pixel.inside
    adjacent = panel.tap_stride == panel.depth
    copied = [inside] if adjacent else [range(tap, tap + 1) for tap in inside]
    return [
        _Piece(
            pixel.row,
            (pixel.distance + taps.start * panel.tap_stride) * size if taps[0] in inside else None,
            index * panel.pitch + taps.start * panel.depth * size,
            len(taps) * panel.depth * size,
        )
        for taps in (range(inside.start), *copied, range(inside.stop, panel.taps))
        if taps
    ]


class _Gather:
    def __init__(self, panel: Panel, small_code: bool) -> None:
        kind = c_type(panel.dtype)
        self.asm = Helium(f"const {kind} *const *window", "int32_t offset", "void *panel")
        self.source, self.spare = self.asm.register("source"), self.asm.register("spare")
        self.value, self.padding = self.asm.vector("value"), self.asm.vector("padding")
        self.most_unrolled = 2 if small_code else _UNROLLED_VECTORS
        self.masked_bytes = 0

    def mask(self, nbytes: int) -> None:
        if nbytes != self.masked_bytes:
            self.asm.mask(nbytes, 1, self.spare)
            self.masked_bytes = nbytes

    def copy(self, piece: _Piece, source: Cursor, panel: Cursor) -> None:
        """A short piece is masked. A long one ends in a vector that overlaps the one before it."""
        asm, start, short = self.asm, piece.source, piece.nbytes < VECTOR_BYTES
        vector: Register = self.padding if start is None else self.value
        if short:
            self.mask(piece.nbytes)
        done, whole = 0, piece.nbytes // VECTOR_BYTES
        if whole > self.most_unrolled:
            copies = self.most_unrolled // 2
            done = (whole - whole % copies) * VECTOR_BYTES
            panel.move(piece.destination)
            panel.position += done
            if start is not None:
                source.move(start)
                source.position += done
            with asm.hardware_loop(whole // copies), asm.unrolled(copies):
                if start is not None:
                    asm.emit("vldrb.u8", vector, f"[{source.register}]", VECTOR_BYTES)
                asm.emit("vstrb.8", vector, f"[{panel.register}]", VECTOR_BYTES)
        for first in range(done, piece.nbytes, VECTOR_BYTES):
            place = max(min(first, piece.nbytes - VECTOR_BYTES), 0)
            destination = panel.at(piece.destination + place)
            if start is not None:
                asm.masked("vldrb.u8", vector, source.at(start + place), when=short)
            asm.masked("vstrb.8", vector, destination, when=short)


def gather_routine(panel: Panel, pixels: Pixels, small_code: bool) -> Routine:
    gather = _Gather(panel, small_code)
    asm = gather.asm
    window, offset, destination = asm.arguments
    pieces = [piece for pair in enumerate(pixels) for piece in _pieces(panel, *pair)]
    # Those that need one mask go together.
    pieces.sort(key=lambda piece: (piece.row, min(piece.nbytes, VECTOR_BYTES)))
    if any(piece.source is None for piece in pieces):
        asm.fill(gather.padding, panel.padding, panel.dtype, gather.spare)
    if panel.dtype.itemsize > 1:
        asm.lsl(offset, offset, panel.dtype.itemsize.bit_length() - 1)
    short = {piece.nbytes for piece in pieces if piece.nbytes < VECTOR_BYTES}
    if len(short) == 1:
        gather.mask(*short)
    cursor = Cursor(asm, destination)

    def one_row(index: int) -> None:
        for row, group in groupby(pieces, key=lambda piece: piece.row):
            asm.access("ldr", gather.source, window, 4 * (row * panel.rows + index))
            asm.add(gather.source, offset)
            source = Cursor(asm, gather.source)
            for piece in group:
                gather.copy(piece, source, cursor)
        cursor.position -= panel.row_bytes

    vectors = panel.rows * sum(-(-piece.nbytes // VECTOR_BYTES) for piece in pieces)
    if panel.rows == 1 or (vectors <= _UNROLLED_ROWS_VECTORS and not small_code):
        for index in range(panel.rows):
            one_row(index)
    else:
        with asm.counted(panel.rows, asm.register("rows_left")):
            one_row(0)
            cursor.move(0)
            asm.offset(window, 4)
    summary = f"Gather {len(pixels)} windows, each {panel.rows} rows of {panel.row_bytes} bytes."
    return asm.finish("gather", summary)
