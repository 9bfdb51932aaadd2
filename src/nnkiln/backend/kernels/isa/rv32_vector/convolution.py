"""Convolutions and dense layers: each input value, as a scalar, times a vector of weights."""

from __future__ import annotations

from functools import cache

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.isa.rv32_vector.assembler import WORDS_IN_A_REGISTER, Rvv
from nnkiln.backend.kernels.isa.rv32_vector.epilogue import Constants
from nnkiln.backend.kernels.nests.convolution import Pixels
from nnkiln.backend.kernels.nests.im2col import Im2col, RunProduct
from nnkiln.backend.kernels.nests.product import Call
from nnkiln.backend.kernels.scalar.machine import INT8, WORD, Cursor
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_UNROLL = 4
_LONGEST_COPY = 8 * 4 * WORDS_IN_A_REGISTER


class Convolution(RunProduct[core.Convolution]):
    name = "rv32-vector conv"
    operator = core.Convolution
    widest = 6
    """Six vectors of sums and the two temporaries take all 32 registers, in groups of four."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code, self.widest, narrow=self.widest // 2)
        self._constants = Constants(self.op, self.matrix, self.op.groups)
        self._tile = cache(self._assemble_tile)
        self.reserve()

    def calls(self, pixels: Pixels) -> list[Call]:
        return [Call(self._tile(len(pixels)), self._constants.stream)]

    def _assemble_tile(self, pixels: int) -> Routine:
        channels, length = len(self.matrix) // self.op.groups, self.matrix.shape[1]
        group = 8 if pixels <= 2 and channels > 4 * WORDS_IN_A_REGISTER else 4
        asm = Rvv("const int8_t *input", "const uint32_t *constants", "int8_t *output", group=group)
        source, constants, output = asm.arguments
        weights, values = asm.register("weights"), asm.registers("value", min(pixels, 2))
        cursors = [Cursor(asm, pointer) for pointer in asm.registers("pixel", pixels)]
        sums = {asm.vector(f"sums{n}"): n * self.output_stride for n in range(pixels)}
        steps_left = asm.cell("steps_left")

        def multiply(count: int) -> None:
            for _ in range(count):
                asm.load_widened(asm.wide, weights)
                asm.offset(weights, channels)
                for index, (vector, cursor) in enumerate(zip(sums, cursors, strict=True)):
                    cursor.load(INT8, values[index % 2])
                    cursor.advance(1)
                    asm.emit("vwmacc.vx", vector, values[index % 2], asm.wide)

        with asm.strips(channels, 16):
            asm.point(asm.address, constants, size=4)
            for index, (vector, cursor) in enumerate(zip(sums, cursors, strict=True)):
                asm.emit("vle32.v", vector, asm.at(asm.address))
                asm.move(cursor.register, source)
                cursor.advance(index * self.pitches[0])
            asm.point(weights, constants, self._constants.places["weights"])
            asm.walk(length, 1 if self.small_code else _UNROLL, steps_left, cursors, multiply)
            self._constants.store(asm, constants, sums, output)
        return asm.finish("tile", f"{pixels} x {length} values times {channels} channels' weights.")

    def pack_input(self, plan: Im2col) -> Routine:
        asm = Rvv("const int8_t *const *window", "int32_t offset", "int8_t *panel")
        (window, offset, panel), windows = asm.arguments, self.windows
        source = asm.register("source")
        with asm.cell("rows_left").rounds(windows.rows):
            for piece in plan.pieces():
                asm.load(WORD, source, window, 4 * piece.row * windows.rows)
                asm.plus(source, source, offset)
                asm.offset(source, piece.source or 0)
                asm.move(asm.address, panel)
                asm.offset(asm.address, piece.destination)
                asm.set(asm.first, piece.nbytes)
                with asm.loop(-(-piece.nbytes // _LONGEST_COPY)) as top:
                    asm.vsetvli(asm.lanes, asm.first, "e8, m8, ta, ma")
                    if piece.source is None:
                        asm.emit("vmv.v.x", asm.narrow, asm.constant(int(windows.padding)))
                    else:
                        asm.emit("vle8.v", asm.narrow, asm.at(source))
                    asm.emit("vse8.v", asm.narrow, asm.at(asm.address))
                    if piece.nbytes > _LONGEST_COPY:
                        asm.plus(source, source, asm.lanes)
                        asm.plus(asm.address, asm.address, asm.lanes)
                        asm.minus(asm.first, asm.first, asm.lanes)
                        asm.bnez(asm.first, top)
            asm.offset(window, 4)
            asm.offset(panel, plan.row_bytes)
        return asm.finish("im2col", plan.summary)
