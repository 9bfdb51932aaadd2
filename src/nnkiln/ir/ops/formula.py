"""Formulas: a small typed expression language, in which one element's arithmetic is written once.

This module gives each primitive its NumPy meaning, and `kernels/portable/formula.py` its C. Both
sides of a primitive have one type, as in C. Signed arithmetic must not overflow: where it might,
use `wrapping`. A reduction runs along the last axis, so softmax and the like are formulas too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnkiln.ir import Array
from nnkiln.ir.ops import requantization

BOOL, INT32, FLOAT32 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.float32)

REDUCING = ("reduce_sum", "reduce_product", "reduce_max", "reduce_min")
"""These give one value for the whole of the last axis."""


@dataclass(frozen=True, eq=False)
class Term:
    """Python's operators build terms, except `==` and `!=`, which compare identity."""

    primitive: str
    arguments: tuple[Term, ...]
    dtype: np.dtype[Any]
    value: Any = None
    """A constant's number, an operand's position, or a look-up's table."""
    label: str | None = None
    """What the C calls it."""

    def named(self, label: str) -> Term:
        return replace(self, label=label)

    def to(self, dtype: DTypeLike) -> Term:
        """Convert as C does. A float must be in the range of the integer type."""
        if self.dtype == dtype:
            return self
        return self.differs(0) if dtype == BOOL else Term("cast", (self,), np.dtype(dtype))

    @cached_property
    def varies(self) -> bool:
        """Whether it changes along the last axis."""
        if self.primitive in ("operand", "position"):
            return True
        return self.primitive not in REDUCING and any(term.varies for term in self.arguments)

    def _compared(self, primitive: str, other: Value) -> Term:
        return replace(apply(primitive, self, other), dtype=BOOL)

    def equals(self, other: Value) -> Term:
        return self._compared("==", other)

    def differs(self, other: Value) -> Term:
        return self._compared("!=", other)

    def __lt__(self, other: Value) -> Term:
        return self._compared("<", other)

    def __le__(self, other: Value) -> Term:
        return self._compared("<=", other)

    def __gt__(self, other: Value) -> Term:
        return self._compared(">", other)

    def __ge__(self, other: Value) -> Term:
        return self._compared(">=", other)

    def __add__(self, other: Value) -> Term:
        if isinstance(other, Term):
            return apply("+", self, other)
        return apply("+" if other > 0 else "-", self, abs(other)) if other else self

    def __sub__(self, other: Value) -> Term:
        return apply("-", self, other) if isinstance(other, Term) else self + -other

    def __rsub__(self, other: float) -> Term:
        return apply("-", other, self)

    def __mul__(self, other: Value) -> Term:
        return self if other == 1 else apply("*", self, other)

    def __truediv__(self, other: Value) -> Term:
        """Integers are truncated toward zero, and their divisor must be neither 0 nor -1."""
        return apply("/", self, other)

    def __rtruediv__(self, other: float) -> Term:
        return apply("/", other, self)

    def __neg__(self) -> Term:
        return apply("negate", self)

    def __invert__(self) -> Term:
        return apply("!", self)

    def __and__(self, other: Value) -> Term:
        return apply("&&" if self.dtype == BOOL else "&", self, other)

    def __or__(self, other: Term) -> Term:
        return apply("||", self, other)

    def __lshift__(self, bits: Term | int) -> Term:
        """The value must not be negative."""
        return Term("<<", (self, _term(bits, INT32)), self.dtype)

    def __rshift__(self, bits: Term | int) -> Term:
        return self if bits == 0 else Term(">>", (self, _term(bits, INT32)), self.dtype)


Value = Term | float


def constant(value: float, dtype: DTypeLike) -> Term:
    with np.errstate(over="ignore"):
        return Term("constant", (), np.dtype(dtype), np.array(value, dtype).item())


def _term(value: Value, dtype: np.dtype[Any]) -> Term:
    return value if isinstance(value, Term) else constant(value, dtype)


def operand(index: int, dtype: np.dtype[Any]) -> Term:
    return Term("operand", (), dtype, index)


def position() -> Term:
    """The element's position along the last axis."""
    return Term("position", (), INT32)


def apply(primitive: str, *values: Value) -> Term:
    """Numbers take the type of the terms among the arguments."""
    (dtype,) = {value.dtype for value in values if isinstance(value, Term)}
    return Term(primitive, tuple(_term(value, dtype) for value in values), dtype)


def select(condition: Term, chosen: Value, otherwise: Value) -> Term:
    choice = apply("select", chosen, otherwise)
    return replace(choice, arguments=(condition, *choice.arguments))


def look_up(table: Array, index: Term) -> Term:
    return Term("look_up", (index,), table.dtype, table)


def round_saturating(real: Term, low: int, high: int) -> Term:
    """The nearest integer in [low, high], with halves away from zero. NaN gives 0."""
    return Term("round_saturating", (real, constant(low, INT32), constant(high, INT32)), INT32)


def maximum(a: Term, b: Value) -> Term:
    return select(a > b, a, b) if isinstance(b, Term) else select(a < b, b, a)


def minimum(a: Term, b: Value) -> Term:
    return select(a < b, a, b) if isinstance(b, Term) else select(a > b, b, a)


def magnitude(a: Term) -> Term:
    return select(a < 0, -a, a)


def clamp(a: Term, low: float, high: float) -> Term:
    """A bound may be infinite."""
    if a.dtype == INT32 and math.isfinite(low) and math.isfinite(high):
        return apply("clamp", a, low, high)
    a = maximum(a, low) if math.isfinite(low) else a
    return minimum(a, high) if math.isfinite(high) else a


def wrapping(function: Callable[..., Term], *terms: Term) -> Term:
    """Compute in unsigned integers, in which overflow is defined. Floats are left as they are."""
    dtype = terms[0].dtype
    if dtype.kind == "f":
        return function(*terms)
    return function(*(term.to(f"u{max(dtype.itemsize, 4)}") for term in terms)).to(dtype)


def _precisely(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*(value.astype(np.float64) for value in values))


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _exclusive_sum(values: Array) -> Array:
    shifted = np.concatenate([np.zeros_like(values[..., :1]), values[..., :-1]], -1)
    return shifted.cumsum(-1, values.dtype)


_MEANINGS: dict[str, Callable[..., Any]] = {
    "cast": lambda a: a,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": _divide,
    "negate": np.negative,
    "<<": lambda a, bits: a << bits.astype(a.dtype),
    ">>": lambda a, bits: a >> bits.astype(a.dtype),
    "&": np.bitwise_and,
    "&&": np.logical_and,
    "||": np.logical_or,
    "!": np.logical_not,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "select": np.where,
    "clamp": np.clip,
    "rescale": requantization.rescale,
    "multiply_q31": requantization.doubling_high_multiply,
    "leading_zeros": lambda a: 32 - np.frexp(a.astype(np.uint32))[1],
    "round_saturating": _precisely(
        lambda a, low, high: np.clip(np.nan_to_num(np.trunc(a + np.copysign(0.5, a))), low, high)
    ),
    "floor": np.floor,
    "round": np.rint,
    "fmod": np.fmod,
    "sqrt": np.sqrt,
    "exp": _precisely(np.exp),
    "log": _precisely(np.log),
    "sin": _precisely(np.sin),
    "cos": _precisely(np.cos),
    "tanh": _precisely(np.tanh),
    "logistic": _precisely(lambda a: 1 / (1 + np.exp(-a))),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "pow": _precisely(np.power),
    "reduce_sum": lambda a: a.sum(-1, float if a.dtype.kind == "f" else a.dtype, keepdims=True),
    "reduce_product": lambda a: a.prod(-1, a.dtype, keepdims=True),
    # NaNs are passed over, as a comparison in C passes over them.
    "reduce_max": lambda a: np.fmax.reduce(a, -1, keepdims=True, initial=extremes(a.dtype)[0]),
    "reduce_min": lambda a: np.fmin.reduce(a, -1, keepdims=True, initial=extremes(a.dtype)[1]),
    "exclusive_sum": _exclusive_sum,
}


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """A type's lowest and highest value."""
    if dtype.kind in "fb":
        return (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def terms_of(formula: Term) -> list[Term]:
    """Every distinct term, each after its arguments."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for argument in term.arguments:
                visit(argument)
            found[term] = None

    visit(formula)
    return list(found)


def substitute(formula: Term, source: Term) -> Term:
    """The formula of one operand, applied to `source`."""
    new: dict[Term, Term] = {}
    for term in terms_of(formula):
        arguments = tuple(new[argument] for argument in term.arguments)
        new[term] = source if term.primitive == "operand" else replace(term, arguments=arguments)
    return new[formula]


def evaluate(formula: Term, operands: Sequence[Array]) -> Array:
    """Operands broadcast against each other."""
    terms = terms_of(formula)
    last_reader = {argument: term for term in terms for argument in term.arguments}
    values: dict[Term, Array] = {}
    with np.errstate(all="ignore"):
        for term in terms:
            arguments = [values[argument] for argument in term.arguments]
            values[term] = np.asarray(_compute(term, arguments, operands)).astype(term.dtype)
            for argument in term.arguments:
                if last_reader[argument] is term:
                    values.pop(argument, None)
    return values[formula]


def _compute(term: Term, arguments: list[Array], operands: Sequence[Array]) -> Any:
    match term.primitive:
        case "constant":
            return np.array(term.value, term.dtype)
        case "operand":
            return operands[term.value]
        case "position":
            return np.arange(operands[0].shape[-1])
        case "look_up":
            return term.value[arguments[0]]
    return _MEANINGS[term.primitive](*arguments)


def every_value(dtype: np.dtype[Any]) -> Array:
    """The values of an 8-bit type, in the order of their bits."""
    return np.arange(256).astype(dtype)


def table_formula(table: Array, source: Term) -> Term:
    """Look an 8-bit value up in a table that is indexed by its bits."""
    return look_up(table, source.to(INT32) & 0xFF)
