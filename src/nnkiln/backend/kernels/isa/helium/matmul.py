"""The product of two computed int8 matrices, by the tile of a dense layer.

Some of the second matrix's rows are packed into scratch, just as weights would lie in flash. Each
gets a bias that takes out the first matrix's zero point, and the tile takes out the second's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, WORD_LANES, Helium
from nnkiln.backend.kernels.isa.helium.requantizer import Requantizer
from nnkiln.backend.kernels.isa.helium.tile import Products, Section, tile_routine
from nnkiln.backend.kernels.nests.loops import tight_loop
from nnkiln.backend.kernels.nests.matmul import ComputedProduct, Run, pieces, runs
from nnkiln.backend.kernels.syntax import counter, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir.ops import Window
from nnkiln.targets import Target

_PIXELS = 4
_UNROLL = 4
_GATHERED = 8
"""Values at a time, since their offsets need 16 bits."""


class _Block(NamedTuple):
    """Some rows of the second matrix, times all of the first."""

    times: int
    section: Section
    packer: Routine
    tiles: Mapping[Run, Routine]


class MatMul(ComputedProduct):
    name = "helium matmul"
    scratch_type = "uint32_t"

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], MatMul]]:
        for rounds in (8, 1):
            yield partial(cls, step, target, False, rounds)

    def __init__(self, step: core.Step, target: Target, small_code: bool, rounds: int) -> None:
        """It packs `rounds` times four rows at a time."""
        super().__init__(step, target, small_code)
        op, (scale, bias) = self.op, self.int8_arithmetic()
        columns, depth = step.inputs[1].shape[2:]
        if self.transposed and step.inputs[1].strides[3] * VECTOR_BYTES > 2**16:
            raise Declined("its second matrix is transposed, and too wide to gather from")
        self._bias = (bias + depth * op.zero_points[0] * op.zero_points[1]).astype(np.int32)
        shape = np.zeros((1, 1, 1, depth), np.int8)
        dense = core.Convolution(Window(), shape, bias[:1], op.zero_points[0], scale, 1)
        dense = replace(dense, weight_zero_point=op.zero_points[1])
        reach = np.abs(bias).max(keepdims=True) + 255 * 255 * depth
        self._products = Products(dense, Requantizer.of(dense, reach), long=False)
        run_bytes = sum(nbytes for _, nbytes in self._products.steps())
        whole, rest = divmod(columns, WORD_LANES)
        self.scratch_bytes = min(rounds, max(whole, 1)) * (WORD_LANES * run_bytes + VECTOR_BYTES)
        self._blocks = [
            self._block(count, Section(WORD_LANES * first, size, WORD_LANES, 1))
            for first, count, size in runs(pieces(whole, rounds))
        ]
        if rest:
            self._blocks.append(self._block(1, Section(columns - rest, 1, rest, 1)))
        self.stack_bytes = max(routine.stack_bytes for routine in self.cost(1).calls)

    def _block(self, count: int, section: Section) -> _Block:
        left = self.step.inputs[0]
        pitches = left.strides[2], self.step.output.strides[2]
        tile = partial(tile_routine, self._products, section, pitches=pitches, unroll=_UNROLL)
        sizes = runs(pieces(left.shape[2], _PIXELS))
        tiles = {run: tile(run.size, in_flash=False) for run in sizes}
        return _Block(count, section, self._packer(section), tiles)

    def _packer(self, section: Section) -> Routine:
        asm = Helium("const int8_t *rows", "const int32_t *bias", "uint32_t *packed")
        rows, bias, packed = asm.arguments
        pointers = [asm.pinned(f"row{n}", 3 + 2 * n) for n in range(2)]
        totals = [asm.pinned(f"total{n}", 4 + 2 * n) for n in range(2)]
        spare, rounds_left = asm.register("spare"), asm.register("rounds_left")
        values, sums = asm.vectors("values", 2), asm.vector("sums")
        (pitch, along), steps = self.step.inputs[1].strides[2:], self._products.steps()
        (count, last_bytes), whole = steps[-1], len(steps) - 1

        def copy(channels: int, onward: int, last: bool = False) -> None:
            """The store of a short vector spills over what is written next."""
            masked = last and count < VECTOR_BYTES
            for pointer, row_sum, vector in zip(pointers[:channels], totals, values, strict=False):
                asm.masked("vldrb.u8", vector, f"[{pointer}]", onward, when=masked)
                asm.emit("vaddva.s8", row_sum, vector)
                asm.emit("vstrb.8", vector, f"[{packed}]", last_bytes if last else VECTOR_BYTES)

        def gather(channels: int, onward: int, last: bool = False) -> None:
            """The same from a transposed matrix, half a vector at a time."""
            held, nbytes = (count, last_bytes) if last else (VECTOR_BYTES, VECTOR_BYTES)
            halves = list(zip(pieces(held, _GATHERED), pieces(nbytes, _GATHERED), strict=True))
            for pointer, row_sum, vector in zip(pointers[:channels], totals, values, strict=False):
                for half, (lanes, size) in enumerate(halves):
                    place = f"[{pointer}, offsets{half}]"
                    asm.masked("vldrb.s16", vector, place, when=lanes < _GATHERED)
                    asm.emit("vaddva.s16", row_sum, vector)
                    asm.emit("vstrb.16", vector, f"[{packed}]", size)
                if whole:
                    asm.offset(pointer, onward * along)

        if self.transposed:
            near, far = asm.vectors("offsets", 2)
            asm.set(totals[0], 0)
            asm.emit("vidup.u16", near, totals[0], 1)
            asm.set(spare, along)
            asm.emit("vmul.i16", near, near, spare)
            asm.set(spare, _GATHERED * along)
            asm.emit("vadd.i16", far, near, spare)
            asm.mask(count % _GATHERED, 2, spare)
        else:
            asm.mask(count, 1, spare)
        with asm.rounds(section.rounds, rounds_left):
            for backward, channels in enumerate(section.passes()):
                start = backward * whole * VECTOR_BYTES * along
                for channel, pointer, row_sum in zip(channels, pointers, totals, strict=False):
                    asm.offset(pointer, channel * pitch + start, rows)
                    asm.set(row_sum, 0)
                onward = -VECTOR_BYTES if backward else VECTOR_BYTES
                step = partial(gather if self.transposed else copy, len(channels), onward)
                if backward:
                    step(last=True)
                asm.repeat(whole, _UNROLL, spare, step)
                if not backward:
                    step(last=True)
                asm.vmov(asm.half(sums, backward), *totals)
            asm.emit("vldrw.u32", values[0], f"[{bias}]", VECTOR_BYTES)
            asm.set(spare, -self.op.zero_points[0])
            asm.emit("vmla.s32", values[0], sums, spare)
            asm.emit("vstrw.32", values[0], f"[{packed}]", VECTOR_BYTES)
            asm.offset(rows, WORD_LANES * pitch)
        count_of_rows = section.rounds * section.channels
        return asm.finish("pack_rows", f"Pack {count_of_rows} rows as a tile's weights and biases.")

    def cost(self, rows: int) -> Cost:
        return total(
            count * (packer.cost + total(each.times * tiles[each].cost for each in tiles))
            for count, _, packer, tiles in self._blocks
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        (left, right), output, lines = self.step.inputs, self.step.output, []
        bias = unit.constant("bias", np.pad(self._bias, (0, -len(self._bias) % WORD_LANES)))
        for count, section, packer, tiles in self._blocks:
            j, width = counter("j", count), section.rounds * section.channels
            pitch = right.strides[2]
            source = linear("input1", (j, width * pitch), section.first * pitch)
            biases = linear(bias, (j, width), section.first)
            block = [f"{packer.add_to(unit)}({source}, {biases}, scratch);"]
            for (first, times, size), tile in tiles.items():
                i = counter("i", times)
                down, pixel = output.strides[2], left.strides[2]
                pixels = linear("input", (i, size * pixel), first * pixel)
                place = linear("output", (i, size * down), (j, width), first * down + section.first)
                call = f"{tile.add_to(unit)}({pixels}, scratch, {place});"
                block += tight_loop("i", times, [call])
            lines += tight_loop("j", count, block)
        return lines
