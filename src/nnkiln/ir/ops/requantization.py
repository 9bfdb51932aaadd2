"""Fixed-point rescaling, as TensorFlow Lite Micro's reference kernels do it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from nnkiln.ir import Array


def wrap32(values: Array) -> Array:
    """Reduce 64-bit integers as a 32-bit register would."""
    return values.astype(np.int32).astype(np.int64)


def split_scale(scale: float) -> tuple[int, int]:
    """Write `scale` as `multiplier * 2**(shift - 31)`, the multiplier in [2**30, 2**31) or 0.

    A negative scale gives the negative of that multiplier.
    """
    fraction, shift = math.frexp(abs(scale))
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (-multiplier if scale < 0 else multiplier, shift) if shift >= -31 else (0, 0)


def doubling_high_multiply(values: Array, multipliers: Array | int) -> Array:
    """Multiply by a fraction of 2**31, rounding halves up."""
    product: Array = (values.astype(np.int64) * multipliers + 2**30) >> 31
    return product


def rounding_shift(values: Array, shifts: Array | int) -> Array:
    """Divide by a power of two, rounding halves away from zero."""
    half = (np.int64(1) << shifts) >> 1
    shifted: Array = (values + half - ((values < 0) & (half > 0))) >> shifts
    return shifted


def rescale(values: Array, multipliers: Array | int, shifts: Array | int) -> Array:
    """Multiply 32-bit values by `multiplier * 2**(shift - 31)`, rounding twice."""
    raised = wrap32(values.astype(np.int64) << np.maximum(shifts, 0))
    return rounding_shift(doubling_high_multiply(raised, multipliers), -np.minimum(shifts, 0))


def shorten(multipliers: Array) -> Array:
    """Round multipliers to the 15 bits with which the reference rescales 64-bit sums."""
    short: Array = np.minimum((multipliers + 2**15) >> 16, 2**15 - 1)
    return short


def rescale_wide(values: Array, multipliers: Array, shifts: Array) -> Array:
    """Multiply 64-bit values by a shortened multiplier, rounding once with halves up."""
    return wrap32((values * shorten(multipliers) + (1 << (14 - shifts))) >> (15 - shifts))


def rescale_once(values: Array, multipliers: Array, shifts: Array) -> Array:
    """Multiply 32-bit values by the whole multiplier, rounding halves away from zero."""
    return rounding_shift(values * multipliers, 31 - shifts)


class Rounding(Enum):
    TWICE = auto()
    """Sums wrap at 32 bits, and `rescale` scales them."""
    ONCE = auto()
    """Sums wrap at 32 bits, and `rescale_once` scales them."""
    DOWN = auto()
    """Sums wrap at 32 bits, and their product with the whole multiplier is rounded down."""
    WIDE = auto()
    """Sums have 64 bits, and `rescale_wide` scales them. Shifts are at most `MOST_WIDE_SHIFT`."""


MOST_WIDE_SHIFT = 14


@dataclass(frozen=True)
class Requantization:
    """From accumulators to stored values: rescale, add the zero point, clamp.

    There is one multiplier and shift for the whole tensor, or one for each channel.
    """

    multipliers: tuple[int, ...]
    shifts: tuple[int, ...]
    zero_point: int
    minimum: int
    maximum: int
    rounding: Rounding = Rounding.TWICE

    @classmethod
    def from_scales(
        cls, scales: Sequence[float], zero_point: int, minimum: int, maximum: int
    ) -> Requantization:
        multipliers, shifts = zip(*map(split_scale, scales), strict=True)
        return cls(multipliers, shifts, zero_point, minimum, maximum)

    @property
    def per_channel(self) -> bool:
        return len(self.multipliers) > 1

    def select(self, channels: Sequence[int]) -> Requantization:
        """Keep only these channels, in this order."""
        if not self.per_channel:
            return self
        return replace(
            self,
            multipliers=tuple(self.multipliers[channel] for channel in channels),
            shifts=tuple(self.shifts[channel] for channel in channels),
        )

    def apply(self, accumulators: Array) -> Array:
        """Requantize an array whose last axis is the channel, giving 64-bit integers."""
        scale = np.array(self.multipliers), np.array(self.shifts)
        if self.rounding is Rounding.WIDE:
            scaled = rescale_wide(accumulators, *scale)
        elif self.rounding is Rounding.ONCE:
            scaled = rescale_once(wrap32(accumulators), *scale)
        elif self.rounding is Rounding.DOWN:
            scaled = wrap32(accumulators) * scale[0] >> 31 - scale[1]
        else:
            scaled = rescale(accumulators, *scale)
        clamped: Array = np.clip(scaled + self.zero_point, self.minimum, self.maximum)
        return clamped

    def rises_over(self, low: Array, high: Array) -> Array:
        """For each channel, whether no 32-bit value wraps, so that `apply` never falls between."""
        limit = np.int64(2**31) >> np.clip(self.shifts, 0, 32)
        rises: Array = (low >= -limit) & (high < limit)
        return rises
