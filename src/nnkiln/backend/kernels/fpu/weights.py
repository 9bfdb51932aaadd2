"""One stream of words for a layer, in which weights stay as narrow as the model has them.

For each block of channels it has groups of weights, padding to a word, any scales, and the biases.
A group is what a routine loads at once. One of halves or nibbles is padded to an even count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.fpu.assembler import Fpu
from nnkiln.backend.kernels.syntax import linear, literal
from nnkiln.backend.lowering import core
from nnkiln.ir import Array

_SHORTEST_LIST = 6
"""A VLDM takes a cycle more than a run of VLDRs, and saves their code."""


def bits_of(op: core.FloatWeighted) -> int:
    return 4 if op.weight_bits == 4 else 8 * op.weights.itemsize


def padded(op: core.FloatWeighted, group: int) -> int:
    return group + group % 2 * (bits_of(op) in (4, 16))


def pack(op: core.FloatWeighted, weights: Array, channels: Array) -> Array:
    """`weights` is (block, group, weight), and `channels` numbers those of each block."""
    blocks, _, group = weights.shape
    flat = np.pad(weights, ((0, 0), (0, 0), (0, padded(op, group) - group))).reshape(blocks, -1)
    if bits_of(op) == 4:
        nibbles = flat.astype(np.uint8) & 15
        flat = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    stored = np.ascontiguousarray(flat, flat.dtype.newbyteorder("<")).view(np.uint8)
    parts = [np.pad(stored, ((0, 0), (0, -stored.shape[1] % 4))).view("<u4")]
    parts += [c[channels].astype("<f4").view("<u4") for c in (op.scales, op.bias) if c is not None]
    return np.hstack(parts)


class Stream:
    """Reads it. The pointer lags until `catch_up`, which must end each loop's body."""

    def __init__(self, asm: Fpu, op: core.FloatWeighted, pointer: Register) -> None:
        self._asm, self._op, self._pointer = asm, op, pointer
        self._bits, self._lag = bits_of(op), 0
        self._integers = asm.registers("stored", 2 * (self._bits <= 8))
        asm.streams_constants(pointer)

    def _next(self, nbytes: int) -> str:
        self._lag += nbytes
        return f"[{self._pointer}, #{self._lag - nbytes}]"

    def catch_up(self) -> None:
        self._asm.offset(self._pointer, self._lag)
        self._lag = 0

    def load(self, singles: Sequence[Register]) -> None:
        """A group, as floats."""
        asm = self._asm
        pairs = [singles[first : first + 2] for first in range(0, len(singles), 2)]
        if self._bits == 32:
            self._load_words(singles)
        elif self._bits == 16:
            for pair in pairs:
                asm.vldr(pair[0], self._next(4))
            for pair in pairs:
                for single, half in reversed(list(zip(pair, "bt", strict=False))):
                    asm.emit(f"vcvt{half}.f32.f16", single, pair[0])
        else:
            for pair in pairs:
                self._load_integers(pair)
            for single in singles:
                asm.emit("vcvt.f32.s32", single, single)

    def _load_words(self, singles: Sequence[Register]) -> None:
        if len(singles) >= _SHORTEST_LIST and not self._asm.fused:
            self.catch_up()
            self._asm.load_singles(self._pointer, singles)
            return
        for single in singles:
            self._asm.vldr(single, self._next(4))

    def _load_integers(self, pair: Sequence[Register]) -> None:
        asm, (low, high) = self._asm, self._integers
        if self._bits == 4:
            asm.ldrb(high, self._next(1))
            asm.sbfx(low, high, 0, 4)
            asm.sbfx(high, high, 4, 4)
        else:
            for integer in self._integers[: len(pair)]:
                asm.ldrsb(integer, self._next(1))
        for single, integer in zip(pair, self._integers, strict=False):
            asm.vmov(single, integer)

    def epilogue(
        self, sums: Sequence[Sequence[Register]], factors: Sequence[Register], spare: Register
    ) -> None:
        """Scale, add the bias to and clamp each pixel's sums."""
        asm, op = self._asm, self._op
        if self._bits <= 8:
            self._lag += 3
            self.catch_up()
            asm.bic(self._pointer, self._pointer, 3)
        for mnemonic in ["vmul.f32"] * (op.scales is not None) + ["vadd.f32"]:
            self._load_words(factors[: len(sums[0])])
            for pixel in sums:
                for total, factor in zip(pixel, factors, strict=False):
                    asm.emit(mnemonic, total, total, factor)
        self.catch_up()
        asm.clamp(
            [each for pixel in sums for each in pixel], op.activation.bounds, factors[0], spare
        )


class Twin:
    """Pieces of C that read the block at `weights`, for channel `c`."""

    def __init__(self, op: core.FloatWeighted, channels: int, count: str) -> None:
        """`count` is C for how many weights the block has, with their padding."""
        self._op, self._channels, self._bits = op, channels, bits_of(op)
        self._constants = channels * (1 + (op.scales is not None))
        each = 32 // self._bits
        words = count if each == 1 else f"({count} + {each - 1}) / {each}"
        self.start = [
            "union { uint32_t bits; float value; } word;",
            f"const int32_t words = {words};",
        ]
        self.next_block = f"weights += words + {self._constants};"

    def accumulate(self, value: str, index: str) -> list[str]:
        bits, each = self._bits, 32 // self._bits
        if bits == 32:
            return [f"word.bits = weights[{index}];", f"sum += {value} * word.value;"]
        lines = [
            f"const int32_t place = {index};",
            f"word.bits = weights[place / {each}] << ({32 - bits} - place % {each} * {bits});",
            f"const int32_t stored = (int32_t)word.bits >> {32 - bits};",
        ]
        if bits != 16:
            return [*lines, f"sum += {value} * (float)stored;"]
        # The factor, 2^112, makes up the difference in exponent bias.
        widen = "word.bits = (uint32_t)stored << 13 & UINT32_C(0x8FFFE000);"
        return [*lines, widen, f"sum += {value} * (word.value * {literal(2.0**112)});"]

    def store(self, target: str) -> list[str]:
        lines = []
        for row, sign in enumerate("*" * (self._op.scales is not None) + "+"):
            place = linear("words", "c", row * self._channels)
            lines += [f"word.bits = weights[{place}];", f"sum {sign}= word.value;"]
        for bound, beyond in zip(self._op.activation.bounds, "<>", strict=True):
            if math.isfinite(bound):
                lines.append(f"sum = sum {beyond} {literal(bound)} ? {literal(bound)} : sum;")
        return [*lines, f"{target} = sum;"]
