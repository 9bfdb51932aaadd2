"""Three pixels in two words, so that two multiplications make three products.

The words are `x0 + (x2 << 21)` and `x1 + (x2 << 11)`. Multiplying and adding keep that form, modulo
2**32. If each sum has 21 bits, the first word holds the first sum under the low 11 bits of the
third. With those taken out, the second holds the second sum under the third's other bits.
"""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.scalar.machine import Machine, Type
from nnkiln.ir import Array

PIXELS = 3

_BITS, _LOW_BITS = 21, 11
_GRAIN = 4


def words_for(pixels: int) -> int:
    return min(pixels, 2)


def join(asm: Machine, first: Register, second: Register, third: Register) -> None:
    """Fold the third value, which is overwritten, into the other two."""
    if asm.shifted_operands:
        asm.add_shifted(second, third, "lsl", _LOW_BITS)
        asm.add_shifted(first, third, "lsl", _BITS)
        return
    for word, bits in ((second, _LOW_BITS), (first, _BITS - _LOW_BITS)):
        asm.shift("lsl", third, third, bits)
        asm.plus(word, word, third)


def split(
    asm: Machine, first: Register, second: Register, sums: tuple[Register, Register]
) -> list[Register]:
    """Take two words apart, and give the registers of the three sums."""
    asm.low_bits(sums[0], first, _BITS, signed=True)
    asm.minus(first, first, sums[0])
    asm.add_shifted(second, first, "lsr", _BITS - _LOW_BITS, subtract=True)
    asm.low_bits(sums[1], second, 2 * _LOW_BITS, signed=True)
    asm.minus(second, second, sums[1])
    asm.shift("lsr", first, first, _BITS)
    asm.add_shifted(first, second, "asr", _LOW_BITS)
    return [*sums, first]


def longest_stretch(centred: Array, dtype: Type) -> int:
    """How many taps may be summed between splits, whatever the input. `centred` is a matrix."""
    taps, limits, weights = centred.shape[1], np.iinfo(dtype), centred.astype(np.int32)
    starts = np.arange(0, taps, _GRAIN)
    positive = np.add.reduceat(np.maximum(weights, 0), starts, 1, np.int64)
    negative = np.add.reduceat(np.minimum(weights, 0), starts, 1, np.int64)
    highs = limits.max * positive + limits.min * negative
    lows = limits.min * positive + limits.max * negative
    stretches = 1
    while True:
        grains = -(-len(starts) // stretches)
        firsts = np.arange(0, len(starts), grains)
        reach = max(np.add.reduceat(side, firsts, 1).max() for side in (highs, -lows))
        if reach < 2 ** (_BITS - 1):
            return min(grains * _GRAIN, taps)
        stretches += 1 + stretches // 8
