"""A requantization as a line with no addend, for kernels that hold 8-bit weights in 16 bits.

Multiplying a channel's weights by a gain spreads its sums that far apart, so that its bias can
place the line to a fraction of an accumulator. Each gain gives other fractions, and one of them
nearly always lies in the narrow range that is right.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from nnkiln.backend.kernels.requantizers.staircase import Staircase, real_scales
from nnkiln.ir import Array

_HALF = 2**31
_MOST_SHIFT = 20
_TILTS = np.array([0, 1, -1, 4, -4, 16, -16, 64, -64]) / 1024
"""In accumulators over the whole staircase. Where the true slope leaves no room, these may."""
_TRIALS_AT_ONCE = 128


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
    rises = (staircase.levels + lift << 32 + shift)[:, None]
    trials = np.array(list(product(_TILTS, range(most_gain, 0, -1))))
    tried = 0
    # Where negative ties round down, most channels have no line at all, and the search gives up.
    while left.size and tried < len(trials) and left.size <= 4 + len(low) * 8 / (tried + 8):
        # The axes are the step, the trial and the channel.
        some = trials[tried:][: -(-_TRIALS_AT_ONCE // left.size)]
        tried += len(some)
        tilt, gain, scale = some[:, :1], some[:, 1:].astype(np.int64), scales[left]
        thresholds, lowest, highest = staircase.thresholds[:, None, left], low[left], high[left]
        real = np.ldexp(scale * (1 + tilt * scale / len(rises)) / gain, 32 + shift)
        slope = np.rint(real).clip(1, _HALF - 1).astype(np.int64)
        # Each step bounds the offset from below, and the accumulator before it from above.
        needed = -(-rises // slope) - gain * thresholds
        least = needed.max(0, initial=-(2**62), where=thresholds <= highest)
        most = needed.min(0, initial=2**62, where=thresholds > lowest) + gain - 1
        fits = (least <= most) & (least >= -_HALF - gain * lowest)
        fits &= least < _HALF - gain * highest
        trial, channel = fits.argmax(0)[fits.any(0)], np.flatnonzero(fits.any(0))
        found, left = left[channel], np.delete(left, channel)
        gains[found], offsets[found] = gain[trial, 0], least[trial, channel]
        slopes[found] = slope[trial, channel]
    if left.size:
        return None

    witnesses = staircase.witnesses()
    results = ((gains * witnesses + offsets) * slopes >> 32 + shift) - lift
    clamped = results.clip(requantization.minimum, requantization.maximum)
    exact = np.array_equal(clamped, requantization.apply(witnesses))
    return GainLine(gains, offsets, slopes, shift) if exact else None
