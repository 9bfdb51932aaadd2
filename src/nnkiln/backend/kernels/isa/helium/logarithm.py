"""The logarithm as a formula of what Helium's lanes can do, with no branch and no division."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from nnkiln.ir.ops.formula import FLOAT32, INT32, Term, constant, select, terms_of

_ROOT_OF_A_HALF, _INFINITY, _NAN, _MANTISSA = 0x3F3504F3, 0x7F800000, 0x7FC00000, 0x7FFFFF


def with_logarithms(formula: Term) -> Term:
    """It uses `reinterpret`, which keeps a lane's bits and which only `Translation` knows."""
    rebuilt: dict[Term, Term] = {}
    for term in terms_of(formula):
        arguments = tuple(rebuilt[argument] for argument in term.arguments)
        same = term.primitive != "log"
        rebuilt[term] = replace(term, arguments=arguments) if same else _logarithm(*arguments)
    return rebuilt[formula]


def _reinterpreted(term: Term) -> Term:
    return Term("reinterpret", (term,), INT32 if term.dtype == FLOAT32 else FLOAT32)


def _logarithm(x: Term) -> Term:
    """x = (1 + excess) 2^power, where 1 + excess lies between the square roots of 1/2 and 2."""
    bits = _reinterpreted(x)
    # Helium's arithmetic takes a subnormal number for 0, but its bits are 2^149 times its value.
    normal = select(bits > _MANTISSA, bits, _reinterpreted(bits.to(FLOAT32)) - (149 << 23))
    shifted = normal - _ROOT_OF_A_HALF
    excess = _reinterpreted((shifted & _MANTISSA) + _ROOT_OF_A_HALF) - 1
    nodes = np.interp(chebyshev.chebpts1(32), (-1, 1), (math.sqrt(0.5) - 1, math.sqrt(2) - 1))
    *factors, highest = polynomial.polyfit(nodes, (np.log1p(nodes) / nodes - 1) / nodes, 7).tolist()
    series = excess * highest
    for factor in (*factors[::-1], 1):
        series = (series + factor) * excess
    result = _reinterpreted(series + (shifted >> 23).to(FLOAT32) * math.log(2))
    positive = select(bits >= _INFINITY, bits, result)
    otherwise = select((bits << 1).equals(0), constant(_INFINITY - 2**31, INT32), _NAN)
    return _reinterpreted(select(bits > 0, positive, otherwise))
