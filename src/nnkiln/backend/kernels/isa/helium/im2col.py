"""Copy the windows of a few pixels into scratch, each as one run."""

from __future__ import annotations

from itertools import groupby

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Cursor, Helium
from nnkiln.backend.kernels.nests.convolution import Windows
from nnkiln.backend.kernels.nests.im2col import Im2col, Piece
from nnkiln.backend.kernels.syntax import c_type

_UNROLLED_VECTORS = 8
_UNROLLED_ROWS_VECTORS = 24


class _Packer:
    def __init__(self, windows: Windows, small_code: bool) -> None:
        kind = c_type(windows.dtype)
        self.asm = Helium(f"const {kind} *const *window", "int32_t offset", "void *panel")
        self.source, self.spare = self.asm.register("source"), self.asm.register("spare")
        self.value, self.padding = self.asm.vector("value"), self.asm.vector("padding")
        self.most_unrolled = 2 if small_code else _UNROLLED_VECTORS
        self.masked_bytes = 0

    def mask(self, nbytes: int) -> None:
        if nbytes != self.masked_bytes:
            self.asm.mask(nbytes, 1, self.spare)
            self.masked_bytes = nbytes

    def copy(self, piece: Piece, source: Cursor, panel: Cursor) -> None:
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


def im2col_routine(plan: Im2col, small_code: bool) -> Routine:
    windows, pieces = plan.windows, plan.pieces()
    packer = _Packer(windows, small_code)
    asm = packer.asm
    window, offset, destination = asm.arguments
    # Those that need one mask go together.
    pieces.sort(key=lambda piece: (piece.row, min(piece.nbytes, VECTOR_BYTES)))
    if any(piece.source is None for piece in pieces):
        asm.fill(packer.padding, windows.padding, windows.dtype, packer.spare)
    if windows.dtype.itemsize > 1:
        asm.lsl(offset, offset, windows.dtype.itemsize.bit_length() - 1)
    short = {piece.nbytes for piece in pieces if piece.nbytes < VECTOR_BYTES}
    if len(short) == 1:
        packer.mask(*short)
    cursor = Cursor(asm, destination)

    def one_row(index: int) -> None:
        for row, group in groupby(pieces, key=lambda piece: piece.row):
            asm.access("ldr", packer.source, window, 4 * (row * windows.rows + index))
            asm.add(packer.source, offset)
            source = Cursor(asm, packer.source)
            for piece in group:
                packer.copy(piece, source, cursor)
        cursor.position -= plan.row_bytes

    vectors = windows.rows * sum(-(-piece.nbytes // VECTOR_BYTES) for piece in pieces)
    if windows.rows == 1 or (vectors <= _UNROLLED_ROWS_VECTORS and not small_code):
        for index in range(windows.rows):
            one_row(index)
    else:
        with asm.counted(windows.rows, asm.register("rows_left")):
            one_row(0)
            cursor.move(0)
            asm.offset(window, 4)
    return asm.finish("im2col", plan.summary)
