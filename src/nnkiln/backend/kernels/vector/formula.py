"""A formula as C on vectors. Every value takes a lane of 32 bits, and a truth is 0 or -1."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.syntax import PREFIX, function, wrapped
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.kernels.vector.epilogues import rescaled, splat
from nnkiln.ir.ops.formula import BOOL, FLOAT32, INT32, Term, terms_of

_TYPES = ("bool", "int8", "uint8", "int32", "float32")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_INFIXES = {name: name for name in ("+", "-", "*", "/", ">>", "&")} | {"&&": "&", "||": "|"}
_CALLS = {
    "clamp": "vec_clamp",
    "round_saturating": "vec_round_saturating",
    "exp": "vec_exp",
    "logistic": "vec_logistic",
}
_INSTRUCTIONS = {"rescale": 12, "round_saturating": 12, "exp": 24, "logistic": 30, "constant": 0}


def lane_type(dtype: np.dtype[Any]) -> str:
    return "vec_f32" if dtype == FLOAT32 else "vec"


class VectorFormula:
    def __init__(self, formula: Term, operands: Sequence[np.dtype[Any]]) -> None:
        """Raise `Declined` if any term has no vector form."""
        terms = terms_of(formula)
        for dtype in (*operands, *(term.dtype for term in terms)):
            if dtype.name not in _TYPES:
                raise Declined(f"it computes in {dtype.name}")
        if BOOL in (*operands, formula.dtype):
            raise Declined("it is bool")
        self.instructions = sum(_INSTRUCTIONS.get(term.primitive, 1) for term in terms)
        self._uses = Counter(argument for term in terms for argument in term.arguments)
        self._names: dict[Term, str] = {}
        self._lines: list[str] = []
        self._head = f"{PREFIX}_VEC_INLINE {lane_type(formula.dtype)} {SELF}"
        self._head += f"({', '.join(f'{lane_type(t)} x{i}' for i, t in enumerate(operands))})"
        read = {term.value for term in terms if term.primitive == "operand"}
        self._lines += [f"(void)x{index};" for index in range(len(operands)) if index not in read]
        result = self._text(formula)
        self._lines += wrapped(f"return {result};")

    def add_to(self, unit: Unit, name: str) -> str:
        comment = f"{name.replace('_', ' ').capitalize()}, a vector at a time."
        return unit.function(f"{name}_lanes", function(comment, self._head, self._lines))

    def _text(self, term: Term) -> str:
        """C that binds tightly."""
        if term not in self._names:
            text = self._expression(term)
            if not term.arguments or (self._uses[term] < 2 and len(text) < 60):
                return text
            name = self._names[term] = f"{term.label or 'value'}{len(self._names)}"
            self._lines += wrapped(f"const {lane_type(term.dtype)} {name} = {text};")
        return self._names[term]

    def _expression(self, term: Term) -> str:
        primitive, constants = term.primitive, [t.primitive == "constant" for t in term.arguments]
        if primitive == "constant":
            return splat(-int(term.value) if term.dtype == BOOL else term.value)
        if primitive == "operand":
            return f"x{term.value}"
        if primitive == "rescale" and all(constants[1:]) and term.arguments[1].value >= 0:
            value, multiplier, shift = term.arguments
            left, right = (splat(n) if n > 0 else None for n in (shift.value, -shift.value))
            return rescaled(self._text(value), splat(multiplier.value), left, right)
        values = [self._text(argument) for argument in term.arguments]
        if primitive == "cast":
            return _cast(values[0], term.arguments[0].dtype, term.dtype)
        if primitive == "select":
            return f"vec_select{'_f32' * (term.dtype == FLOAT32)}({', '.join(values)})"
        if primitive in _COMPARISONS:
            return f"(vec)({values[0]} {primitive} {values[1]})"
        if primitive in _CALLS:
            return f"{_CALLS[primitive]}({', '.join(values)})"
        # Arithmetic in bytes would wrap, and lanes to spare hold 0, which must divide nothing.
        risky = primitive == "/" and term.dtype == INT32 and not constants[1]
        if term.dtype in (BOOL, INT32, FLOAT32) and not risky:
            if primitive in ("negate", "!"):
                return f"({'~' if primitive == '!' else '-'}{values[0]})"
            if primitive in _INFIXES:
                return f"({values[0]} {_INFIXES[primitive]} {values[1]})"
        raise Declined(f"its formula has {primitive!r} of {term.dtype.name}")


def _cast(value: str, source: np.dtype[Any], result: np.dtype[Any]) -> str:
    if source == BOOL:
        value = f"({value} & 1)"
    if FLOAT32 in (source, result):
        return f"__builtin_convertvector({value}, {lane_type(result)})"
    if result.itemsize > 1:
        return value
    return f"({value} & 0xff)" if result.kind == "u" else f"((({value} & 0xff) ^ 0x80) - 0x80)"
