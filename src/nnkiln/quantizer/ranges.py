"""Estimate the range of real values that a tensor's integers should cover."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
_MOST = 1e37
_LEAST_MASK, _MASK_GAP = 50, 3
"""A mask's values are at least this far below 0, and this many times as far as any other."""


class Histogram:
    """A float's leading bits choose its bin, 3% wide, so no range is needed beforehand."""

    def __init__(self, values: Array | None = None) -> None:
        self.low = self.high = 0.0
        """The extremes, which may be infinite."""
        self.has_nan = False
        self._counts = np.zeros(2 ** (32 - _DROPPED_BITS), np.int64)
        if values is not None:
            self.add(values)

    @classmethod
    def pooled(cls, parts: Sequence[Histogram]) -> Histogram:
        whole = cls()
        for part in parts:
            whole.low, whole.high = min(whole.low, part.low), max(whole.high, part.high)
            whole.has_nan |= part.has_nan
            whole._counts += part._counts
        return whole

    def add(self, values: Array) -> None:
        low, high = float(values.min()), float(values.max())
        if math.isnan(low):
            self.has_nan = True
            self.add(np.where(np.isnan(values), 0, values))
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        np.add.at(self._counts, np.ravel(values).view(np.uint32) >> _DROPPED_BITS, 1)

    @property
    def greatest(self) -> float:
        return max(-self.low, self.high)

    @property
    def least(self) -> float:
        """The least magnitude but 0, or a little less."""
        return float(np.abs(_floats(self._bins())).min(initial=_MOST))

    @property
    def unmasked_low(self) -> float | None:
        """If some values lie far below all the rest, as a mask's do, a bound on the rest."""
        if self.low > -_LEAST_MASK:
            return None
        bins = self._bins()
        bins = bins[_floats(bins) < 0]
        depths = -_floats(bins)
        rest = np.concatenate([[0], -_floats(bins[:-1] + 1)])
        apart = (depths >= _LEAST_MASK) & (depths >= _MASK_GAP * np.maximum(rest, self.high))
        return -float(rest[apart][0]) if apart.any() else None

    def _bins(self) -> Array:
        """Those that hold something other than 0, which is stored exactly whatever the range."""
        bins = np.flatnonzero(self._counts)
        return np.asarray(bins[bins % (len(self._counts) // 2) > 0])

    def distribution(self) -> tuple[Array, Array]:
        """The middle of each bin but that of 0, and how many values it has."""
        bins = self._bins()
        return _floats(bins + 0.5 * np.isfinite(_floats(bins))), self._counts[bins]

    def estimate(self, estimator: Estimator, needed: Range) -> Range:
        """For 8 bits. Values beyond `needed` may saturate at no cost."""
        low, high = max(self.low, needed[0], -_MOST), min(self.high, needed[1], _MOST)
        middles, counts = self.distribution()
        if estimator == "minmax" or not counts.size:
            return low, high
        values = np.clip(middles, low, high)
        if estimator == "percentile":
            ends = np.quantile(values, [_TAIL, 1 - _TAIL], weights=counts, method="inverted_cdf")
            return min(float(ends[0]), 0), max(float(ends[1]), 0)
        lows, highs = low * _CANDIDATES[:, None], high * _CANDIDATES[:, None]
        below = np.maximum(lows - values, 0) ** 2 @ counts
        above = np.maximum(values - highs, 0) ** 2 @ counts
        rounding = counts.sum() * ((highs.T - lows) / 255) ** 2 / 12
        first, second = divmod(int((below[:, None] + above + rounding).argmin()), len(highs))
        return lows[first].item(), highs[second].item()


def _floats(bins: Array) -> Array:
    """The value nearest to 0 in each bin."""
    return np.asarray(bins * 2**_DROPPED_BITS, np.uint32).view(np.float32).astype(np.float64)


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
