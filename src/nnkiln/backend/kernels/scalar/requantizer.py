"""From a sum in a register to the byte that is stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.requantizers.line import fit_line
from nnkiln.backend.kernels.requantizers.staircase import Staircase, find_staircase
from nnkiln.backend.kernels.scalar.machine import WORD, Cursor, Machine
from nnkiln.ir import Array
from nnkiln.ir.ops import Requantization
from nnkiln.ir.ops.requantization import Rounding, shorten


@dataclass(frozen=True, eq=False)
class Requantizer(ABC):
    """Takes `accumulator + offset` to a word whose low bits are the result."""

    requantization: Requantization
    constants: Array
    """A row of words for each channel, or one for all."""
    offsets: Array

    @property
    def width(self) -> int:
        return int(self.constants.shape[1])

    def stage(self, asm: Machine, source: Cursor) -> Cursor:
        """Copy one channel's constants to the stack frame, and point at them there."""
        frame = Cursor(asm, "sp", asm.reserve(self.width))
        for word in range(self.width):
            asm.load_words(source, [asm.spare])
            frame.store(WORD, asm.spare, 4 * word)
        return frame

    @abstractmethod
    def prepare(
        self, asm: Machine, constants: Cursor, work: Sequence[Register]
    ) -> Callable[[Register], None]:
        """Give what requantizes a value of one channel in place.

        It has two `work` registers to itself, and overwrites `spare`.
        """


def fits_word(values: Array) -> bool:
    return bool(values.min() >= -(2**31) and values.max() < 2**31)


@dataclass(frozen=True, eq=False)
class _Line(Requantizer):
    shift: int

    def prepare(
        self, asm: Machine, constants: Cursor, work: Sequence[Register]
    ) -> Callable[[Register], None]:
        slope, addend = work
        constants.load(WORD, slope)
        constants.load(WORD, addend, 4)

        def apply(value: Register) -> None:
            asm.multiply_high(value, slope)
            asm.plus(value, value, addend)
            asm.clamp(value, self.requantization.minimum, self.requantization.maximum, self.shift)

        return apply


def prove_line(staircase: Staircase) -> Requantizer | None:
    """A line never falls unless it overflows, so it is checked at the steps and both ends."""
    if (line := fit_line(staircase)) is None:
        return None
    requantization, witnesses = staircase.requantization, staircase.witnesses()
    slopes, addends = line.constants.T
    x = witnesses + line.offsets
    if not fits_word(x) or not fits_word(total := addends + (x * slopes >> 32)):
        return None
    results = np.clip(total >> line.shift, requantization.minimum, requantization.maximum)
    exact = np.array_equal(results, requantization.apply(witnesses))
    return _Line(requantization, line.constants, line.offsets, line.shift) if exact else None


@dataclass(frozen=True, eq=False)
class _Reference(Requantizer):
    """The reference's own roundings. The constants are the fraction and the right shift."""

    def prepare(
        self, asm: Machine, constants: Cursor, work: Sequence[Register]
    ) -> Callable[[Register], None]:
        requantization, bits, shifts = self.requantization, work[0], self.constants[:, 1]
        zero_point = requantization.zero_point
        minimum, maximum = requantization.minimum, requantization.maximum

        twice = requantization.rounding is Rounding.TWICE

        def shift_right(value: Register) -> None:
            # Negative ties round down. Below a ReLU's floor that cannot show.
            if twice and minimum < zero_point:
                asm.add_shifted(value, value, "asr", 31)
            asm.shift_rounding(value, bits)

        def apply(value: Register) -> None:
            if shifts.min() < 0:
                constants.load(WORD, bits, 4)
                with asm.unless(bits, "ge"):
                    asm.minus(bits, asm.constant(0), bits)
                    asm.shift("lsl", value, value, bits)
            asm.multiply_fraction(value, constants, work, rounded=twice)
            constants.load(WORD, bits, 4)
            if shifts.min() > 0:
                shift_right(value)
                asm.offset(value, zero_point)
                asm.clamp(value, minimum, maximum)
                return
            with asm.unless(bits, "le"):
                shift_right(value)
            # Unshifted, the value may be too large to add to.
            asm.clamp(value, minimum - zero_point, maximum - zero_point)
            asm.offset(value, zero_point)

        return apply


def choose_requantizer(
    fit: Callable[[Staircase], Requantizer | None],
    requantization: Requantization,
    low: Array,
    high: Array,
    small_code: bool = False,
) -> Requantizer:
    """The core's cheap form if it is right from `low` to `high`, and else the reference's."""
    if not requantization.per_channel:
        low, high = low.min(keepdims=True), high.max(keepdims=True)
    twice, wide = (requantization.rounding is kind for kind in (Rounding.TWICE, Rounding.WIDE))
    if wide and not (fits_word(low) and fits_word(high)):
        raise Declined("its sums need more than 32 bits")
    bytewise = requantization.maximum - requantization.minimum < 256 and not wide
    if bytewise and requantization.rises_over(low, high).all():
        fitted = fit(find_staircase(requantization, low, high))
        if fitted and not (
            small_code and twice and requantization.per_channel and fitted.width > 2
        ):
            return fitted
    multipliers, shifts = np.array(requantization.multipliers), np.array(requantization.shifts)
    if wide:
        multipliers = shorten(multipliers) << 16
    # Rounding once is rounding down and then to nearest, provided that a shift follows.
    possible = shifts < (32 if twice else 0) if twice or wide else False
    if not np.all((multipliers == 0) | (possible & (multipliers >= 2**30))):
        raise Declined("its rescaling has no short exact form")
    # A half, shifted out of the word, stands for a multiplier of zero.
    columns = [np.maximum(2 * multipliers, 2**31), np.where(multipliers, -shifts, 32)]
    return _Reference(requantization, np.stack(columns, 1), np.zeros(len(shifts), np.int64))
