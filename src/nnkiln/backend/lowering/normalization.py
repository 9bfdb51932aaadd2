"""Extend L2 normalization to a whole layer normalization, where that can be proved the same."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.ir.ops import Window, fixed_point
from nnkiln.ir.ops.formula import (
    INT32,
    Term,
    clamp,
    evaluate,
    look_up,
    operand,
    position,
    select,
    substitute,
)
from nnkiln.ir.ops.requantization import Rounding

_INT8 = np.dtype(np.int8)
_MOST_OFFSET = 126
"""A value then moves by at most 254, which two saturating sums of bytes can do."""
_ONE = 1 << core.Gains.BITS


def after_centring(
    op: core.UnitLength, mean: core.Convolution, difference: core.Add
) -> core.UnitLength | None:
    """The difference must need no rescaling, as when its operands and it have one scale."""
    stored = np.arange(-128, 128)
    offset = difference.zero_points[1] - difference.zero_points[0] + op.zero_point
    plain = np.clip(np.subtract.outer(stored, stored) + offset, -128, 127)
    if abs(offset) > _MOST_OFFSET or not np.array_equal(difference.results(), plain):
        return None
    centring = core.Centring(int(mean.folded_bias[0]), mean.requantization, offset)
    x = operand(0, _INT8).to(INT32)
    total = fixed_point.reduce_sum(x) + centring.bias
    average = fixed_point.requantized(total, centring.requantization).named("mean")
    centred = clamp(x - average + offset, -128, 127).to(_INT8)
    return replace(op, term=substitute(op.term, centred), centring=centring)


def before_gains(op: core.UnitLength, scaling: core.Depthwise) -> core.UnitLength | None:
    """Fit a line to each channel, on each side of zero, and try it on all 256 values."""
    scale = scaling.requantization
    if scaling.window != Window() or not scaling.plain or scale.rounding is not Rounding.TWICE:
        return None
    values = np.arange(-128, 128)[:, None]
    weights = scaling.centred_weights.ravel().astype(np.int64)
    sums = values * weights + scaling.folded_bias
    expected = scale.apply(sums)
    factors = np.ldexp(np.array(scale.multipliers, float), np.array(scale.shifts) - 31) * _ONE
    if np.abs(sums * factors).max() > 2**30:
        return None
    slopes = np.rint(weights * factors).astype(np.int64)
    least = (expected - scale.zero_point) * _ONE - _ONE // 2 - values * slopes
    above, below = (
        np.rint(scaling.folded_bias * factors)
        .astype(np.int64)
        .clip(
            least.max(0, initial=-(2**31), where=side & (expected > -128)),
            least.min(0, initial=2**31, where=side & (expected < 127)) + _ONE - 1,
        )
        for side in (sums >= 0, sums < 0)
    )
    gains = core.Gains(np.array([slopes, above, below - above], np.int32), scale.zero_point)
    term = _with_gains(operand(0, _INT8), gains)
    inputs = np.broadcast_to(values.astype(_INT8), sums.shape)
    if not np.array_equal(evaluate(term, [inputs]), expected):
        return None
    return replace(op, term=_with_gains(op.term, gains), gains=gains)


def _with_gains(unit: Term, gains: core.Gains) -> Term:
    slope, addend, kink = (look_up(row, position()) for row in gains.lines)
    line = (unit.to(INT32) * slope + addend).named("line")
    return clamp((line + select(line < 0, kink, 0) + gains.lift) >> gains.BITS, -128, 127).to(_INT8)
