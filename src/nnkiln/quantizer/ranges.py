"""Estimate the range of real values that a tensor's integers should cover."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nnkiln.ir import Array, Quantization
from nnkiln.support.options import Estimator

Range = tuple[float, float]
"""It always holds 0."""

_DROPPED_BITS = 18
_TAIL = 1e-4
"""The share of the values that `percentile` leaves out at each end."""
_CANDIDATES = np.geomspace(1, 1 / 64, 97)
_INT16_HEADROOM = 2
"""One bit of the sixteen is kept for values beyond any in the samples."""
_LEAST_SCALE = 1e-12


class Histogram:
    """A float's leading bits choose its bin, 3% wide, so no range is needed beforehand."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._counts = np.zeros(2 ** (32 - _DROPPED_BITS), np.int64)

    def add(self, values: Array) -> bool:
        """Count the values if they are all finite, and say whether they were."""
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            return False
        self.low, self.high = min(self.low, low), max(self.high, high)
        np.add.at(self._counts, np.ravel(values).view(np.uint32) >> _DROPPED_BITS, 1)
        return True

    def estimate(self, estimator: Estimator, needed: Range) -> Range:
        """For 8 bits. Values beyond `needed` may saturate at no cost."""
        low, high = max(self.low, needed[0]), min(self.high, needed[1])
        # Zeros are stored exactly, whatever the range.
        bins = np.setdiff1d(np.flatnonzero(self._counts), [0, len(self._counts) // 2])
        if estimator == "minmax" or not bins.size:
            return low, high
        middles = ((2 * bins + 1) << (_DROPPED_BITS - 1)).astype(np.uint32).view(np.float32)
        values, counts = np.clip(middles.astype(np.float64), low, high), self._counts[bins]
        if estimator == "percentile":
            ends = np.quantile(values, [_TAIL, 1 - _TAIL], weights=counts, method="inverted_cdf")
            return min(float(ends[0]), 0), max(float(ends[1]), 0)
        lows, highs = low * _CANDIDATES[:, None], high * _CANDIDATES[:, None]
        below = np.maximum(lows - values, 0) ** 2 @ counts
        above = np.maximum(values - highs, 0) ** 2 @ counts
        rounding = counts.sum() * ((highs.T - lows) / 255) ** 2 / 12
        first, second = divmod(int((below[:, None] + above + rounding).argmin()), len(highs))
        return lows[first].item(), highs[second].item()


def extent(values: Array) -> Range:
    finite = values[np.isfinite(values)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))


def union(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def with_headroom(span: Range) -> Range:
    return span[0] * _INT16_HEADROOM, span[1] * _INT16_HEADROOM


def covering(span: Range, dtype: np.dtype[Any]) -> Quantization:
    """16 bits have no zero point. A tensor that was always 0 gets the range 0 to 1."""
    low, high = span if any(span) else (0, 1)
    scale = max(-low, high) / 32767 if dtype == np.int16 else (high - low) / 255
    scale = float(np.float32(max(scale, _LEAST_SCALE)))
    return Quantization((scale,), (0 if dtype == np.int16 else round(-low / scale) - 128,))


def covered(quantization: Quantization, dtype: np.dtype[Any]) -> Range:
    limits, (scale,), (zero,) = np.iinfo(dtype), quantization.scales, quantization.zero_points
    return (max(limits.min, -32767) - zero) * scale, (limits.max - zero) * scale
