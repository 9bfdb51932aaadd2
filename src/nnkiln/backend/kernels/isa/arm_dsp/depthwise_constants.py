"""What a depthwise kernel that takes one channel at a time keeps for each, beside its weights.

Where weights are stored as bytes, that is two words and a byte: the bias, the scale, and either
the gain or the divisor's shift.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import (
    Clamp,
    Instruction,
    emit_program,
    prove_requantizer,
)
from nnkiln.backend.kernels.requantizers.gain_line import fit_gain_line
from nnkiln.backend.kernels.requantizers.staircase import find_staircase
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.ir.ops.requantization import Rounding


@dataclass(frozen=True, eq=False)
class Constants:
    """They requantize `gain * sum + bias`, where the sum is of centred weights by stored inputs."""

    multiply: str
    """The mnemonic that applies the scale."""
    clamp: tuple[Instruction, ...]
    gains: Array
    biases: Array
    scales: Array
    shifts: Array | None = None
    """If it rounds twice, as the reference does: the divisor is `-1 << shift`."""
    addend: int = 0

    @property
    def rounds_twice(self) -> bool:
        return self.shifts is not None

    @property
    def names(self) -> tuple[str, ...]:
        return ("bias", "scale", "divisor")[: 2 + self.rounds_twice]

    @property
    def stages(self) -> tuple[str, ...]:
        return ("rescale", *("sign", "divide") * self.rounds_twice, "clamp")

    @property
    def octets(self) -> Array:
        return self.gains if self.shifts is None else self.shifts

    def words(self, packed: bool) -> Array:
        """A row for each channel, in the order of `names`."""
        divisors = [] if packed or self.shifts is None else [-1 << self.shifts]
        return np.column_stack([self.biases, self.scales, *divisors])

    def make_divisor(self, asm: Thumb, shift: Register) -> None:
        asm.set("divisor", -1)
        asm.lsl("divisor", "divisor", shift)

    def emit(
        self, asm: Thumb, stage: str, result: Register, value: Register, *constants: Register
    ) -> None:
        """`rescale` takes the scale, and `divide` the divisor and the addend."""
        if stage == "rescale":
            # x + x * (2m - 2**32) / 2**32 is x * m / 2**31.
            asm.emit(self.multiply, result, value, *constants, *[value] * self.rounds_twice)
        elif stage == "sign":
            asm.add(result, value, value, "asr #31")
        elif stage == "divide":
            asm.smmlsr(result, value, *constants)
        else:
            (mnemonic, (_, bits, _, shift)), *rest = self.clamp
            asm.emit(mnemonic, result, bits, value, *[f"asr #{shift}"] * bool(shift))
            emit_program(asm, rest, [result])


STAGE_CONSTANTS = {"rescale": ("scale",), "sign": (), "divide": ("divisor", "addend"), "clamp": ()}


def constants_of(op: core.Depthwise) -> Constants:
    if (found := find_constants(op)) is None:
        raise Declined("its rescaling has no short exact form")
    return found


@lru_cache(maxsize=1)
def find_constants(op: core.Depthwise) -> Constants | None:
    """With the cheapest requantizer that is proved right. A step's variants share the proof."""
    requantization, (low, high) = op.requantization, op.accumulator_range()
    clamp = Clamp(requantization.minimum, requantization.maximum)
    words = low.min() >= -(2**31) and high.max() < 2**31
    if op.dtype.itemsize == 1 and words and requantization.rises_over(low, high).all():
        most_gain = min((2**15 - 1) // max(int(abs(op.centred_weights).max()), 1), 255)
        if line := fit_gain_line(find_staircase(requantization, low, high), most_gain, clamp.lift):
            biases = line.gains * op.folded_bias + line.offsets
            return Constants("smmul", clamp.program(line.shift), line.gains, biases, line.slopes)

    proved = prove_requantizer(requantization, low, high, shared=True)
    if proved is None:
        return None
    biases, addend = op.folded_bias + proved.offsets, requantization.zero_point + clamp.lift
    (scales, second), ones = proved.constants.T[:2], np.ones_like(biases)
    if proved.names == ("scale", "divisor"):
        shifts = np.frexp(-second)[1].astype(np.int64) - 1
        return Constants("smmlar", clamp.program(), ones, biases, scales, shifts, addend)
    if requantization.rounding is Rounding.WIDE and proved.width == 2 and not addend:
        return Constants("smmulr", clamp.program(), ones, biases, scales)
    return None


def records(aligned: bool, *fields: tuple[Array, int]) -> Array:
    """A row for each channel, of these values at these widths in bytes.

    Aligned rows are filled up to whole words, and are given as words.
    """
    parts = [
        values.reshape(len(values), -1, 1) >> 8 * np.arange(nbytes) for values, nbytes in fields
    ]
    octets = np.hstack([part.reshape(len(part), -1) for part in parts]).astype(np.uint8, order="C")
    return np.pad(octets, ((0, 0), (0, -octets.shape[1] % 4))).view("<u4") if aligned else octets
