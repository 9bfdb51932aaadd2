"""Formulas for the reference's fixed-point functions. Qm.n has m integer and n fraction bits."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnkiln.ir import Array, Tensor
from nnkiln.ir.ops.formula import (
    FLOAT32,
    INT32,
    Term,
    Value,
    apply,
    clamp,
    constant,
    evaluate,
    extremes,
    look_up,
    maximum,
    minimum,
    operand,
    select,
    wrapping,
)
from nnkiln.ir.ops.requantization import Requantization, split_scale

ONE = 2**31 - 1
"""As near as Q0.31 comes."""


def fixed(real: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(real, fraction_bits))


def checked_split(scale: float) -> tuple[int, int]:
    """`split_scale`, or ValueError for a ratio of scales that 32-bit arithmetic cannot serve."""
    if not 0 <= scale < 2**30 - 1:
        raise ValueError("its output scale is too small for its inputs' scales")
    return split_scale(scale)


def multiply(a: Term, b: Value) -> Term:
    """The product's integer bits are the sum of its factors'."""
    return apply("multiply_q31", a, b)


def rescale(value: Term, multiplier: Term | int, shift: Term | int) -> Term:
    """Multiply by `multiplier * 2**(shift - 31)`. The shift must be within 31 of 0."""
    return (
        value if (multiplier, shift) == (2**30, 1) else apply("rescale", value, multiplier, shift)
    )


def rescale_far(value: Term, multiplier: Term | int, shift: Term) -> Term:
    """`rescale` for a shift that may be below -31, where everything rounds to 0."""
    factor = multiplier if isinstance(multiplier, Term) else constant(multiplier, INT32)
    return rescale(value, select(shift < -31, 0, factor), maximum(shift, -31))


def rounding_shift(value: Term, bits: int) -> Term:
    """Divide by a power of two, rounding halves away from zero."""
    if not bits:
        return value
    return (((value - (value < 0).to(value.dtype)) >> (bits - 1)) + 1) >> 1


def centred(index: int, tensor: Tensor) -> Term:
    """An operand less its zero point."""
    value, zero_point = operand(index, tensor.dtype).to(INT32), tensor.zero_point
    if zero_point and tensor.dtype == INT32:
        return wrapping(Term.__sub__, value, constant(zero_point, INT32))
    return value - zero_point


def stored(steps: Term, zero_point: int, low: int, high: int) -> Term:
    """Add the zero point and clamp. Clamping first keeps the addition from overflowing."""
    bounds = (max(low - zero_point, -ONE - 1), min(high - zero_point, ONE))
    return clamp(steps, *bounds) + zero_point


def saturated(steps: Term, output: Tensor) -> Term:
    return stored(steps, output.zero_point, *extremes(output.dtype))


def requantized(value: Term, requantization: Requantization) -> Term:
    (multiplier,), (shift,) = requantization.multipliers, requantization.shifts
    bounds = (requantization.minimum, requantization.maximum)
    return stored(rescale(value, multiplier, shift), requantization.zero_point, *bounds)


def reduce_sum(values: Term) -> Term:
    return wrapping(lambda unsigned: apply("reduce_sum", unsigned), values)


def exponential(value: Term, fraction_bits: int) -> Term:
    """Take a value of at most 0 to its exponential in Q0.31.

    It splits into a part in [-1/4, 0), which takes a Taylor series about -1/8, and whole
    quarters, each bit of which contributes one constant factor.
    """
    quarter = 1 << (fraction_bits - 2)
    part = (value & (quarter - 1)) - quarter
    quarters = (part - value) >> (fraction_bits - 2)
    x = part * 2 ** (31 - fraction_bits) + fixed(1 / 8)
    square = multiply(x, x)
    high_terms = rounding_shift(multiply(square, square), 2) + multiply(square, x)
    series = x + rounding_shift(multiply(high_terms, fixed(1 / 3)) + square, 1)
    centre = fixed(math.exp(-1 / 8))
    result = multiply(series, centre) + centre
    for bit in range(33 - fraction_bits):
        factor = fixed(math.exp(-(2**bit) / 4))
        result = select((quarters & 1 << bit).differs(0), multiply(result, factor), result)
    return select(value.equals(0), ONE, result)


def twice_reciprocal(half: Term) -> Term:
    """Give 2/d in Q2.29 from d/2 in Q0.31, for d in [1, 2), by three Newton steps."""
    estimate = multiply(half, fixed(-32 / 17, 29)) + fixed(48 / 17, 29)
    for _ in range(3):
        estimate = estimate.named("estimate")
        estimate = estimate + multiply(estimate, fixed(1, 29) - multiply(half, estimate)) * 4
    return estimate.named("estimate")


def reciprocal(half: Term) -> Term:
    """Give 1/d in Q0.31 from d/2 in Q0.31, for d in [1, 2)."""
    estimate = twice_reciprocal(half)
    return select(estimate < 2**30, estimate * 2, ONE).named("reciprocal")


def half_of_one_plus(fraction: Term) -> Term:
    return (fraction >> 1) + 2**30


def normalized(positive: Term) -> tuple[Term, Term]:
    """Shift a value's highest bit up to bit 30. Give that, and by how many places."""
    places = (apply("leading_zeros", positive) - 1).named("headroom")
    return (positive << places).named("normalized"), places


def inverse_square_root(value: Term) -> tuple[Term, Term]:
    """Give a multiplier and a shift for 1/sqrt(value). Values below 1 count as 1."""
    pairs = ((apply("leading_zeros", maximum(value, 1)) - 3) >> 1).named("pairs")
    raised = maximum(value, 0) << maximum(pairs, 0) * 2
    halved = rounding_shift(select(pairs < 0, value >> 2, raised) >> 1, 1).named("halved")
    # Five Newton steps in Q3.28, from 1.
    root = constant(fixed(1, 28), INT32)
    for _ in range(5):
        cube = clamp(multiply(multiply(root, root), root), -(2**25), 2**25 - 1) * 64
        root = ((multiply(root, fixed(1.5, 28)) - multiply(halved, cube)) * 8).named("root")
    multiplier = multiply(root, fixed(math.sqrt(0.5))) << maximum(pairs - 11, 0)
    small = value <= 1
    return select(small, ONE, multiplier), select(small, 0, minimum(pairs - 11, 0))


def logarithm(value: Term) -> Term:
    """Take a Q12.19 value of at least 1 to its logarithm in Q5.26.

    Powers of sqrt(2) bring it into [sqrt(1/2), 1), where a rational function serves.
    """
    root_half, fourth_root = fixed(math.sqrt(0.5)), 2**0.25
    raised, places = normalized(value)
    _, other_places = normalized(multiply(value, root_half))
    scaled = multiply(raised, root_half)
    r = minimum(scaled.to(np.uint32) * 2, value.to(np.uint32) << other_places)
    r = minimum(r, ONE).to(INT32).named("reduced")
    doublings = maximum((11 - places) * 2**25 + 2**23, (12 - other_places) * 2**25 - 2**23)

    centre = fixed(1 / fourth_root)
    mean = ((r.to(np.uint32) + (centre + 1)) >> 1).to(INT32)
    q = ((r - centre) * 2).named("deviation")
    square = multiply(q, q).named("square")
    above = multiply(q, r) + multiply(multiply(q, square), fixed(11 / 240 * fourth_root))
    inner = q + multiply(square, fixed(fourth_root / 20)) + fixed(2 / fourth_root - fourth_root)
    below = multiply(mean, inner) + multiply(q, fixed(fourth_root / 4))
    rest = multiply(rounding_shift(above, 6), reciprocal(half_of_one_plus(below)))
    return (multiply(doublings, fixed(math.log(2))) + rest) * 2


Span = tuple[float, int]
"""The scale and zero point of 16-bit values."""


def interpolation_table(function: Callable[[Term], Term], source: Span, result: Span) -> Array:
    """Sample a float function at 513 points, each moved by half the error at the next midpoint."""

    def rounded(values: Array) -> Array:
        whole: Array = np.trunc(values.astype(np.float64) + np.copysign(0.5, values))
        return whole.astype(np.float32)

    def ends(scale: float, zero_point: int) -> Array:
        return np.float32(scale) * (np.array([-32768, 32767], np.float32) - zero_point)

    with np.errstate(all="ignore"):
        (low, high), gain = ends(*source), 65536 / np.diff(ends(*result))
        step = (high - low) / 512
        points = low + np.arange(513, dtype=np.float32) * step
        formula = function(operand(0, FLOAT32))
        samples, middles, last = (
            evaluate(formula, [where]) * gain for where in (points, points[:-1] + step / 2, high)
        )
        starts = rounded(samples[:-1])
        errors = rounded((samples[1:] + starts) / 2) - rounded(middles)
        table = np.append(
            starts - np.nan_to_num(rounded(errors / 2), posinf=0, neginf=0), rounded(last)
        )
    return np.array(np.clip(np.nan_to_num(table), -32768, 32767), np.int16)


def interpolated(table: Array, value: Term) -> Term:
    """Look a 16-bit value up in an `interpolation_table`."""
    index = ((value >> 7) + 256).named("index")
    base = look_up(table, index).to(INT32).named("base")
    slope = (look_up(table, index + 1).to(INT32) - base).to(np.int16).to(INT32)
    return (base + ((slope * (value & 127) + 64) >> 7)).to(np.int16).to(INT32)
