"""Convolutions and dense layers, by indirection: a table points at each tap of each pixel.

Nothing is copied. A routine reads its counts from a constant, so that layers share it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.fpu.assembler import SINGLES, SOFT_STACK_BYTES, Fpu, fusings
from nnkiln.backend.kernels.fpu.weights import Stream, Twin, bits_of, pack, padded
from nnkiln.backend.kernels.nests.convolution import Pixels, Site, TiledConvolution
from nnkiln.backend.kernels.nests.loops import even_share
from nnkiln.backend.kernels.syntax import block, linear, loop, rolled, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_WIDEST = 4
_UNROLLED_PRODUCTS = (80, 40, 1)
"""In the inner loop. The most is fastest, unless the routine then overflows the code cache."""
_BLOCKS, _TAPS, _ROUNDS, _PITCH = range(0, 16, 4)
"""Where each lies in a routine's `shape`."""


class Convolution(TiledConvolution[core.FloatConvolution]):
    name = "arm-fpu"
    operator = core.FloatConvolution
    scratch_type = "uintptr_t"
    stack_bytes = SOFT_STACK_BYTES

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Convolution]]:
        for products, fused in product(_UNROLLED_PRODUCTS, fusings(target)):
            yield partial(cls, step, target, products, fused)

    def __init__(self, step: core.Step, target: Target, products: int, fused: bool) -> None:
        tallest = _WIDEST // math.gcd(step.output.shape[2], _WIDEST)
        super().__init__(step, target, products == 1, tallest, narrow=2 * _WIDEST - 1)
        self._products = products
        self._fused, self.widest = fused, min(_WIDEST, self.most_pixels)
        self.scratch_bytes = 4 * self.widest * max(self.pointers * self.taps, 1)
        self._channels = len(self.matrix) // self.op.groups
        # Each channel has a weight and a sum for each pixel; two registers hold products.
        most = (SINGLES - 2 - self.widest) // (self.widest + 1)
        size = even_share(self._channels, most)
        if size < self._channels and padded(self.op, size) > size:
            size -= 1
        blocks, rest = divmod(self._channels, size)
        self._sections = [(blocks, size), *[(1, rest)] * (rest > 0)]
        """How many blocks there are of each size."""
        self._routines: dict[tuple[int, ...], Routine] = {}

    def overlap_offset(self, rows: int) -> None:
        """Each block of channels reads the pixels again."""

    def _taps(self, pixels: Pixels) -> int:
        """In a row. They count as one where they are one run."""
        whole = all(len(pixel.inside) == self.taps for pixel in pixels)
        return 1 if self.flat or (whole and self.tap_stride == self.depth) else self.taps

    def _runs(self, pixels: Pixels) -> tuple[int, int]:
        """How many runs a window has, and their length."""
        runs = max(self.pointers, 1) * self._taps(pixels)
        return runs, self.matrix.shape[1] // runs

    def tile_cost(self, pixels: Pixels) -> Cost:
        runs, length = self._runs(pixels)
        pointing = 2 if self.flat else 20 + 12 * self.pointers + 8 * runs
        routines = (self._routine(len(pixels), runs, length, *each) for each in self._sections)
        return Cost(pointing * len(pixels)) + total(routine.cost for routine in routines)

    def write_tile(self, unit: Unit, pixels: Pixels, site: Site) -> list[str]:
        lines, first = self._point(unit, pixels, site), 0
        runs, length = self._runs(pixels)
        for blocks, size in self._sections:
            starts = np.arange(self.op.groups)[:, None] * self._channels + first
            channels = (starts + np.arange(blocks * size)).reshape(-1, size)
            words = pack(self.op, self.matrix[channels].swapaxes(1, 2), channels)
            rounds = length // self._unroll(len(pixels), length, size)
            shape = np.array([blocks, runs, rounds, 4 * self.output_stride], np.int32)
            arguments = (
                site.scratch,
                linear(unit.constant("weights", words), (site.group, words.size // self.op.groups)),
                linear(site.output, first),
                unit.constant("shape", shape),
            )
            symbol = self._routine(len(pixels), runs, length, blocks, size).add_to(unit)
            lines += wrapped(f"{symbol}({', '.join(arguments)});")
            first += blocks * size
        return lines

    def _point(self, unit: Unit, pixels: Pixels, site: Site) -> list[str]:
        if self.flat:
            return [
                f"{site.scratch}[{n}] = (uintptr_t)({linear(site.source, pixel.distance)});"
                for n, pixel in enumerate(pixels)
            ]
        places = [
            (p.row * self.pointers, p.distance, p.inside.start, p.inside.stop) for p in pixels
        ]
        zeros = "0"
        if any(len(pixel.inside) < self.taps for pixel in pixels):
            zeros = unit.constant("zeros", np.zeros(self.depth, np.float32))
        arguments = (
            f"{site.scratch}, {site.source}, {unit.constant('places', np.array(places, np.int32))}",
            f"{len(pixels)}, {self.pointers}, {self._taps(pixels)}, {self.tap_stride}, {zeros}",
        )
        return wrapped(f"{unit.library('point_at_taps')}({', '.join(arguments)});")

    def _unroll(self, pixels: int, length: int, size: int) -> int:
        narrow = bits_of(self.op) <= 8
        most = self._products // (size * (pixels + 2 * narrow))
        return even_share(length, min(max(most, 1), 8))

    def _routine(self, *sizes: int) -> Routine:
        if sizes not in self._routines:
            self._routines[sizes] = self._assemble(*sizes)
        return self._routines[sizes]

    def _assemble(self, pixels: int, runs: int, length: int, blocks: int, size: int) -> Routine:
        parameters = ("const uintptr_t *table", "const uint32_t *weights", "float *output")
        asm = Fpu(*parameters, "const int32_t *shape", fused=self._fused)
        table, weights, output, shape = asm.arguments
        blocks_left, taps_left, rounds_left, entry = map(
            asm.register, ("blocks_left", "taps_left", "rounds_left", "entry")
        )
        pointers, stream = asm.registers("pixel", pixels), Stream(asm, self.op, weights)
        values, factors = asm.singles(pixels), asm.singles(size)
        sums = [asm.singles(size) for _ in range(pixels)]
        unroll = self._unroll(pixels, length, size)

        def multiply(steps: int) -> None:
            for step in range(steps):
                for value, pointer in zip(values, pointers, strict=True):
                    asm.vldr(value, f"[{pointer}, #{4 * step}]")
                stream.load(factors)
                cells = product(range(size), range(pixels))
                asm.accumulate([(sums[p][c], values[p], factors[c]) for c, p in cells])
            stream.catch_up()

        asm.access("ldr", blocks_left, shape, _BLOCKS)
        with asm.loop(blocks) as next_block:
            asm.fill([each for pixel in sums for each in pixel], 0, entry)
            asm.mov(entry, table)
            asm.access("ldr", taps_left, shape, _TAPS)
            with asm.loop(runs) as next_tap:
                asm.load_words(entry, pointers)
                asm.access("ldr", rounds_left, shape, _ROUNDS)
                with asm.loop(length // unroll) as next_round:
                    multiply(unroll)
                    for pointer in pointers:
                        asm.offset(pointer, 4 * unroll)
                    asm.count_down(rounds_left, next_round)
                multiply(length % unroll)
                asm.count_down(taps_left, next_tap)
            stream.epilogue(sums, factors, entry)
            pitch = asm.alias("pitch", taps_left)
            if pixels > 1:
                asm.access("ldr", pitch, shape, _PITCH)
            for index, pixel in enumerate(sums):
                if index:
                    asm.add(entry, entry if index > 1 else output, pitch)
                asm.store_singles(entry if index else output, pixel)
            asm.offset(output, 4 * size)
            asm.count_down(blocks_left, next_block)
        summary = (
            f"{pixels} pixels by {size} channels at a time. `shape` gives the blocks of channels,"
            f" the taps, each tap's rounds of {unroll} values, and the bytes between output pixels."
        )
        run = linear(("shape[2]", unroll), length % unroll)
        return asm.finish_with(self._twin(pixels, size, run), "float_tile", summary)

    def _twin(self, pixels: int, size: int, length: str) -> list[str]:
        group = padded(self.op, size)
        twin = Twin(self.op, size, f"shape[1] * length * {group}")
        products = twin.accumulate("values[k]", f"(tap * length + k) * {group} + c")
        tap = [
            f"const float *const values = (const float *)table[tap * {pixels} + pixel];",
            *_counted("k", "length", products),
        ]
        cell = [
            "float sum = 0.0f;",
            *_counted("tap", "shape[1]", tap),
            *twin.store(f"output[pixel * (shape[3] / 4) + block * {size} + c]"),
        ]
        tile = [*rolled(loop("pixel", pixels, rolled(loop("c", size, cell)))), twin.next_block]
        start = [f"const int32_t length = {length};", *twin.start]
        return [*start, *_counted("block", "shape[0]", tile)]


def _counted(index: str, count: str, body: list[str]) -> list[str]:
    return rolled(block(f"for (int32_t {index} = 0; {index} < {count}; ++{index})", body))
