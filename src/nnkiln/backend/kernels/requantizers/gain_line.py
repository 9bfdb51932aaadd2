"""A requantization as a line with no addend, for kernels that hold 8-bit weights in 16 bits.

Multiplying a channel's weights by a gain spreads its sums that far apart, so that its bias can
place the line to a fraction of an accumulator. Each gain gives other fractions, and one of them
nearly always lies in the narrow range that is right.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.requantizers.staircase import Staircase, real_scales
from nnkiln.ir import Array

_HALF = 2**31
_MOST_SHIFT = 20


@dataclass(frozen=True, eq=False)
class GainLine:
    """`((gain * x + offset) * slope >> 32) >> shift` is the output plus a lift, before clamping."""

    gains: Array
    offsets: Array
    slopes: Array
    shift: int


def fit_gain_line(staircase: Staircase, most_gain: int, lift: int = 0) -> GainLine | None:
    """Find a line for each channel, and prove it at both sides of every step and at both ends."""
    requantization, low, high = staircase.requantization, staircase.low, staircase.high
    scales = np.broadcast_to(real_scales(requantization), low.shape)
    first, last = requantization.apply(np.stack([low, high]))
    left = np.flatnonzero(first != last)
    # The steepest channel has room for the upper three quarters of the gains.
    steepest = scales[left].max(initial=0) / (most_gain / 4)
    shift = min(-int(np.frexp(steepest)[1]) - 1, _MOST_SHIFT) if left.size else 0
    if shift < 0 or not staircase.whole:
        return None

    # A channel with no step ignores its sums.
    gains, slopes = np.zeros_like(low), np.full_like(low, 2**30)
    offsets = first + lift << shift + 2
    rises = staircase.levels + lift << 32 + shift
    for gain in range(most_gain, 0, -1):
        if not left.size:
            break
        thresholds, lowest, highest = staircase.thresholds[:, left], low[left], high[left]
        slope = np.rint(np.ldexp(scales[left] / gain, 32 + shift)).clip(1, _HALF - 1)
        # Each step bounds the offset from below, and the accumulator before it from above.
        needed = -(-rises // slope.astype(np.int64)) - gain * thresholds
        least = needed.max(0, initial=-(2**62), where=thresholds <= highest)
        most = needed.min(0, initial=2**62, where=thresholds > lowest) + gain - 1
        fits = (least <= most) & (least >= -_HALF - gain * lowest)
        fits &= least < _HALF - gain * highest
        found = left[fits]
        gains[found], offsets[found], slopes[found] = gain, least[fits], slope[fits]
        left = left[~fits]
    if left.size:
        return None

    witnesses = staircase.witnesses()
    results = ((gains * witnesses + offsets) * slopes >> 32 + shift) - lift
    clamped = results.clip(requantization.minimum, requantization.maximum)
    exact = np.array_equal(clamped, requantization.apply(witnesses))
    return GainLine(gains, offsets, slopes, shift) if exact else None
