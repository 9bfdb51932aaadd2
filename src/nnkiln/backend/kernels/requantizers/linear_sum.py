"""A quantized add as two multiplications and a shift, proved on all 65,536 pairs of operands."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from nnkiln.backend.kernels.requantizers.staircase import real_scales
from nnkiln.backend.lowering import core
from nnkiln.ir.ops.elementwise import AddArithmetic

_HEADROOM = 2**31 - 2**27


@dataclass(frozen=True)
class LinearSum:
    """Before its clamp, the add is `(a * factors[0] + b * factors[1] + addend) >> shift`."""

    factors: tuple[int, int]
    addend: int
    shift: int


def fit_linear_sum(op: core.Add) -> LinearSum | None:
    """Search near the real scales. There is no answer when ties round both ways, for one.

    The sum fits in 32 bits even with 255 more or less added to the result.
    """
    return _fit(op.zero_points, op.arithmetic)


@lru_cache(1024)
def _fit(zero_points: tuple[int, int], arithmetic: AddArithmetic) -> LinearSum | None:
    op, requantization = core.Add(zero_points, arithmetic), arithmetic.requantization
    tables = [op.operand_table(index) for index in (0, 1)]
    expected = requantization.apply(tables[0][:, None] + tables[1])
    (scale,) = real_scales(requantization)
    fine = 2.0**op.arithmetic.left_shift * scale
    pairs = zip(op.arithmetic.multipliers, op.arithmetic.shifts, strict=True)
    ratios = [fine * multiplier * 2.0 ** (shift - 31) for multiplier, shift in pairs]
    shift = int(np.log2(_HEADROOM / (255 * sum(ratios) + 384)))
    ratios[1] *= -1 if op.arithmetic.subtracts else 1
    if shift < 1:
        return None

    stored = np.arange(-128, 128)
    for nudges in product((0, -1, 1), repeat=2):
        left, right = (round(r * 2**shift) + n for r, n in zip(ratios, nudges, strict=True))
        slack = (expected << shift) - (stored[:, None] * left + stored * right)
        least = slack[expected > requantization.minimum]
        most = slack[expected < requantization.maximum] + (1 << shift) - 1
        if least.size and most.size and least.max() <= most.min():
            addend = int(least.max())
            if 128 * (abs(left) + abs(right)) + abs(addend) + (255 << shift) < 2**31:
                return LinearSum((left, right), addend, shift)
    return None
