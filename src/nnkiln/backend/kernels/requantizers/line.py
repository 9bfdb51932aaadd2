"""A requantization as one straight line, for cores that give the high word of a product."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.requantizers.staircase import Staircase, real_scales
from nnkiln.ir import Array

_HALF = 2**31
_MOST_SHIFT = 22


@dataclass(frozen=True, eq=False)
class Line:
    """`(addend + ((gain * x + offset) * slope >> 32)) >> shift` is the output plus a lift."""

    constants: Array
    """The slope and the addend, in a row for each channel."""
    offsets: Array
    shift: int


def fit_line(staircase: Staircase, gain: int = 1, lift: int = 0) -> Line | None:
    """Find a line that steps where the reference does. The caller checks it for overflow."""
    scales = np.broadcast_to(real_scales(staircase.requantization), staircase.low.shape) / gain
    shift = min(-int(np.frexp(scales.max())[1]) - 1, _MOST_SHIFT)
    reach = gain * np.maximum(-staircase.low, staircase.high)
    if shift < 0 or (reach * np.ldexp(scales, 32 + shift)).max() >= 2**62:
        return None
    rises = (staircase.levels + lift) << (32 + shift)
    thresholds = staircase.thresholds

    # Each step bounds the intercept from below, and the accumulator before it from above.
    options = []
    for rounding in (np.floor, np.ceil):
        slopes = np.minimum(rounding(np.ldexp(scales, 32 + shift)).astype(np.int64), _HALF - 1)
        at_step = rises - thresholds * (gain * slopes)
        least = at_step.max(0, initial=-(2**62), where=thresholds <= staircase.high)
        most = (at_step + gain * slopes).min(0, initial=2**62, where=thresholds > staircase.low) - 1
        least = np.where(least == -(2**62), most - 2**32, least)
        options.append((slopes, least, np.minimum(most, least + 2**32) - least))
    second = options[1][2] > options[0][2]
    slopes, least, slack = (np.where(second, b, a) for a, b in zip(*options, strict=True))
    if slack.min() < 0:
        return None

    # The addend sets the intercept in whole units of 2**32. The offset supplies the fraction.
    rows = []
    columns = (slopes, least, slack, gain * staircase.low)
    for slope, intercept, width, lowest in zip(*(c.tolist() for c in columns), strict=True):
        start = -_HALF - lowest
        further = first_landing(slope, start * slope - intercept, width, 2**32)
        if further is None:
            return None
        offset = start + further
        rows.append((slope, -((offset * slope - intercept) >> 32), offset))
    table = np.array(rows, np.int64)
    return Line(table[:, :2], table[:, 2], shift)


def first_landing(step: int, start: int, width: int, modulus: int) -> int | None:
    """The least n >= 0 with `(start + n * step) % modulus <= width`, in logarithmic time."""
    step, start = step % modulus, start % modulus
    if start <= width:
        return 0
    if step == 0:
        return None
    if 2 * step > modulus:
        return first_landing(modulus - step, width - start, width, modulus)
    # Each lap lands at an offset that itself moves in even steps, modulo the step.
    laps = first_landing(-modulus, start - modulus, width, step)
    return None if laps is None else -((start - (laps + 1) * modulus) // step)
