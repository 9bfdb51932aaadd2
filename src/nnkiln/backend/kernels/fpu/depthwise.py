"""Depthwise convolution: a run of pixels shares each weight, and each value that it loads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.fpu.assembler import SOFT_STACK_BYTES, Fpu, Reach, fusings
from nnkiln.backend.kernels.fpu.weights import Stream, Twin, pack, padded
from nnkiln.backend.kernels.nests.loops import TileRun, even_share, tile_runs, tile_sizes
from nnkiln.backend.kernels.syntax import linear, loop, rolled, when, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_MOST_SUMS, _MOST_WEIGHTS, _MOST_VALUES = 8, 18, 10


class Depthwise(Kernel[core.FloatDepthwise]):
    name = "arm-fpu"
    operator = core.FloatDepthwise
    stack_bytes = SOFT_STACK_BYTES
    most_rows = 1

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Depthwise]]:
        for small_code, fused in product((False, True), fusings(target)):
            yield partial(cls, step, target, small_code, fused)

    def __init__(self, step: core.Step, target: Target, small_code: bool, fused: bool) -> None:
        super().__init__(step, target, small_code)
        self._channels, self._height, self._taps, _ = self.op.weights.shape
        if self._taps > _MOST_WEIGHTS:
            raise Declined(f"its filter is more than {_MOST_WEIGHTS} wide")
        width, sums = step.output.shape[2], 2 if small_code else _MOST_SUMS
        widest = 1 if small_code else even_share(width, sums)
        # A narrow row takes several channels at a time.
        most = min(sums // widest, _MOST_WEIGHTS // self._taps)
        self._size = max(n for n in range(1, most + 1) if self._channels % n == 0)
        columns, sizes = self.op.window.columns, tile_sizes(width, widest)
        self._runs = tile_runs(columns, step.inputs[0].shape[2], sizes)
        self._routines = {run.inside: self._assemble(run.inside, fused) for run in self._runs}

    def cost(self, rows: int) -> Cost:
        return total(run.count * self._routines[run.inside].cost for run in self._runs)

    def write(self, unit: Unit, rows: int) -> list[str]:
        channels = np.arange(self._channels).reshape(-1, self._size)
        ordered = self.op.weights[channels][..., 0].transpose(0, 2, 3, 1)
        words = pack(self.op, ordered.reshape(len(channels), self._height, -1), channels)
        weights, columns = unit.constant("weights", words), self.op.window.columns
        pitch = self.step.inputs[0].strides[2]

        def call(run: TileRun, column: Callable[[int], tuple[str, int] | int]) -> list[str]:
            offset = linear(column(columns.stride * pitch), -columns.before * pitch)
            output = linear("output", column(self.step.output.strides[2]))
            symbol = self._routines[run.inside].add_to(unit)
            return wrapped(f"{symbol}(window, {offset}, {weights}, {output});")

        return [line for run in self._runs for line in run.write(partial(call, run))]

    def _assemble(self, inside: tuple[range, ...], fused: bool) -> Routine:
        parameters = ("const float *const *rows", "int32_t offset", "const uint32_t *weights")
        asm = Fpu(*parameters, "float *output", fused=fused)
        rows, offset, weights, output = asm.arguments
        blocks_left, rows_left, row, near = map(
            asm.register, ("blocks_left", "rows_left", "line", "near")
        )
        size, stream = self._size, Stream(asm, self.op, weights)
        factors, sums = asm.singles(self._taps * size), [asm.singles(size) for _ in inside]
        uses: dict[int, list[tuple[int, Register]]] = defaultdict(list)
        """By a value's distance, each weight that it meets, and the sum that takes the product."""
        columns, pitch = self.op.window.columns, self.step.inputs[0].strides[2]
        for pixel, taps in enumerate(inside):
            for tap, c in product(taps, range(size)):
                column = pixel * columns.stride + tap * columns.dilation
                uses[4 * (column * pitch + c)].append((tap * size + c, sums[pixel][c]))
        distances = sorted(uses)
        values = asm.singles(min(_MOST_VALUES, asm.singles_left, max(len(uses), 1)))

        with asm.counted(self._channels // size, blocks_left):
            asm.fill([each for pixel in sums for each in pixel], 0, near)
            with asm.counted(self._height, rows_left):
                asm.stream("ldr", row, rows, 4)
                asm.add(row, row, offset, "lsl #2")
                stream.load(factors)
                reach = Reach(asm, row, near)
                for first in range(0, len(distances), len(values)):
                    batch = list(zip(values, distances[first:], strict=False))
                    for value, distance in batch:
                        asm.vldr(value, reach.at(distance))
                    # In the weights' order, neighbouring products go to different sums.
                    found = sorted((n, each, value) for value, d in batch for n, each in uses[d])
                    asm.accumulate([(each, value, factors[n]) for n, each, value in found])
                stream.catch_up()
            stream.epilogue(sums, factors, near)
            reach = Reach(asm, output, near)
            for pixel, c in product(range(len(sums)), range(size)):
                asm.vstr(sums[pixel][c], reach.at(4 * (pixel * self.step.output.strides[2] + c)))
            asm.offset(rows, -4 * self._height)
            asm.offset(offset, size)
            asm.offset(output, 4 * size)
        summary = f"{len(inside)} pixels of a depthwise layer, {size} channels at a time."
        return asm.finish_with(self._twin(inside), "float_depthwise", summary)

    def _twin(self, inside: tuple[range, ...]) -> list[str]:
        size, columns, pitch = self._size, self.op.window.columns, self.step.inputs[0].strides[2]
        group = padded(self.op, self._taps * size)
        twin = Twin(self.op, size, str(self._height * group))
        reached = [
            pixel * columns.stride + tap * columns.dilation
            for pixel, taps in enumerate(inside)
            for tap in taps
        ]
        value = f"rows[y][{linear('offset', ('column', pitch), ('block', size), 'c')}]"
        tap = [
            f"const int32_t column = {linear(('pixel', columns.stride), ('x', columns.dilation))};",
            *when(
                f"column >= {min(reached, default=0)} && column <= {max(reached, default=-1)}",
                twin.accumulate(value, linear(("y", group), ("x", size), "c")),
            ),
        ]
        place = linear(("pixel", self.step.output.strides[2]), ("block", size), "c")
        cell = [
            "float sum = 0.0f;",
            *rolled(loop("y", self._height, rolled(loop("x", self._taps, tap)))),
            *twin.store(f"output[{place}]"),
        ]
        tile = rolled(loop("pixel", len(inside), rolled(loop("c", size, cell))))
        return [
            *twin.start,
            *rolled(loop("block", self._channels // size, [*tile, twin.next_block])),
        ]
