"""The product of two computed matrices, by the convolution's tile.

Both are widened to 16 bits, less their zero points: the first into a panel, and the second into
the records that a layer's weights would have in flash.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.isa.arm_dsp.elements import INT8
from nnkiln.backend.kernels.isa.arm_dsp.formats import Halfwords
from nnkiln.backend.kernels.isa.arm_dsp.panel import Panel, panel_routine
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import prove_requantizer
from nnkiln.backend.kernels.isa.arm_dsp.tile import Tile, most_stack, tile_routine
from nnkiln.backend.kernels.isa.arm_dsp.tuning import tuning_for
from nnkiln.backend.kernels.nests.loops import even_share, tight_loop, tile_sizes
from nnkiln.backend.kernels.nests.matmul import ComputedProduct, pieces, runs
from nnkiln.backend.kernels.syntax import counter, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_PIXELS = 4
_PAIR_INSTRUCTIONS = 8
"""In C, for each pair of channels that is packed."""


class MatMul(ComputedProduct):
    name = "arm-dsp matmul"
    scratch_type = "uint32_t"

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], MatMul]]:
        for block_bytes in (8192, 1024):
            yield partial(cls, step, target, block_bytes)

    def __init__(self, step: core.Step, target: Target, block_bytes: int) -> None:
        """The second matrix takes about `block_bytes` of scratch at a time."""
        super().__init__(step, target, small_code=False)
        op, (scale, bias) = self.op, self.int8_arithmetic()
        self._depth, (pixels, channels) = step.inputs[0].shape[3], step.output.shape[2:]
        reach = self._depth * int(np.prod([max(127 - z, z + 128) for z in op.zero_points]))
        low, high = bias.min(keepdims=True) - reach, bias.max(keepdims=True) + reach
        if (requantizer := prove_requantizer(scale, low, high)) is None:
            raise Declined("its scale is so large that accumulators overflow when rescaled")
        self._code, self._header = requantizer.code, requantizer.constants[0].tolist() * 2
        self._biases = np.pad(bias + requantizer.offsets, (0, channels % 2), "edge")
        self._lines = -(-self._depth // 2)
        self._record = 2 + 2 * self._lines
        """In words, for a pair of channels."""
        pairs = even_share(len(self._biases) // 2, max(block_bytes // (4 * self._record), 1))
        self._blocks = runs(pieces(channels, 2 * pairs))
        self._tiles = runs(tile_sizes(pixels, _PIXELS))
        self._panel_start = len(self._header) + pairs * self._record
        self.scratch_bytes = 4 * (self._panel_start + self._lines * min(pixels, _PIXELS))
        self.stack_bytes = most_stack(len(self._header))

    def _packer(self, operand: int, rows: int, columns: int) -> Routine:
        """It packs `rows` of a matrix, and pads them to so many columns of the panel."""
        if operand and self.transposed:
            return self._transposing_packer(rows)
        step, zero_point = self.step.inputs[operand].strides[2], self.op.zero_points[operand]
        sizes = columns, range(rows), 4 * columns
        return panel_routine(Panel(INT8, 0, self._depth, step, 0, *sizes, centre=zero_point))

    def _transposing_packer(self, rows: int) -> Routine:
        """A halfword has one value of each of the two rows, and two of them make a line."""
        asm = Thumb("const int8_t *source", "void *panel")
        values = asm.registers("value", 4)
        even, centring, left = map(asm.register, ("even", "centring", "left"))
        pitch, zero_point = self.step.inputs[1].strides[3], self.op.zero_points[1]

        def lines(order: Sequence[int]) -> None:
            for value in values[: len(order)]:
                asm.stream("ldrh" if rows > 1 else "ldrb", value, "source", pitch)
            for first, *second in (order[n : n + 2] for n in range(0, len(order), 2)):
                odd = values[first]
                asm.pkhbt(odd, odd, values[second[0]] if second else odd, "lsl #16")
                asm.sxtab16(even, centring, odd)
                asm.sxtab16(odd, centring, odd, "ror #8")
                for each in () if second else (even, odd):
                    asm.uxth(each, each)
                asm.strd(even, odd, "[panel]", 8)

        asm.set(centring, both_halves(-zero_point))
        words, rest = divmod(self._depth, len(values))
        asm.repeat(words, 2, left, lambda: lines(INT8.order))
        lines(range(rest))
        return asm.finish("pack_columns", f"Widen {rows} columns of {self._depth} values.")

    def _tile(self, pixels: int, channels: int) -> Routine:
        tuning, stride = tuning_for(self.target), self.step.output.strides[2]
        sizes = {"lines": self._lines, "line_step": 4 * pixels, "pixel_step": 4}
        shape = tuning.shape(Halfwords(), pixels, **sizes)
        tile = Tile(shape, channels, INT8, stride, (self._code,) * 2, uniform=True, unpacked=True)
        shape = tuning.unrolled(shape, tile.epilogue_instructions, hot=pixels == self._tiles[0][2])
        return tile_routine(replace(tile, shape=shape))[0]

    def cost(self, rows: int) -> Cost:
        def block(channels: int) -> Cost:
            pairs = (
                self._packer(1, n, 2).cost + Cost(_PAIR_INSTRUCTIONS) for n in pieces(channels, 2)
            )
            return total(pairs) + total(
                count * (self._packer(0, size, size).cost + self._tile(size, channels).cost)
                for _, count, size in self._tiles
            )

        return total(count * block(size) for _, count, size in self._blocks)

    def write(self, unit: Unit, rows: int) -> list[str]:
        lines = [f"scratch[{n}] = {_word(value)};" for n, value in enumerate(self._header)]
        for first, count, size in self._blocks:
            channel = first, (counter("block", count), size)
            body = [*self._records(unit, channel, size), *self._products(unit, channel, size)]
            lines += tight_loop("block", count, body)
        return lines

    def _records(self, unit: Unit, channel: tuple[int, tuple[str, int]], size: int) -> list[str]:
        lines, stride = [], self.step.inputs[1].strides[2]
        for first, count, rows in runs(pieces(size, 2)):
            pair = counter("pair", count)
            place = len(self._header) + first // 2 * self._record, (pair, self._record)
            row = (channel[0] + first, channel[1], (pair, 2))
            body = []
            for lane in (0, 1):
                bias = _word(int(self._biases[0]))
                if np.ptp(self._biases):
                    table = unit.constant("bias", self._biases.astype(np.uint32))
                    bias = f"{table}[{linear(*row, lane)}]"
                body.append(f"scratch[{linear(*place, lane)}] = {bias};")
                if self._depth % 2:
                    # The last line has only one value, and the panel's other half is not set.
                    body.append(f"scratch[{linear(*place, self._record - 2 + lane)}] = 0;")
            source = linear("input1", row[0] * stride, *((name, n * stride) for name, n in row[1:]))
            packer = self._packer(1, rows, 2).add_to(unit)
            body.append(f"{packer}({source}, {linear('scratch', *place, 2)});")
            lines += tight_loop("pair", count, body)
        return lines

    def _products(self, unit: Unit, channel: tuple[int, tuple[str, int]], size: int) -> list[str]:
        lines, panel = [], linear("scratch", self._panel_start)
        for first, count, pixels in self._tiles:
            source, output = (
                (first * view.strides[2], (counter("tile", count), pixels * view.strides[2]))
                for view in (self.step.inputs[0], self.step.output)
            )
            packer, tile = self._packer(0, pixels, pixels), self._tile(pixels, size)
            body = [
                f"{packer.add_to(unit)}({linear('input', *source)}, {panel});",
                f"{tile.add_to(unit)}({panel}, scratch, {linear('output', *output, *channel)});",
            ]
            lines += tight_loop("tile", count, body)
        return lines


def _word(value: int) -> str:
    return f"{value % 2**32:#010x}u"
