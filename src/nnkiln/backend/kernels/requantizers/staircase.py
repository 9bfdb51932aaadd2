"""The reference requantization as a staircase, against which cheaper ones are proved.

Over the accumulators that a channel can reach, the reference never falls and takes at most 256
values. Another function that never falls, and agrees with it on both sides of every step and at
both ends, agrees with it everywhere. For a 16-bit output, only a sample of steps is found.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array
from nnkiln.ir.ops import Requantization


@dataclass(frozen=True, eq=False)
class Staircase:
    """Arrays have one column for each channel."""

    requantization: Requantization
    low: Array
    high: Array
    levels: Array
    """Each output above the lowest, as a column."""
    thresholds: Array
    """The first accumulator from `low` on that gives at least each level; `high + 1` if none."""

    @property
    def whole(self) -> bool:
        """Whether it has every step."""
        return len(self.levels) == self.requantization.maximum - self.requantization.minimum

    def witnesses(self) -> Array:
        """The accumulators at which a function that never falls must be checked."""
        sides = np.vstack([self.low, self.thresholds - 1, self.thresholds, self.high])
        reachable: Array = np.clip(sides, self.low, self.high)
        return reachable


def real_scales(requantization: Requantization) -> Array:
    multipliers = np.array(requantization.multipliers, float)
    scales: Array = np.ldexp(multipliers, np.array(requantization.shifts) - 31)
    return scales


def find_staircase(requantization: Requantization, low: Array, high: Array) -> Staircase:
    """Locate every step by bisection. `requantization.rises_over(low, high)` must hold."""
    apart = (requantization.maximum - requantization.minimum) // 256 + 1
    levels = np.arange(requantization.minimum + 1, requantization.maximum + 1, apart)[:, None]
    scales = np.maximum(real_scales(requantization), 2.0**-46)
    guess = np.rint((levels - requantization.zero_point - 0.5) / scales).astype(np.int64)

    def reached(accumulators: Array) -> Array:
        reaches = requantization.apply(np.clip(accumulators, low, high)) >= levels
        answer: Array = (accumulators > high) | (reaches & (accumulators >= low))
        return answer

    # Rounding moves a step only a little from where the real scale puts it. Where that
    # bracket fails, the search falls back on the whole range.
    below, above = np.clip(guess - 2, low - 1, high), np.clip(guess + 2, low, high + 1)
    below, above = (
        np.where(reached(below), low - 1, below),
        np.where(reached(above), above, high + 1),
    )
    while (above - below).max(initial=0) > 1:
        middle = (below + above) >> 1
        rose = reached(middle)
        below, above = np.where(rose, below, middle), np.where(rose, middle, above)
    return Staircase(requantization, low, high, levels, above)
