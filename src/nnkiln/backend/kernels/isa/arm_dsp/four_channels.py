"""Windows over four channels at a time, a word for each tap: pools, and depthwise of any size."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_constants import find_constants
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_tile import MOST_TAPS
from nnkiln.backend.kernels.isa.arm_dsp.elements import INT8, Element, element_of
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import Clamp, emit_program, prove_requantizer
from nnkiln.backend.kernels.nests.sliding import Sliding, WindowOp
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

LANES = 4
MOST_SUMMED = 256
"""So many int8 values fit in a 16-bit lane."""

_UNROLLED_TAPS = 10


class FourChannels(Sliding[WindowOp]):
    """The loops for one output pixel. A subclass says what happens at each tap."""

    shrinks = True
    takes_halfwords: ClassVar[bool] = False

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        image = step.inputs[0]
        self.channels, self.element = image.shape[3], element_of(image.dtype)
        if self.element.nbytes > 1 and not self.takes_halfwords:
            raise Declined("its values have 16 bits")
        if self.channels < LANES:
            raise Declined("it has fewer than four channels")
        runs = self.divide_row([1] * step.output.shape[2])
        self.prepare()
        self.assemble(runs, lambda run: self._routine(run.inside[0]))

    def prepare(self) -> None:
        """Make what the routines need, or decline."""

    @abstractmethod
    def enter(self, asm: Thumb) -> None:
        """Take registers, and set those that last for the whole pixel."""

    @abstractmethod
    def begin(self, asm: Thumb) -> None: ...

    def load(self, asm: Thumb, word: Register, source: Register, distance: int) -> None:
        asm.access("ldr", word, source, distance)

    @abstractmethod
    def tap(self, asm: Thumb, word: Register) -> None: ...

    def padding_tap(self, asm: Thumb, word: Register) -> None:
        """Take in a tap that lies outside the input. Pools have nothing to do."""

    @abstractmethod
    def end(self, asm: Thumb, word: Register, output: Register) -> None:
        """Store four results, and move `output` past them."""

    def _routine(self, inside: range) -> Routine:
        kind, nbytes = self.element.c_type, self.element.nbytes
        indexed = len(inside) < 2 and nbytes == 1
        asm = Thumb(
            f"const {kind} *const *window", "int32_t offset", f"{kind} *output", *self.parameter
        )
        window, offset, output = asm.arguments[:3]
        word = asm.register("word")
        self.enter(asm)
        source, rows_left = asm.register("source"), asm.register("rows_left")
        rows, columns = self.op.window.rows, self.op.window.columns
        tap_stride = columns.dilation * self.step.inputs[0].strides[2] * nbytes

        def one_row() -> None:
            asm.stream("ldr", source, window, 4)
            if not indexed:
                asm.add(source, offset)
            for tap in range(columns.taps):
                if tap not in inside:
                    self.padding_tap(asm, word)
                    continue
                if not indexed:
                    self.load(asm, word, source, (tap - inside.start) * tap_stride)
                else:
                    asm.ldr(word, f"[{source}, {offset}]")
                self.tap(asm, word)

        asm.frame(4)
        asm.offset(word, (self.channels - LANES) * nbytes, output)
        asm.access("str", word, "sp")
        with asm.loop(-(-self.channels // LANES)) as next_four:
            self.begin(asm)
            unroll = 1 if self.small_code else max(_UNROLLED_TAPS // columns.taps, 1)
            asm.repeat(rows.taps, unroll, rows_left, one_row)
            self.end(asm, word, output)
            asm.offset(window, -4 * rows.taps)
            asm.offset(offset, LANES * nbytes)
            asm.access("ldr", word, "sp")
            asm.cmp(output, word)
            asm.bls(next_four)
        if overlap := -self.channels % LANES * nbytes:
            asm.comment("The last four channels overlap those before them.")
            asm.offset(word, LANES * nbytes)
            asm.cmp(output, word)
            asm.leave("eq")
            asm.offset(output, -overlap)
            asm.offset(offset, -overlap)
            asm.b(next_four)
        return asm.finish(
            f"{self.op.name}_pixel",
            f"One pixel of a {rows.taps}x{columns.taps} {self.op.name.replace('_', ' ')} over "
            f"{self.channels} channels, with {len(inside)} of its columns inside the input.",
        )


class Depthwise(FourChannels[core.Depthwise]):
    """For rows too narrow for a tile, and for requantizers that the tiles lack."""

    name = "arm-dsp depthwise by four channels"
    operator = core.Depthwise
    parameter = ("const uint32_t *weights",)
    takes_halfwords = True

    def prepare(self) -> None:
        op = self.op
        if (
            self.step.output.shape[2] > 2
            and op.window.columns.taps <= MOST_TAPS
            and find_constants(op)
        ):
            raise Declined("tiles of one channel are faster")
        requantizer = prove_requantizer(
            op.requantization, *op.accumulator_range(), shared=self.small_code
        )
        if requantizer is None:
            raise Declined(
                "its scale is so large that accumulators overflow when they are rescaled"
            )
        self._requantizer = requantizer
        firsts = np.minimum(np.arange(0, self.channels, LANES), self.channels - LANES)
        fours = firsts[:, None] + np.arange(LANES)
        paired = fours[:, self.element.order]
        taps = op.centred_weights.reshape(self.channels, -1)[paired].transpose(0, 2, 1)
        words = taps.astype("<i2", order="C").reshape(len(fours), -1).view("<i4")
        biases = (op.folded_bias + requantizer.offsets)[fours]
        constants = requantizer.constants[fours].reshape(len(fours), -1)
        self._stream = np.hstack([biases, words, constants]).astype(np.uint32)

    def enter(self, asm: Thumb) -> None:
        self._weights = asm.arguments[3]
        self._odd = asm.register("odd")
        self._pairs = asm.registers("weights", 2)
        self._sums = asm.registers("sum", LANES)

    def begin(self, asm: Thumb) -> None:
        asm.load_words(self._weights, self._sums)

    def load(self, asm: Thumb, word: Register, source: Register, distance: int) -> None:
        super().load(asm, word, source, distance)
        if self.element.nbytes > 1:
            super().load(asm, self._odd, source, distance + 4)

    def tap(self, asm: Thumb, word: Register) -> None:
        if self.element.nbytes == 1:
            asm.emit(f"{self.element.sign}xtb16", self._odd, word, "ror #8")
            asm.emit(f"{self.element.sign}xtb16", word, word)
        self._multiply(asm, (word, self._odd))

    def padding_tap(self, asm: Thumb, word: Register) -> None:
        asm.set(word, both_halves(self.op.padding))
        self._multiply(asm, (word, word))

    def _multiply(self, asm: Thumb, inputs: tuple[Register, Register]) -> None:
        asm.load_words(self._weights, self._pairs)
        for lane, total in enumerate(self._sums):
            pair, half = divmod(self.element.order.index(lane), 2)
            asm.emit(("smlabb", "smlatt")[half], total, inputs[pair], self._pairs[pair], total)

    def end(self, asm: Thumb, word: Register, output: Register) -> None:
        spare, width = [word, self._odd, *self._pairs], self._requantizer.width
        together = len(spare) // width
        for lane, total in enumerate(self._sums):
            if lane % together == 0:
                asm.load_words(self._weights, spare[: together * width])
            self._requantizer.emit(asm, [total], spare[lane % together * width :][:width])
        for total in self._sums:
            asm.stream(self.element.store, total, output, self.element.nbytes)

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [unit.constant("weights", self._stream)]


def keep_greater(
    asm: Thumb, greatest: Register, word: Register, spare: Register, element: Element = INT8
) -> None:
    """SSUB8 sets a flag for each byte, by which SEL then chooses."""
    asm.emit(f"{element.sign}sub8", spare, word, greatest)
    asm.sel(greatest, word, greatest)


def add_lanes(asm: Thumb, sums: list[Register], word: Register, element: Element = INT8) -> None:
    """Add bytes 0 and 2 of a word to the halves of one sum, and bytes 1 and 3 to the other."""
    asm.emit(f"{element.sign}xtab16", sums[0], sums[0], word)
    asm.emit(f"{element.sign}xtab16", sums[1], sums[1], word, "ror #8")


def _every_byte(value: int) -> int:
    return (value & 0xFF) * 0x01010101


class MaxPool(FourChannels[core.MaxPool]):
    name = "arm-dsp max pool"
    operator = core.MaxPool

    def enter(self, asm: Thumb) -> None:
        self._greatest, self._spare = asm.register("greatest"), asm.register("spare")

    def begin(self, asm: Thumb) -> None:
        asm.set(self._greatest, _every_byte(self.op.minimum))

    def tap(self, asm: Thumb, word: Register) -> None:
        keep_greater(asm, self._greatest, word, self._spare, self.element)

    def end(self, asm: Thumb, word: Register, output: Register) -> None:
        if self.op.maximum < np.iinfo(self.step.output.dtype).max:
            asm.set(word, _every_byte(self.op.maximum))
            asm.emit(f"{self.element.sign}sub8", self._spare, word, self._greatest)
            asm.sel(self._greatest, self._greatest, word)
        asm.stream("str", self._greatest, output, LANES)


class AveragePool(FourChannels[core.AveragePool]):
    """Divides by multiplying with `2**30 / count + 1`.

    Being a shade too large, that sends halves away from zero. It is off by under 2**-14 of a step,
    and any other quotient is at least 2**-9 from a half.
    """

    name = "arm-dsp average pool"
    operator = core.AveragePool
    parameter = ("int32_t reciprocal",)
    _SHIFT = 14

    def prepare(self) -> None:
        most = MOST_SUMMED if self.element is INT8 else MOST_SUMMED // 2
        if self.op.window.rows.taps * self.op.window.columns.taps > most:
            raise Declined(f"its window has more than {most} taps")
        self._clamp = Clamp(self.op.minimum, self.op.maximum)

    def enter(self, asm: Thumb) -> None:
        self._sums, self._half = asm.registers("sums", 2), asm.register("half")
        asm.set(self._half, (2 * self._clamp.lift + 1) << self._SHIFT - 1)

    def begin(self, asm: Thumb) -> None:
        for sums in self._sums:
            asm.set(sums, 0)

    def tap(self, asm: Thumb, word: Register) -> None:
        add_lanes(asm, self._sums, word, self.element)

    def end(self, asm: Thumb, word: Register, output: Register) -> None:
        for lane in range(LANES):
            mnemonic = "smlawb" if lane < 2 else "smlawt"
            asm.emit(mnemonic, word, asm.arguments[3], self._sums[lane % 2], self._half)
            emit_program(asm, self._clamp.program(self._SHIFT), [word])
            asm.stream("strb", word, output, 1)

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [f"{2 ** (16 + self._SHIFT)} / {self.divisor(unit, inside)} + 1"]
