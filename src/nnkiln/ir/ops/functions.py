"""The elementwise functions, one to a row. Importers, exporters and C all follow from these."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, and_, ge, gt, invert, le, lt, or_
from typing import Any

import numpy as np

from nnkiln.ir.ops import scaled_functions as scaled
from nnkiln.ir.ops.elementwise import Elementwise
from nnkiln.ir.ops.formula import (
    FLOAT32,
    Term,
    apply,
    clamp,
    constant,
    evaluate,
    every_value,
    extremes,
    magnitude,
    maximum,
    minimum,
    operand,
    select,
    table_formula,
    wrapping,
)
from nnkiln.ir.ops.scaled_functions import Call
from nnkiln.ir.traits import (
    COMPUTES,
    COMPUTES_INT8,
    FLOAT_ONLY,
    INT8_ONLY,
    INT8_OR_INT16,
    SELECTS,
    Traits,
)

FLOAT = ("float32",)
WHOLE = ("int32", "int64")
BYTES = ("int8", "uint8")
SIGNED = ("int8", "int16")
SCALED = (*BYTES, "int16")
NUMBERS = (*FLOAT, *SCALED, *WHOLE)
EVERY_TYPE = (*NUMBERS, "uint16", "uint32", "uint64", "bool")


@dataclass(frozen=True)
class Function:
    formula: Callable[..., Term]
    """Of the stored values, and then of the parameter if the function `has_parameter`."""
    types: tuple[str, ...] = FLOAT
    """Those to which `formula` applies as it is."""
    scaled_types: tuple[str, ...] = ()
    """Those that are quantized."""
    scaled: Callable[[Call], Term] | None = None
    """The reference's integer method, if it has one."""
    operands: int | None = 1
    has_parameter: bool = False
    compares: bool = False


def _quotient(a: Term, b: Term) -> Term:
    """The reference refuses to divide an integer by 0. Here that gives 0."""
    if a.dtype.kind == "f":
        return a / b
    safe = select(b.equals(0) | b.equals(-1), 1, b).named("divisor")
    return select(b.equals(0), 0, select(b.equals(-1), _negated(a), a / safe))


def _floored(a: Term, b: Term) -> tuple[Term, Term]:
    """The quotient rounded down, and the remainder, which has the divisor's sign."""
    if a.dtype.kind == "f":
        rest = apply("fmod", a, b).named("rest")
        quotient = apply("round", (a - rest) / b)
    else:
        quotient = _quotient(a, b).named("quotient")
        rest = wrapping(lambda a, b, q: a - b * q, a, b, quotient).named("rest")
    past = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    return quotient - past.to(a.dtype), select(past, rest + b, rest)


def _negated(a: Term) -> Term:
    return -a if a.dtype.kind == "f" else wrapping(lambda a: 0 - a, a)


def _gelu(x: Term, approximate: float) -> Term:
    """The operations are in the reference's order, so that tables made from it round alike."""
    if approximate:
        return x * 0.5 * (apply("tanh", (x + x * 0.044715 * x * x) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * apply("erfc", x * -math.sqrt(0.5))


def _squared_difference(a: Term, b: Term) -> Term:
    return wrapping(lambda gap: gap * gap, wrapping(lambda a, b: a - b, a, b).named("difference"))


def _clip(low: float, high: float, types: tuple[str, ...] = SCALED) -> Function:
    method = partial(scaled.clipped, low=low, high=high)
    return Function(lambda x: clamp(x, low, high), FLOAT, types, method)


def _comparison(comparison: Callable[[Term, Term], Term], *more: str) -> Function:
    method = partial(scaled.compared, comparison=comparison)
    return Function(comparison, (*NUMBERS, *more), BYTES, method, operands=2, compares=True)


def _primitive(name: str, scaled_types: tuple[str, ...] = (), **options: Any) -> Function:
    return Function(partial(apply, name), FLOAT, scaled_types, **options)


FUNCTIONS = {
    "ABS": Function(
        lambda x: select(x < 0, _negated(x), x), (*FLOAT, "int16", "int32"), SIGNED, scaled.absolute
    ),
    "ADD_N": Function(
        lambda *terms: wrapping(lambda *parts: reduce(add, parts), *terms),
        (*FLOAT, "int32"),
        ("int8",),
        scaled.add_all,
        operands=None,
    ),
    "CEIL": Function(lambda x: -apply("floor", -x)),
    "COS": _primitive("cos"),
    "DIV": Function(_quotient, (*FLOAT, "int32"), SCALED, scaled.divide, operands=2),
    "ELU": Function(lambda x: select(x < 0, apply("exp", x) - 1, x), FLOAT, ("int8",)),
    "EQUAL": _comparison(Term.equals, "bool"),
    "EXP": _primitive("exp", SIGNED),
    "FLOOR": _primitive("floor"),
    "FLOOR_DIV": Function(lambda a, b: _floored(a, b)[0], (*FLOAT, *SIGNED, *WHOLE), operands=2),
    "FLOOR_MOD": Function(lambda a, b: _floored(a, b)[1], (*FLOAT, *SIGNED, *WHOLE), operands=2),
    "GELU": Function(_gelu, FLOAT, SCALED, has_parameter=True),
    "GREATER": _comparison(gt),
    "GREATER_EQUAL": _comparison(ge),
    "HARD_SWISH": Function(lambda x: x * clamp(x + 3, 0, 6) / 6, FLOAT, BYTES, scaled.hard_swish),
    "LEAKY_RELU": Function(
        lambda x, slope: select(x > 0, x, x * slope),
        FLOAT,
        SCALED,
        scaled.leaky_relu,
        has_parameter=True,
    ),
    "LESS": _comparison(lt),
    "LESS_EQUAL": _comparison(le),
    "LOG": _primitive("log", SIGNED, scaled=scaled.logarithm),
    "LOGICAL_AND": Function(and_, ("bool",), operands=2),
    "LOGICAL_NOT": Function(invert, ("bool",)),
    "LOGICAL_OR": Function(or_, ("bool",), operands=2),
    "LOGISTIC": _primitive("logistic", SCALED, scaled=scaled.logistic),
    "MAXIMUM": Function(maximum, NUMBERS, operands=2),
    "MINIMUM": Function(minimum, NUMBERS, operands=2),
    "NEG": Function(_negated, (*FLOAT, *WHOLE)),
    "NOT_EQUAL": _comparison(Term.differs, "bool"),
    "POW": _primitive("pow", operands=2),
    "PRELU": Function(
        lambda x, slope: select(x >= 0, x, x * slope), FLOAT, SCALED, scaled.prelu, operands=2
    ),
    "RELU": _clip(0, math.inf),
    "RELU6": _clip(0, 6),
    "RELU_N1_TO_1": _clip(-1, 1, BYTES),
    "ROUND": _primitive("round"),
    "RSQRT": Function(lambda x: 1 / apply("sqrt", x), FLOAT, SIGNED, scaled.inverse_square_root),
    "SELECT_V2": Function(select, EVERY_TYPE, operands=3),
    "SIGN": Function(lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype), (*FLOAT, "int32")),
    "SIN": _primitive("sin"),
    "SQRT": _primitive("sqrt", SIGNED, scaled=scaled.square_root),
    "SQUARE": Function(lambda x: x * x),
    "SQUARED_DIFFERENCE": Function(
        _squared_difference, (*FLOAT, "int32"), SIGNED, scaled.squared_difference, operands=2
    ),
    "TANH": _primitive("tanh", SCALED, scaled=scaled.tanh),
}

_TRAITS = {
    **dict.fromkeys(("ABS", "ELU", "PRELU", "SQUARED_DIFFERENCE"), COMPUTES_INT8),
    **dict.fromkeys(("MAXIMUM", "MINIMUM", "SELECT_V2"), SELECTS),
    "HARD_SWISH": Traits(INT8_ONLY, domain=(-3, math.inf)),
    "LEAKY_RELU": COMPUTES,
    "LOGISTIC": Traits(INT8_OR_INT16, fixed_output=(256, -128), domain=(-6.5, 6.5), bounded=True),
    "RELU": Traits(INT8_OR_INT16, domain=(0, math.inf)),
    "TANH": Traits(INT8_OR_INT16, fixed_output=(128, 0), domain=(-3.25, 3.25)),
}
"""DIV and the roots have no integer types: both runtimes fail on a divisor that rounds to 0."""


def function(name: str, call: Call) -> Elementwise:
    """Work a row out for these tensors, or raise ValueError if their scales do not suit."""
    row, last = FUNCTIONS[name], call.inputs[-1]
    parameters = [call.parameter] * row.has_parameter
    quantized = last.dtype.name in row.scaled_types and last.quantization is not None
    with np.errstate(all="ignore"):
        if not quantized:
            term = clamp(row.formula(*call.operands, *parameters), *call.activation.bounds)
        elif row.scaled:
            term = row.scaled(call).to(call.output.dtype)
        else:
            term = scaled.through_floats(call, lambda x: row.formula(x, *parameters))
            term = term.to(call.output.dtype)
    if quantized and len(call.inputs) == 1 == last.dtype.itemsize:
        term = table_formula(evaluate(term, [every_value(last.dtype)]), call.operands[0])
    return Elementwise(name, term, call.activation, call.parameter, _TRAITS.get(name, FLOAT_ONLY))


def cast(source: Term, dtype: np.dtype[Any]) -> Elementwise:
    """Integers wrap. A float loses its fraction and saturates, and NaN gives 0."""
    term = source.to(dtype)
    if source.dtype.kind == "f" and dtype.kind in "iu":
        low, high = extremes(dtype)
        outside = select(source <= low, constant(low, dtype), 0)
        term = select(source >= high + 1, high, select(source > low, term, outside))
    return Elementwise("CAST", term)


NARROW_FLOATS = {"float16": (11, -14, 15), "bfloat16": (8, -126, 127)}
"""The bits of each one's significand, and its least and greatest exponent."""
ROUNDINGS = {kind: f"ROUND_TO_{kind.upper()}" for kind in NARROW_FLOATS}


def round_to_float(kind: str) -> Elementwise:
    """Round a float32 to the nearest value of a narrower float, with ties to even.

    Veltkamp's splitting drops the low bits. Each of its products is exact, so a compiler that
    fuses one with a sum changes nothing.
    """
    bits, least, greatest = NARROW_FLOATS[kind]
    x = operand(0, FLOAT32)
    size = magnitude(x).named("size")
    # The splitting would overflow near the top of float32's own range.
    shrink = select(size > 2.0**64, constant(2.0**-32, FLOAT32), 1).named("shrink")
    part = (x * shrink).named("part")
    spread = (part * 2.0 ** (24 - bits) + part).named("spread")
    normal = (spread - (spread - part)) / shrink
    subnormal = apply("round", x * 2.0**-least * 2.0 ** (bits - 1)) * 2.0 ** (1 - bits) * 2.0**least
    finite = select(size < 2.0**least, subnormal, normal)
    limit = (2 - 2.0**-bits) * 2.0**greatest
    return Elementwise(ROUNDINGS[kind], select(size >= limit, x * math.inf, finite))
