"""An elementwise operator as a formula of 32-bit values, for a vector unit to translate."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.requantizers.linear_sum import fit_linear_sum
from nnkiln.backend.lowering import core
from nnkiln.ir.ops.fixed_point import requantized
from nnkiln.ir.ops.formula import FLOAT32, INT32, Term, clamp, extremes, operand, select, terms_of
from nnkiln.ir.ops.requantization import Rounding

_INT8 = np.dtype(np.int8)


@lru_cache(maxsize=8)
def lane_formula(op: core.CoreOperator, saturating: bool = False, flushing: bool = False) -> Term:
    """With `saturating`, the caller narrows so that a clamp to the whole of int8 is not needed.

    With `flushing`, the unit takes subnormal floats for zero. An add is two multiplications and a
    shift where that is proved exact.
    """
    if isinstance(op, core.Formula):
        if op.reduces:
            raise Declined("it reduces along the channels")
        if flushing and any(map(_magnifies, terms_of(op.term))):
            raise Declined("the vector unit would compare its subnormal values as zeros")
        return op.term
    assert isinstance(op, core.Add | core.Multiply)
    stored = [operand(index, _INT8).to(INT32) for index in range(2)]
    left, right = (value - zero for value, zero in zip(stored, op.zero_points, strict=True))
    limits = op.arithmetic.requantization if isinstance(op, core.Add) else op.requantization
    if isinstance(op, core.Add) and (line := fit_linear_sum(op)):
        total = stored[0] * line.factors[0] + stored[1] * line.factors[1] + line.addend
        bounds, shifted = (limits.minimum, limits.maximum), total >> line.shift
        return shifted if saturating and bounds == extremes(_INT8) else clamp(shifted, *bounds)
    if limits.rounding is not Rounding.TWICE:
        raise Declined("it rounds in its own way")
    if isinstance(op, core.Add):
        return op.arithmetic.formula(left, right)
    product = requantized(left * right, limits)
    if isinstance(op, core.Prelu):
        return select(left < 0, product, requantized(left, op.rectified))
    return product


def _magnifies(term: Term) -> bool:
    """Whether a comparison of floats chooses between constants, as in SIGN."""
    if term.primitive != "select":
        return False
    condition, *choices = term.arguments
    real = any(side.dtype == FLOAT32 for side in condition.arguments)
    return real and all(choice.primitive == "constant" for choice in choices)
