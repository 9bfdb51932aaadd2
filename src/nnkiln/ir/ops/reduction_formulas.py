"""Formulas along an axis: reductions, cumulative sums and normalizations.

Each takes a `Call` and the number of elements that it reduces.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkiln.ir.ops import fixed_point as fp
from nnkiln.ir.ops.arithmetic import integer_softmax
from nnkiln.ir.ops.formula import (
    INT32,
    Term,
    apply,
    clamp,
    maximum,
    minimum,
    position,
    select,
    wrapping,
)
from nnkiln.ir.ops.scaled_functions import Call, rescaled_sum
from nnkiln.ir.ops.softmax import DIFFERENCE_FRACTION_BITS, below_greatest, total_of_powers


def _reduction(name: str) -> Callable[[Call, int], Term]:
    return lambda call, count: apply(name, call.operands[0])


def _sum(call: Call, count: int) -> Term:
    (source,) = call.inputs
    if source.dtype.itemsize > 2:
        return fp.reduce_sum(call.operands[0])
    scale = fp.checked_split(source.scale / call.output.scale)
    return fp.saturated(fp.rescale(fp.reduce_sum(call.steps), *scale), call.output)


def _product(call: Call, count: int) -> Term:
    return wrapping(lambda x: apply("reduce_product", x), call.operands[0])


def _first_at(extreme: str) -> Callable[[Call, int], Term]:
    def first(call: Call, count: int) -> Term:
        (x,) = call.operands
        found = apply("reduce_min", select(x.equals(apply(extreme, x)), position(), count))
        # Only where every value is NaN is none equal to the extreme.
        return select(found < count, found, 0) if x.dtype.kind == "f" else found

    return first


def running_sum(call: Call, exclusive: bool) -> Term:
    def running(x: Term) -> Term:
        x = x.named("addend")
        before = apply("exclusive_sum", x)
        return before if exclusive else before + x

    if call.output.dtype != np.int8:
        return wrapping(running, call.operands[0])
    return rescaled_sum(wrapping(running, call.steps), call)


def _unit_length(call: Call, count: int) -> Term:
    if call.output.dtype.kind == "f":
        (x,) = call.operands
        return x / maximum(apply("sqrt", fp.reduce_sum(x * x)), 1e-6).named("length")
    x = call.steps
    multiplier, shift = fp.inverse_square_root(fp.reduce_sum(x * x))
    # The reference's int8 method rounds once where it can, and its uint8 method twice.
    value, shift = (x, shift + 7) if call.output.dtype == np.int8 else (x * 128, shift)
    steps = fp.rescale(value, multiplier.named("multiplier"), shift.named("shift"))
    return fp.saturated(steps, call.output)


def _log_softmax(call: Call, count: int) -> Term:
    if call.output.dtype.kind == "f":
        below = below_greatest(call.operands[0])
        return -below - apply("log", fp.reduce_sum(apply("exp", -below))).named("logarithm")
    softmax = integer_softmax(call.inputs[0], 1.0)
    below = below_greatest(call.operands[0].to(INT32))
    logarithm = fp.logarithm(total_of_powers(softmax.powers(below), count)).named("logarithm")
    scaled = fp.rescale(-minimum(below, softmax.radius), softmax.multiplier, softmax.shift)
    # Anything below -16 saturates, and stopping there keeps the difference within 32 bits.
    least = -16 << DIFFERENCE_FRACTION_BITS
    steps = fp.rounding_shift(maximum(scaled, least) - logarithm, DIFFERENCE_FRACTION_BITS - 4)
    steps = select(below > softmax.radius, -255, clamp(steps, -255, 0))
    return steps + int(np.iinfo(call.output.dtype).max)


REDUCTIONS: dict[str, Callable[[Call, int], Term]] = {
    "ARG_MAX": _first_at("reduce_max"),
    "ARG_MIN": _first_at("reduce_min"),
    "L2_NORMALIZATION": _unit_length,
    "LOG_SOFTMAX": _log_softmax,
    "REDUCE_ALL": _reduction("reduce_min"),
    "REDUCE_ANY": _reduction("reduce_max"),
    "REDUCE_MAX": _reduction("reduce_max"),
    "REDUCE_MIN": _reduction("reduce_min"),
    "REDUCE_PROD": _product,
    "SUM": _sum,
}
