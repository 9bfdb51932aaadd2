"""A requantization as a vector unit's shift, doubling multiplication and rounding shift.

Such a shift sends negative halves up, where the reference sends them down. Taking one from each
negative value first makes the two agree.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.requantizers.staircase import real_scales
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.ir.ops import Requantization
from nnkiln.ir.ops.requantization import Rounding, shorten


def octets(values: Array, dtype: str) -> Array:
    """Each row of `values`, wrapped to a type, as bytes."""
    return np.ascontiguousarray(values.astype(dtype)).view(np.uint8).reshape(len(values), -1)


@dataclass(frozen=True, eq=False)
class LaneScaling:
    """Shifts left by `raises`, multiplies, then shifts right by `drops`."""

    requantization: Requantization
    dtype: np.dtype[Any]
    raises: Array
    multipliers: Array
    drops: Array
    halves_down: bool
    """Whether negative halves must round away from zero, and the clamp lets that show."""
    short: bool
    """Whether every rescaled sum fits 16 bits, so that a lane's low half already holds it."""

    @property
    def rounds_product(self) -> bool:
        return self.requantization.rounding is Rounding.TWICE

    @property
    def rounds_shift(self) -> bool:
        return self.requantization.rounding is not Rounding.DOWN

    @classmethod
    def of(cls, op: core.Weighted, reach: Array | None = None) -> Self:
        """`reach` bounds each channel's sums, if that is not left to the weights."""
        requantization = op.requantization
        reach = np.abs(op.accumulator_range()).max(0) if reach is None else reach
        multipliers, shifts = np.array(requantization.multipliers), np.array(requantization.shifts)
        shifts = np.where(multipliers == 0, -1, shifts)
        shows = requantization.minimum < requantization.zero_point
        short = bool((reach * real_scales(requantization) < 2**15 - 2).all())
        if requantization.rounding is Rounding.TWICE:
            raises, drops = np.maximum(shifts, 0), np.maximum(-shifts, 0)
            halves_down = shows and bool(drops.any())
            return cls(requantization, op.dtype, raises, multipliers, drops, halves_down, short)

        # Rounding once is a product rounded down, then a shift by at least one bit.
        raises, drops = np.maximum(shifts + 1, 0), np.maximum(-shifts, 1)
        if (reach >= 2**31 >> raises).any():
            raise Declined("its sums need more than 32 bits")
        if requantization.rounding is Rounding.WIDE:
            multipliers = shorten(multipliers) << 16
        elif requantization.rounding is Rounding.ONCE and shows:
            # A product is a half only if it is a multiple of 2**(30 - shift).
            unclamped = (requantization.zero_point - requantization.minimum) * 2.0 ** (1 - shifts)
            products = np.minimum(reach, unclamped) * (multipliers & -multipliers)
            if (products >= 2.0 ** (30 - shifts)).any():
                raise Declined("its scale leaves negative halves to round")
        return cls(requantization, op.dtype, raises, multipliers, drops, False, short)
