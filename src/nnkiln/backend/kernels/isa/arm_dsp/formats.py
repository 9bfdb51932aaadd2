"""Weight formats. Each packs a pair of channels, and gives the instructions that unpack them.

A slot is two adjacent weights of each channel, which one SMLAD multiplies by a word of the panel.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Operand, Register
from nnkiln.ir import Array

Step = tuple[Operand, ...]
"""A mnemonic, the register that it writes, and its other operands."""
Unpacked = tuple[list[Step], Register, Register]
"""The steps that widen a slot, and where they leave the odd and the even channel's weights."""

_HIGH_NIBBLES = "#0xf0f0f0f0"


@dataclass(frozen=True)
class WeightFormat(ABC):
    about: ClassVar[str]
    words: ClassVar[int] = 1
    """Loaded together for a pair of channels."""
    slots: ClassVar[int] = 1
    """That those words serve."""
    temporaries: ClassVar[int] = 1
    gains: ClassVar[tuple[int, int]] = (1, 1)
    """How many times too great the even and the odd channel's sums come out."""
    mixes: ClassVar[bool] = False
    """Whether the odd channel's sum has the even one's added to it."""
    centres: ClassVar[bool] = False
    """Whether its last temporary must hold the negated zero point in each half."""

    def halfwords(self, even: Array, odd: Array) -> Array:
        halves: Array = (even & 0xFF) + 256 * odd
        return halves

    def pack(self, even: Array, odd: Array) -> Array:
        """Take a row of weights for each pair's channels, and give a row of words for each pair."""
        halves = self.halfwords(even.astype(np.int32), odd.astype(np.int32))
        return np.ascontiguousarray(halves.astype("<i2")).view("<u4")

    @abstractmethod
    def unpack(self, slot: int, words: Sequence[Register], spare: Sequence[Register]) -> Unpacked:
        """`spare` are the temporaries."""


class Mixed(WeightFormat):
    about = (
        "A weight halfword holds even + 256 * odd: the raw word gives a mixed sum and its low "
        "bytes the even sum, which is then taken out of the mixed one."
    )
    gains, mixes = (1, 256), True

    def halfwords(self, even: Array, odd: Array) -> Array:
        halves: Array = even + 256 * odd
        return halves

    def holds(self, even: Array, odd: Array) -> bool:
        """An odd weight of -128 leaves no room for a negative even one."""
        return not ((odd == -128) & (even < 0)).any()

    def unpack(self, slot: int, words: Sequence[Register], spare: Sequence[Register]) -> Unpacked:
        return [("sxtb16", spare[0], words[0])], words[0], spare[0]


class Bytes(WeightFormat):
    about = "A weight word holds two bytes of each channel."

    def unpack(self, slot: int, words: Sequence[Register], spare: Sequence[Register]) -> Unpacked:
        widen, zero = ("sxtab16", spare[-1:]) if self.centres else ("sxtb16", ())
        steps: list[Step] = [
            (widen, spare[0], *zero, words[0]),
            (widen, words[0], *zero, words[0], "ror #8"),
        ]
        return steps, words[0], spare[0]


class CentredBytes(Bytes):
    about = "A weight word holds two bytes of each channel, which lose their zero point."
    temporaries, centres = 2, True


class Nibbles(WeightFormat):
    about = "A weight word holds four 4-bit weights of each channel, each used as a high nibble."
    slots, temporaries, gains = 2, 2, (16, 16)

    def halfwords(self, even: Array, odd: Array) -> Array:
        fours = (side.reshape(len(side), -1, 2, 2) for side in (even, odd))
        low, high = (four[:, :, 0] << 4 | four[:, :, 1] & 15 for four in fours)
        return super().halfwords(low, high).reshape(len(even), -1)

    def unpack(self, slot: int, words: Sequence[Register], spare: Sequence[Register]) -> Unpacked:
        even, odd = spare
        steps: list[Step] = [("lsl", odd, words[0], 4)] if slot else []
        steps += [
            ("and", odd, odd if slot else words[0], _HIGH_NIBBLES),
            ("sxtb16", even, odd),
            ("sxtb16", odd, odd, "ror #8"),
        ]
        return steps, odd, even


class Halfwords(WeightFormat):
    about = "A weight word holds two 16-bit weights of one channel."
    words, temporaries = 2, 0

    def halfwords(self, even: Array, odd: Array) -> Array:
        slots = [side.reshape(len(side), -1, 2) for side in (even, odd)]
        return np.stack(slots, 2).reshape(len(even), -1)

    def unpack(self, slot: int, words: Sequence[Register], spare: Sequence[Register]) -> Unpacked:
        return [], words[1], words[0]
