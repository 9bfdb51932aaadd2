"""Write a formula as C, and the kernel that applies one to every element or pixel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from nnkiln.backend.kernels.contract import Kernel, streaming_overlap_offset
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import levels, operand_names, rounds, write_nest
from nnkiln.backend.kernels.portable.elementwise import spill_bytes
from nnkiln.backend.kernels.syntax import indented, linear, literal, loop, rolled, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir.ops.formula import REDUCING, Term, extremes, terms_of
from nnkiln.targets import Target

_ACCUMULATORS = {
    "reduce_sum": "total",
    "exclusive_sum": "total_before",
    "reduce_product": "product",
    "reduce_max": "greatest",
    "reduce_min": "least",
}
"""What each reduction's variable is called."""


@dataclass(frozen=True)
class Call:
    function: str | Callable[[Unit], str]
    """Its name in the library, or what adds it to a unit."""
    instructions: int
    """Roughly."""
    more: tuple[str, ...] = ()
    """Arguments that follow the term's own."""


_CALLS = {
    "clamp": Call("clamp", 3),
    "rescale": Call("rescale", 9),
    "multiply_q31": Call("multiply_q31", 4),
    "leading_zeros": Call("leading_zeros", 20),
    "round_saturating": Call("round_saturating", 22),
    "floor": Call("floor_f32", 14),
    "round": Call("round_f32", 24),
    "fmod": Call("fmod_f32", 80),
    "sqrt": Call("sqrt_f32", 70),
    "exp": Call("exp_f32", 55),
    "log": Call("log_f32", 45),
    "sin": Call("sine_f32", 70, more=("0",)),
    "cos": Call("sine_f32", 70, more=("1",)),
    "tanh": Call("tanh_f32", 70),
    "logistic": Call("logistic_f32", 60),
    "erfc": Call("erfc_f32", 85),
    "pow": Call("pow_f32", 115),
}
_PREFIXES = {"negate": "-", "!": "!"}

_TIGHT, _PREFIX, _PRODUCT, _SUM, _LOOSE, _CHOICE = range(6)
"""How loosely some C binds. Whatever is looser than a sum gets brackets, for the reader's sake."""
_LEVELS = {"*": _PRODUCT, "/": _PRODUCT, "+": _SUM, "-": _SUM}

_Text = tuple[str, int]


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    last_lines: list[str] = field(default_factory=list)
    names: dict[Term, str] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)


class _Writer:
    """A term that is labelled or used twice becomes a variable. Each fold loops over `c`."""

    def __init__(
        self,
        unit: Unit,
        formula: Term,
        operands: Sequence[str],
        depth: int,
        calls: Mapping[str, Call],
    ) -> None:
        self.calls = calls
        self.unit, self.formula, self.operands, self.depth = unit, formula, operands, depth
        self.uses = Counter(argument for term in terms_of(formula) for argument in term.arguments)
        self.labels: set[str] = set()
        self.outer = _Scope()

    def store(self, target: str, looped: bool) -> list[str]:
        scope = _Scope() if looped else self.outer
        value = self.text(self.formula, scope)
        body = [*scope.lines, *wrapped(f"{target} = {value};"), *scope.last_lines]
        return [*self.outer.lines, *rolled(loop("c", self.depth, body))] if looped else body

    def text(self, term: Term, scope: _Scope, loosest: int = _CHOICE) -> str:
        scope = scope if term.varies else self.outer
        if term not in scope.names:
            if term.primitive in REDUCING or term.primitive == "exclusive_sum":
                scope.names[term] = self._reduction(term, scope)
            else:
                text, level = self._expression(term, scope)
                if not (term.label or (self.uses[term] > 1 and term.arguments)):
                    return text if level <= loosest else f"({text})"
                name = scope.names[term] = self._name(term.label or "value", scope)
                scope.lines += wrapped(
                    f"const {self.unit.dialect.type(term.dtype)} {name} = {text};"
                )
        return scope.names[term]

    def _name(self, label: str, scope: _Scope) -> str:
        """Separate loops may use the same name, but none may hide one from outside."""
        label = self.unit.dialect.identifier(label)
        taken = self.labels if scope is self.outer else scope.labels | self.outer.labels
        candidates = (f"{label}{n}" if n > 1 else label for n in count(1))
        name = next(candidate for candidate in candidates if candidate not in taken)
        self.labels.add(name)
        scope.labels.add(name)
        return name

    def _reduction(self, term: Term, scope: _Scope) -> str:
        running, kind = term.primitive == "exclusive_sum", self.unit.dialect.type(term.dtype)
        inner = scope if running else _Scope()
        value = self.text(term.arguments[0], inner)
        name = self._name(term.label or _ACCUMULATORS[term.primitive], self.outer)
        if term.primitive in ("reduce_max", "reduce_min"):
            start = extremes(term.dtype)[term.primitive == "reduce_min"]
            test = f"next {'<' if term.primitive == 'reduce_min' else '>'} {name}"
            update = [f"const {kind} next = {value};", f"{name} = {test} ? next : {name};"]
        else:
            start = int(term.primitive == "reduce_product")
            update = [f"{name} {'*' if start else '+'}= {value};"]
        update = [part for line in update for part in wrapped(line)]
        self.outer.lines.append(f"{kind} {name} = {_number(start, term)};")
        if running:
            scope.last_lines += update
        else:
            self.outer.lines += rolled(loop("c", self.depth, inner.lines + update))
        return name

    def _expression(self, term: Term, scope: _Scope) -> _Text:
        def argument(index: int, loosest: int = _CHOICE) -> str:
            return self.text(term.arguments[index], scope, loosest)

        primitive = term.primitive
        match primitive:
            case "constant":
                text = _number(term.value, term)
                return text, _PREFIX if text.startswith("-") else _TIGHT
            case "operand":
                return self.operands[term.value], _TIGHT
            case "position":
                return "c", _TIGHT
            case "look_up":
                return f"{self.unit.constant('table', term.value)}[{argument(0)}]", _TIGHT
            case "cast":
                dialect, operand = self.unit.dialect, argument(0, _PREFIX)
                if term.arguments[0].primitive == "clamp":
                    return f"({dialect.type(term.dtype)}){operand}", _PREFIX
                return dialect.narrow(term.dtype, operand), _PREFIX
            case "select":
                return "{} ? {} : {}".format(*(argument(n, _LOOSE) for n in range(3))), _CHOICE
        if primitive in _PREFIXES:
            return _PREFIXES[primitive] + argument(0, _TIGHT), _PREFIX
        if call := self.calls.get(primitive):
            arguments = ", ".join([*map(argument, range(len(term.arguments))), *call.more])
            add = call.function
            symbol = self.unit.library(add) if isinstance(add, str) else add(self.unit)
            return f"{symbol}({arguments})", _TIGHT
        level = _LEVELS.get(primitive, _LOOSE)
        if primitive in ("<<", ">>", "&"):
            return f"{argument(0, _PREFIX)} {primitive} {argument(1, _PREFIX)}", level
        return f"{argument(0, min(level, _SUM))} {primitive} {argument(1, level - 1)}", level


def _number(value: float, term: Term) -> str:
    if term.dtype.kind == "f":
        return literal(float(value))
    return literal(int(value)) + "u" * (term.dtype.kind == "u" and term.dtype.itemsize >= 4)


class Formula(Kernel[core.Formula]):
    name = "portable"
    operator = core.Formula
    calls = _CALLS

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._terms = terms_of(self.op.term)
        self._views = [*step.inputs, step.output]
        self._depth = step.inputs[0].shape[-1] if self.op.reduces else 1
        # Floats and 64-bit values may need the compiler's helpers, and any value may be spilled.
        wide = any(term.dtype.kind == "f" or term.dtype.itemsize > 4 for term in self._terms)
        calls = any(term.dtype.kind == "f" and term.primitive in _CALLS for term in self._terms)
        spills = sum(bool(term.arguments) for term in self._terms) // 4 + len(step.inputs)
        self.stack_bytes = 32 + 48 * wide + 80 * calls + 4 * spills + spill_bytes(self._views)

    @cached_property
    def _instructions(self) -> int:
        calls = (self.calls.get(term.primitive) for term in self._terms)
        costs = (call.instructions if call else 1 for call in calls)
        return 3 + sum(costs) - sum(term.primitive in ("constant", "cast") for term in self._terms)

    def _elements(self, rows: int) -> int:
        return rounds(levels(self._views, rows, skip=self.op.reduces)) * self._depth

    def cost(self, rows: int) -> Cost:
        return Cost(self._instructions * self._elements(rows))

    def overlap_offset(self, rows: int) -> int | None:
        return (
            streaming_overlap_offset(self.step, self._elements(rows))
            if self.op.term.varies
            else None
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        names, reduces = operand_names(self.step), self.op.reduces
        looped = reduces and self.op.term.varies
        steps = [view.strides[-1] * reduces for view in self._views]
        steps[-1] *= looped

        def compute(indices: list[str]) -> list[str]:
            *operands, target = (
                f"{name}[{linear(index, ('c', step))}]"
                for name, index, step in zip(names, indices, steps, strict=True)
            )
            writer = _Writer(unit, self.op.term, operands, self._depth, self.calls)
            return writer.store(target, looped)

        nest = levels(self._views, rows, skip=reduces)
        lines = write_nest(nest, len(names), compute)
        # Its variables must not meet those of the code around it.
        return lines if nest or len(lines) == 1 else ["{", *indented(lines), "}"]


class UnitLength(Formula):
    operator = core.UnitLength


KERNELS = (Formula, UnitLength)
