"""Elementary functions in about 20 instructions, inlined in a formula's loop.

Exp and log are polynomials in fixed point, since an SMMLA takes one cycle and a VFMA three.
Sigmoid, tanh and erfc (for GELU) are tables of cubics. Whatever is out of range, NaN and the
infinities included, fails one test and goes a slower way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.polynomial import polynomial

from nnkiln.backend.kernels.portable import formula
from nnkiln.backend.kernels.syntax import literal
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.ir.ops.formula import terms_of
from nnkiln.targets import Target

_NODES = 0.5 - 0.5 * np.cos(np.pi * (np.arange(32) + 0.5) / 32)
"""Chebyshev's, from 0 to 1. A least-squares fit at them is nearly minimax."""


@dataclass(frozen=True)
class _Curve:
    function: Callable[[float], float]
    reach: int
    """A power of two. The table covers this far on each side of 0."""
    pieces: int
    """Also a power of two."""
    beyond: str
    """C for the function outside the table, and for NaN."""


_CURVES = {
    "logistic": _Curve(lambda x: 1 / (1 + math.exp(-x)), 8, 64, "1.0f / (1.0f + EXP(-x))"),
    "tanh": _Curve(math.tanh, 8, 128, "x < 0.0f ? -1.0f : x > 0.0f ? 1.0f : x"),
    "erfc": _Curve(math.erfc, 4, 128, "x < 0.0f ? 2.0f : x > 0.0f ? 0.0f : x"),
}
INSTRUCTIONS = {"exp": 15, "log": 22, "sqrt": 11} | dict.fromkeys(_CURVES, 19)
"""What each costs, in instructions of average length."""
PORTABLE_INSTRUCTIONS = {"exp": 65, "log": 58, "sqrt": 105, "logistic": 86, "tanh": 89, "erfc": 115}
"""Likewise. They run fewer, but many are divisions and VFMAs."""


@cache
def _cubics(curve: _Curve) -> Array:
    """In powers of x itself. The two pieces that touch 0 are exact there."""
    rows = []
    for piece in range(-curve.pieces // 2, curve.pieces // 2):
        x = (piece + _NODES) * 2 * curve.reach / curve.pieces
        y, origin = np.array([curve.function(each) for each in x]), curve.function(0)
        if piece in (-1, 0):
            rows.append([origin, *polynomial.polyfit(x, (y - origin) / x, 2)])
        else:
            # The terms nearly cancel, so each lower one makes up for the rounding of those above.
            rows.append([])
            for degree in (3, 2, 1, 0):
                rows[-1].insert(0, float(np.float32(polynomial.polyfit(x, y, degree)[-1])))
                y = y - rows[-1][0] * x**degree
    return np.array(rows, np.float32)


def _horner(unit: Unit, excess: Array, degree: int, offset: int) -> str:
    """C for `offset` plus, in Q23, the polynomial in `centred` that has these values at the nodes.

    At a fraction of 0 it gives exactly `offset`, so that exp(0) is 1.
    """
    fitted = polynomial.polyfit(_NODES - 0.5, excess, degree)
    factors = [round(each * 2**23) for each in fitted[:0:-1]]
    at_zero = 0
    for factor in (*factors, 0):
        at_zero = factor + ((1 - at_zero) >> 1)
    step = unit.library("multiply_add_high")
    lines = [f"int32_t sum = {factors[0]};"]
    lines += [f"sum = {step}(sum, centred, {each});" for each in (*factors[1:], offset - at_zero)]
    return "\n    ".join(lines)


def add_function(unit: Unit, primitive: str) -> str:
    """Add the quick form of one of `INSTRUCTIONS`, and give its name."""
    one = 127 << 23
    if primitive == "sqrt":
        return unit.library("fpu_sqrt_f32")
    if primitive == "exp":
        horner = _horner(unit, 2**_NODES - 1 - _NODES, 5, one)
        return unit.library("fixed_point_exp_f32", horner=horner)
    if primitive == "log":
        horner = _horner(unit, np.log2(1 + _NODES) - _NODES, 7, -one)
        return unit.library("fixed_point_log_f32", horner=horner)
    curve = _CURVES[primitive]
    beyond, ignored = curve.beyond, 24 - curve.pieces.bit_length()
    if "EXP" in beyond:
        beyond = beyond.replace("EXP", add_function(unit, "exp"))
    return unit.library(
        "piecewise_cubic_f32",
        name=primitive,
        table=unit.constant(primitive, _cubics(curve)),
        shift=literal(3.0 * curve.reach),
        first=int(np.float32(2 * curve.reach).view(np.int32)) >> ignored,
        ignored=ignored,
        pieces=curve.pieces,
        beyond=beyond,
    )


class Formula(formula.Formula):
    """With `small_code` it calls the portable functions, which have no tables."""

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Formula]]:
        assert isinstance(step.op, core.Formula)
        if any(term.primitive in INSTRUCTIONS for term in terms_of(step.op.term)):
            yield from (partial(cls, step, target, small_code) for small_code in (False, True))

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if small_code:
            self.calls = self.calls | {
                name: replace(self.calls[name], instructions=instructions)
                for name, instructions in PORTABLE_INSTRUCTIONS.items()
            }
        else:
            self.name = "arm-fpu"
            self.stack_bytes += 96  # The constants that the loop keeps in registers.
            self.calls = self.calls | {
                name: formula.Call(partial(add_function, primitive=name), instructions)
                for name, instructions in INSTRUCTIONS.items()
            }
