"""The integer tile: eight dot products at once, by VMLADAVA into the eight even registers.

A round makes two passes over the pixels' runs, each for half of the round's channels. The second
goes backward, which brings the pointers home. The sums then move to vectors, to be requantized.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium.assembler import (
    VECTOR_BYTES,
    WORD_LANES,
    Cursor,
    Helium,
    load,
    store,
)
from nnkiln.backend.kernels.isa.helium.requantizer import (
    Requantizer,
    lane_channels,
)
from nnkiln.backend.kernels.requantizers.lane_scaling import octets
from nnkiln.backend.kernels.requantizers.staircase import real_scales
from nnkiln.backend.kernels.syntax import c_type
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.ir.ops.requantization import Rounding

_EVEN_REGISTERS = 8


@dataclass(frozen=True, eq=False)
class Section:
    """Rounds of equally many output channels, which one routine computes."""

    first: int
    rounds: int
    channels: int
    """In a round."""
    vectors: int
    """That hold one pixel's sums for a round. Their last lanes may be idle."""

    def passes(self) -> list[range]:
        half = self.vectors * WORD_LANES // 2
        starts = range(0, self.channels, half)
        return [range(start, min(start + half, self.channels)) for start in starts]

    def firsts(self, channels: int, groups: int) -> Array:
        """The first channel of each round of each group."""
        starts = self.first + self.channels * np.arange(self.rounds)
        firsts: Array = (np.arange(0, channels, channels // groups)[:, None] + starts).ravel()
        return firsts


def split_channels(channels: int, vectors: int) -> list[Section]:
    """Whole rounds, then a narrower one for the rest, so that no weight is padding."""
    width = vectors * WORD_LANES
    rounds, rest = divmod(channels, width)
    fewest = next(count for count in (1, 2, 4) if count * WORD_LANES >= rest)
    sections = Section(0, rounds, width, vectors), Section(rounds * width, 1, rest, fewest)
    return [section for section in sections if section.rounds and section.channels]


@dataclass(frozen=True, eq=False)
class Products:
    """How one layer multiplies."""

    op: core.Convolution
    requantizer: Requantizer
    long: bool
    """Whether sums have 64 bits until they saturate to 32. There is then room for only four."""

    @classmethod
    def of(cls, op: core.Convolution) -> Products:
        requantization, reach = op.requantization, np.abs(op.accumulator_range()).max(0)
        if requantization.rounding is not Rounding.WIDE or reach.max() < 2**31:
            return cls(op, Requantizer.of(op), long=False)
        # A sum that saturates is still past 2**30 with its bias, and that must give a bound.
        scales = real_scales(requantization)
        harmless = (scales > 2.0**-13) & (reach * scales < 2**30)
        if op.weight_zero_point or not ((reach < 2**31) | harmless).all():
            raise Declined("its sums need more than 32 bits")
        if np.abs(op.folded_bias).max() > 2**30:
            raise Declined("its biases need more than 31 bits")
        return cls(op, Requantizer.of(op, np.minimum(reach, 2**31 - 1)), long=True)

    @property
    def totals(self) -> int:
        """How many dot products a pass makes."""
        return _EVEN_REGISTERS // (1 + self.long)

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.op.dtype.itemsize

    @property
    def length(self) -> int:
        return int(self.op.weights[0].size)

    @property
    def lift(self) -> int:
        """What is added to each weight, since both factors must have the same sign."""
        return 128 if self.op.dtype.kind == "u" else 0

    @property
    def excess(self) -> int:
        """By how much each stored weight is above its centred value."""
        return self.op.weight_zero_point + self.lift

    @property
    def nibbles(self) -> bool:
        return self.op.weight_bits == 4 and not self.lift

    def steps(self) -> list[tuple[int, int]]:
        """The values that each vector of a run holds, and the bytes of one channel's weights."""
        counts = (min(self.lanes, self.length - k) for k in range(0, self.length, self.lanes))
        return [(count, count + -count % 4) for count in counts]

    def pack(self, matrix: Array, section: Section) -> Array:
        """One row of words for each group: the weights and constants, in the order of their use."""
        op, steps = self.op, self.steps()
        firsts = section.firsts(len(matrix), op.groups)
        # The padding makes each step whole words.
        padded = np.pad(matrix.astype(np.int16) + self.lift, ((0, 0), (0, -self.length % 4)))
        parts = []
        for backward, channels in enumerate(section.passes()):
            block = padded[np.add.outer(firsts, np.array(channels, int))]
            if self.nibbles:
                block = np.pad(block, ((0, 0), (0, len(channels) % 2), (0, 0)))
                block = block[:, ::2] & 15 | block[:, 1::2] << 4
            for step in range(len(steps))[:: -1 if backward else 1]:
                parts.append(octets(block[:, :, step * self.lanes :][:, :, : self.lanes], "u1"))
        bias = op.folded_bias
        for lanes in np.minimum(lane_channels(section.vectors), section.channels - 1):
            channels_used = firsts[:, None] + lanes
            parts += [octets(bias[channels_used], "<i4"), self.requantizer.pack(channels_used)]
        return np.hstack(parts).reshape(op.groups, -1).view("<u4")


class _Tile:
    def __init__(self, products: Products, section: Section, pixels: int, unroll: int) -> None:
        self.products, self.section, self.unroll = products, section, unroll
        self.dtype, self.steps = products.op.dtype, products.steps()
        self.stored = products.requantizer.dtype
        kind, result = c_type(self.dtype), c_type(self.stored)
        self.asm = asm = Helium(
            f"const {kind} *input", "const uint32_t *weights", f"{result} *output"
        )
        self.weights = asm.arguments[1]
        self.evens = [asm.pinned(f"total{n}", min(2 * n, 13)) for n in range(_EVEN_REGISTERS)]
        self.totals = [[total] for total in self.evens]
        """The words of each, low first."""
        *pointers, counter = (3, 12, 13) if products.long else (3, 5, 7, 9, 11)
        if products.long:
            self.totals = [[self.evens[n], asm.pinned(f"high{n}", 2 * n + 1)] for n in range(2, 6)]
        self.pixels = [asm.pinned(f"pixel{n}", pointers[n]) for n in range(pixels)]
        self.steps_left = asm.pinned("steps_left", counter)
        self.values, self.factors = asm.vectors("value", 2), asm.vectors("factor", 2)
        self.sums = [asm.vectors(f"sums{n}_", section.vectors) for n in range(pixels)]
        self.product_type = f"{'u' if products.lift else 's'}{8 * self.dtype.itemsize}"
        self.ragged = self.steps[-1][0] < products.lanes

    def load_pixel(self, pixel: int, address: str, masked: bool) -> None:
        place = address.format(self.pixels[pixel])
        self.asm.masked(load(self.dtype), self.values[pixel % 2], place, when=masked)

    def load_weights(self, channel: int, behind: int) -> None:
        """The pointer stays on the last vector that it loaded, which had `behind` bytes."""
        asm, (even, odd), bits = self.asm, self.factors, 8 * self.dtype.itemsize
        mnemonic = load(np.dtype(np.int8), self.dtype.itemsize)
        address = f"[{self.weights}, #{behind}]!" if behind else f"[{self.weights}]"
        if not self.products.nibbles:
            asm.emit(mnemonic, self.factors[channel % 2], address)
        elif channel % 2 == 0:
            asm.emit(mnemonic, odd, address)
            asm.emit(f"vshl.i{bits}", even, odd, bits - 4)
            asm.emit(f"vshr.s{bits}", even, even, bits - 4)
        else:
            asm.emit(f"vshr.s{bits}", odd, odd, 4)

    def step(self, channels: int, address: str, index: int, first: bool, final: bool) -> None:
        """One vector of every run, the `index`th. A `final` step is the last of its round.

        A multiplication holds its pipe for two cycles, which hides one load. So that the next step
        does not start with two, this one ends by loading that step's first weights.
        Past the end of a run the values are masked to 0, so the weights there may be anything.
        """
        pixels, (count, nbytes) = len(self.pixels), self.steps[index]
        cells = list(product(range(pixels), range(channels)))
        for pixel, channel in cells if pixels > 2 else sorted(cells, key=lambda cell: cell[1]):
            if pixel == 0 < channel:
                self.load_weights(channel, nbytes)
            if channel == 0:
                self.load_pixel(pixel, address, masked=count < self.products.lanes)
            self.asm.emit(
                f"vmla{'l' * self.products.long}dav{'a' * (not first)}.{self.product_type}",
                *self.totals[pixel * channels + channel],
                self.values[pixel % 2],
                self.factors[channel % 2],
            )
        if not final:
            self.load_weights(0, nbytes)
        else:
            self.constants = Cursor(self.asm, self.weights, -nbytes)

    def one_pass(self, half: int, channels: int, final: bool) -> None:
        asm, count = self.asm, len(self.steps)
        forward, backward = f"[{{}}], #{VECTOR_BYTES}", f"[{{}}, #-{VECTOR_BYTES}]!"
        if count > 1:
            self.step(channels, "[{}]" if half else forward, -half, first=True, final=False)
            middle = partial(self.step, channels, backward if half else forward, 0, False, False)
            asm.repeat(count - 2, self.unroll, self.steps_left, middle)
        self.step(channels, backward if half and count > 1 else "[{}]", half - 1, count == 1, final)
        for total in self.totals[: len(self.pixels) * channels * self.products.long]:
            asm.sqshll(*total, 32)
        for pixel, sums in enumerate(self.sums):
            for vector, lanes in zip(sums, lane_channels(len(sums))[:, :2], strict=True):
                totals = (self.totals[pixel * channels + min(c, channels - 1)] for c in lanes)
                asm.vmov(asm.half(vector, half), *(total[-1] for total in totals))

    def sum_runs(self) -> None:
        """Keep, for each pixel, what takes the weights' zero point out of its sums."""
        asm, totals = self.asm, self.evens[: len(self.pixels)]

        def add(address: str, masked: bool = False) -> None:
            for pixel, total in enumerate(totals):
                self.load_pixel(pixel, address, masked)
                asm.emit(f"vaddva.{self.product_type}", total, self.values[pixel % 2])

        for total in totals:
            asm.set(total, 0)
        whole = len(self.steps) - 1
        asm.repeat(whole, 1, self.steps_left, partial(add, f"[{{}}], #{VECTOR_BYTES}"))
        add("[{}]", self.ragged)
        asm.set(self.steps_left, -self.products.excess)
        for index, (pointer, total) in enumerate(zip(self.pixels, totals, strict=True)):
            asm.offset(pointer, -whole * VECTOR_BYTES)
            asm.mul(total, total, self.steps_left)
            asm.access("str", total, "sp", 8 + 4 * index)

    def finish_round(self, output: Register, output_pitch: int) -> None:
        asm, requantizer, section = self.asm, self.products.requantizer, self.section
        spare, free = self.evens[0], iter(self.evens[3:])
        scalars = requantizer.set_scalars(asm, lambda name: asm.alias(name, next(free)))
        for index, sums in enumerate(self.sums if self.products.excess else ()):
            asm.access("ldr", spare, "sp", 8 + 4 * index)
            for vector in sums:
                asm.emit("vadd.i32", vector, vector, spare)
        add = "vqadd.s32" if self.products.long else "vadd.i32"
        for column in zip(*self.sums, strict=True):
            asm.emit("vldrw.u32", self.values[0], self.constants.next(VECTOR_BYTES, 4))
            for vector in column:
                asm.emit(add, vector, vector, self.values[0])
            requantizer.scale(asm, column, self.constants, (*self.factors, self.values[1]), scalars)
        for sums in self.sums:
            requantizer.narrow(asm, sums, scalars)
        results = [sums[0] for sums in self.sums]
        requantizer.clamp(asm, results, self.values[0], spare)

        lane_bytes, size = WORD_LANES // section.vectors, self.stored.itemsize
        if partial_round := section.channels < section.vectors * WORD_LANES:
            asm.mask(section.channels, lane_bytes, spare)
        cursor, following = Cursor(asm, output), section.channels * size
        places = [*(pixel * output_pitch for pixel in range(len(results))), following]
        for result, place, after in zip(results, places, places[1:], strict=False):
            near = abs(after - cursor.position) <= 127 or cursor.position != place
            address = cursor.at(place, size) if near else cursor.then(place, after, size)
            asm.masked(store(self.stored, lane_bytes), result, address, when=partial_round)
        if section.rounds > 1:
            cursor.move(following)
            self.constants.move(self.constants.read)


def tile_routine(
    products: Products,
    section: Section,
    pixels: int,
    pitches: tuple[int, int],
    unroll: int,
    in_flash: bool = True,
) -> Routine:
    """`pitches` are the bytes from pixel to pixel, in the input and the output."""
    tile = _Tile(products, section, pixels, unroll)
    asm = tile.asm
    source, weights, output = asm.arguments
    if in_flash:
        asm.streams_constants(weights)
    rounds_left = asm.alias("rounds_left", tile.evens[2])
    asm.frame(8 + 4 * pixels * bool(products.excess))
    for index, pointer in enumerate(tile.pixels):
        asm.offset(pointer, index * pitches[0], source)
    if tile.ragged:
        asm.mask(tile.steps[-1][0], tile.dtype.itemsize, source)
    asm.set(rounds_left, section.rounds)
    if products.excess:
        asm.strd(output, rounds_left, "[sp]")
        tile.sum_runs()
        asm.ldrd(output, rounds_left, "[sp]")
    with asm.loop(section.rounds) as top:
        asm.strd(output, rounds_left, "[sp]")
        tile.load_weights(0, 0)
        for half, channels in enumerate(section.passes()):
            tile.one_pass(half, len(channels), final=channels.stop == section.channels)
        asm.ldrd(output, rounds_left, "[sp]")
        tile.finish_round(output, pitches[1])
        if section.rounds > 1:
            asm.count_down(rounds_left, top)
    summary = (
        f"{pixels} x {products.length} values times the weights of "
        f"{section.rounds * section.channels} channels, {section.channels} at a time."
    )
    return asm.finish("tile", summary)
