"""Kernels that stream along runs of adjacent elements. An input may instead repeat one value."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import (
    operand_names,
    rounds,
    tight_loop,
    write_nest,
)
from nnkiln.backend.kernels.nests.runs import Loops, Runs
from nnkiln.backend.kernels.requantizers.lane_formula import lane_formula
from nnkiln.backend.kernels.syntax import c_type, counter, linear, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.epilogues import ByteRange
from nnkiln.backend.kernels.vector.formula import VectorFormula, lane_type
from nnkiln.backend.kernels.vector.instruction_set import (
    CALL_INSTRUCTIONS,
    WORD,
    VectorKernel,
    write_call,
)
from nnkiln.backend.lowering import core
from nnkiln.ir.ops.formula import Term, extremes
from nnkiln.targets import Target


class Streaming(VectorKernel[Op], Runs[Op]):
    """The output may be the input, so the end of a run is a part of a vector, not a step back."""

    own_loops = 3
    instructions = 4
    """For a vector of outputs."""

    @property
    def piece(self) -> int:
        return self.isa.vector_bytes // self.step.output.dtype.itemsize

    @abstractmethod
    def outputs(self, unit: Unit, first: str | int, count: int) -> tuple[list[str], str]:
        """Statements, and then a `vec` that holds `count` outputs from element `first` on."""

    def more_arguments(self, unit: Unit) -> Mapping[str, str]:
        return {}

    def run_cost(self, loops: Loops) -> Cost:
        pieces = -(-loops[-1].count // self.piece)
        return Cost(CALL_INSTRUCTIONS + rounds(loops[:-1]) * (4 + pieces * self.instructions))

    def cost(self, rows: int) -> Cost:
        return self.earned(super().cost(rows), rows)

    def write_run(self, unit: Unit, loops: Loops, indices: list[str]) -> list[str]:
        outer, run = [level for level in loops[:-1] if level.count > 1], loops[-1]
        whole, rest = divmod(run.count, self.piece)
        names, size = operand_names(self.step), self.step.output.dtype.itemsize
        kinds = [f"const {c_type(view.dtype)}" for view in self.step.inputs]
        kinds.append(c_type(self.step.output.dtype))

        def piece(first: str | int, count: int) -> list[str]:
            lines, value = self.outputs(unit, first, count)
            return lines + wrapped(self.store(linear("results", first), value, 0, count * size))

        def along(indices: list[str]) -> list[str]:
            starts = [*(f"run{index}" for index in range(len(names) - 1)), "results"]
            lines = [
                f"{kind} *const {start} = {linear(name, index)};"
                for kind, start, name, index in zip(kinds, starts, names, indices, strict=True)
            ]
            if whole:
                lines += tight_loop("e", whole, piece(counter("e", whole), self.piece), self.piece)
            return lines + piece(whole * self.piece, rest) if rest else lines

        declarations = map("{} *{}".format, kinds, names)
        arguments = dict(zip(declarations, self.pointers(indices), strict=True))
        arguments |= self.more_arguments(unit)
        comment = f"{self.op.name.replace('_', ' ').capitalize()}, in runs of {run.count}."
        body = write_nest(outer, len(names), along)
        return write_call(unit, f"{self.op.name}_runs", comment, arguments, body)


class Copy(Streaming[core.Copy]):
    operator = core.Copy

    def outputs(self, unit: Unit, first: str | int, count: int) -> tuple[list[str], str]:
        return [], self.load(linear("run0", first), count * self.step.output.dtype.itemsize)


class Lookup(Streaming[core.Lookup]):
    operator = core.Lookup
    instructions = 80

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if step.output.dtype.itemsize > 1:
            raise Declined(f"it gives {step.output.dtype.name}")
        # GCC keeps each sixteenth of the table on the stack, and indices for each.
        self.stack_bytes += 32 * self.isa.vector_bytes

    def more_arguments(self, unit: Unit) -> Mapping[str, str]:
        return {"const uint8_t *table": unit.constant("table", self.op.table.view(np.uint8))}

    def outputs(self, unit: Unit, first: str | int, count: int) -> tuple[list[str], str]:
        return [], f"vec_look_up(table, {self.load(linear('run0', first), count)})"


class LaneWise(Streaming[Op]):
    """Computes a formula, with a lane for each element."""

    broadcasts = True

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        dtype = step.output.dtype
        term = lane_formula(self.op, saturating=True, flushing=self.isa.flushes)
        # Narrowing saturates, so a value that is known to fit needs no cast.
        if term.primitive == "cast" and dtype.itemsize == 1 and _fits(term.arguments[0], dtype):
            term = term.arguments[0]
        self._formula = VectorFormula(term, [view.dtype for view in step.inputs])
        self.instructions = (self._formula.instructions + 4) * WORD // dtype.itemsize
        self.stack_bytes += min(self.instructions, 64) * self.isa.vector_bytes

    def outputs(self, unit: Unit, first: str | int, count: int) -> tuple[list[str], str]:
        symbol, dtype = self._formula.add_to(unit, self.op.name), self.step.output.dtype
        calls = [
            f"{symbol}({', '.join(self._operands(first, lane, min(count - lane, self.isa.lanes)))})"
            for lane in range(0, count, self.isa.lanes)
        ]
        if dtype.itemsize > 1:
            return [], f"(vec){calls[0]}"
        names = [f"{'lanes' if count == self.piece else 'last'}{i}" for i in range(len(calls))]
        lines = (f"const vec {name} = {call};" for name, call in zip(names, calls, strict=True))
        narrowed = ByteRange(dtype, *extremes(dtype)).narrowed(names, 0)
        return [part for line in lines for part in wrapped(line)], narrowed

    def _operands(self, first: str | int, lane: int, count: int) -> Sequence[str]:
        return [
            self.load_lanes(linear(f"run{index}", first, lane), view.dtype, count)
            if stride
            else f"{lane_type(view.dtype).replace('vec', 'vec_splat')}(*run{index})"
            for index, (view, stride) in enumerate(
                zip(self.step.inputs, self.strides, strict=False)
            )
        ]


def _fits(term: Term, dtype: np.dtype[np.generic]) -> bool:
    """Whether it ends in a clamp, and perhaps a zero point, that keep it within a type."""
    offset = 0
    if term.primitive in ("+", "-") and term.arguments[1].primitive == "constant":
        offset = term.arguments[1].value * (1 if term.primitive == "+" else -1)
        term = term.arguments[0]
    low, high = extremes(dtype)
    return term.primitive == "clamp" and all(
        bound.primitive == "constant" and low <= bound.value + offset <= high
        for bound in term.arguments[1:]
    )


class Formula(LaneWise[core.Formula]):
    operator = core.Formula


class Add(LaneWise[core.Add]):
    operator = core.Add


class Multiply(LaneWise[core.Multiply]):
    operator = core.Multiply


class Prelu(LaneWise[core.Prelu]):
    operator = core.Prelu


KERNELS = (Copy, Lookup, Formula, Add, Multiply, Prelu)
