"""Adds, products, tables and copies, unrolled along the innermost run of elements."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, cast

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.nests.runs import AssembledRuns, Loops
from nnkiln.backend.kernels.requantizers.linear_sum import fit_linear_sum
from nnkiln.backend.kernels.requantizers.tabled_sum import tabled_sum
from nnkiln.backend.kernels.scalar.instruction_set import Core
from nnkiln.backend.kernels.scalar.machine import INT8, UINT8, Cell, Cursor, Machine, Type
from nnkiln.backend.kernels.scalar.requantizer import choose_requantizer
from nnkiln.backend.lowering import core

Compute = Callable[[Sequence[Register]], Register]
"""Is given an element's registers, which hold what was loaded ahead. Gives that of its result."""


class Run(AssembledRuns[Op]):
    shrinks = strided = True
    isa: ClassVar[Core]
    unroll: ClassVar[int] = 4
    loaded_ahead: tuple[Type, ...] = ()
    """The type to load each input as. If there are none, the kernel loads them as it computes."""
    most_in_flight = 3
    """With 2, an element is a long chain, and the scheduler is given two to interleave."""

    @abstractmethod
    def enter(self, asm: Machine, cursors: Sequence[Cursor]) -> Compute:
        """Write what precedes the loop."""

    @property
    def interleaves(self) -> bool:
        """Whether the core gains more from hiding late results than from loads in a row."""
        timing = self.target.timing
        return bool(timing and not timing.pipeline.rules["load"].overlaps_load)

    def second(self, asm: Machine) -> Register:
        """A register for a second input."""
        return asm.register("other")

    def take_words(self, asm: Machine, cursors: Sequence[Cursor], left: Cell, count: int) -> int:
        """Take the first elements a word at a time, if the core can. Give how many are left."""
        return count

    def routine(self, loops: Loops) -> Routine:
        asm, count = self.isa.machine(*self.parameters), loops[0].count
        stored = self.step.output.dtype
        *inputs, output = cursors = [Cursor(asm, name) for name in asm.arguments[: len(self.views)]]
        steps = [s * view.dtype.itemsize for s, view in zip(self.strides, self.views, strict=True)]
        operands = len(self.loaded_ahead)
        sets = [[asm.register("value"), *([self.second(asm)] if operands > 1 else [])]]
        if operands and not self.small_code:
            more = min(asm.elements_in_flight, self.most_in_flight) - 1
            sets += [asm.registers(f"value{n + 1}_", operands) for n in range(more)]
        compute, left = self.enter(asm, cursors), asm.cell("left")

        def load(element: int) -> None:
            values = sets[element % len(sets)]
            for kind, cursor, value, step in zip(
                self.loaded_ahead, inputs, values, steps, strict=False
            ):
                cursor.load(kind, value)
                cursor.advance(step)

        def store(result: Register) -> None:
            output.store(stored, result)
            for cursor, step in list(zip(cursors, steps, strict=True))[operands:]:
                cursor.advance(step)

        def together(elements: int) -> None:
            for first in range(0, elements, len(sets)):
                group = range(min(len(sets), elements - first))
                for element in group:
                    load(element)
                for result in [compute(sets[element]) for element in group]:
                    store(result)

        def skewed(elements: int) -> None:
            """A store follows a later element's loads, where Cortex-M3 and M4 need no cycle."""
            ahead = len(sets) - 1
            for element in range(min(ahead, elements)):
                load(element)
            for element in range(elements):
                result = compute(sets[element % len(sets)])
                if element + ahead < elements:
                    load(element + ahead)
                store(result)

        some = together if len(sets) <= 1 + self.interleaves else skewed
        rest = self.take_words(asm, cursors, left, count)
        asm.walk(rest, 1 if self.small_code else self.unroll, left, cursors, some)
        return asm.finish(f"{self.op.name}_run", f"{self.op.name.title()}: {count} elements.")


def _multiply_plus(asm: Machine, value: Register, factor: Register, addend: Cell) -> None:
    """The factor may be `spare`."""
    if addend.register:
        asm.multiply_plus(value, factor, addend.register)
    else:
        asm.multiply(value, factor)
        asm.plus(value, value, addend.fetch(asm.spare))


def _cells(asm: Machine, constants: Cursor, *names: str) -> list[Cell]:
    """Keep the next words at hand."""
    cells = list(map(asm.cell, names))
    for cell in cells:
        asm.load_words(constants, [cell.register or asm.spare])
        cell.put(cell.register or asm.spare)
    return cells


class Add(Run[core.Add]):
    """Two multiplications where that is provably exact; else one operand goes through a table."""

    name = "add"
    operator = core.Add

    def prepare(self) -> None:
        self._linear = fit_linear_sum(self.op)
        requantization = self.op.arithmetic.requantization
        if self._linear:
            self.routine_key = self._linear.shift, requantization.minimum, requantization.maximum
            self.constants = np.array([*self._linear.factors, self._linear.addend], np.int32)
            self.loaded_ahead = (INT8, INT8)
            return
        self._terms = terms = tabled_sum(self.op)
        self._requantizer = fitted = choose_requantizer(self.isa.fit, requantization, *terms.reach)
        words = [*fitted.constants, terms.factor, terms.table + fitted.offsets]
        self.constants = np.hstack(words).astype(np.int32)
        if self.isa.machine.elements_in_flight > 1:
            self.loaded_ahead = (UINT8, INT8) if terms.scaled else (INT8, UINT8)
            self.most_in_flight = 2

    def second(self, asm: Machine) -> Register:
        """That of the constants is free once they are loaded, unless they end in a table."""
        return asm.alias("other", asm.arguments[-1]) if self._linear else super().second(asm)

    def enter(self, asm: Machine, cursors: Sequence[Cursor]) -> Compute:
        constants = Cursor(asm, asm.arguments[-1])
        if not self._linear:
            return self._through_table(asm, cursors, constants)
        requantization, shift = self.op.arithmetic.requantization, self._linear.shift
        first, second, addend = _cells(asm, constants, "factor0", "factor1", "addend")

        def compute(values: Sequence[Register]) -> Register:
            value, other = values
            _multiply_plus(asm, value, first.fetch(asm.spare), addend)
            asm.multiply_add(value, other, second.fetch(asm.spare), keep=False)
            asm.clamp(value, requantization.minimum, requantization.maximum, shift)
            return value

        return compute

    def _through_table(self, asm: Machine, cursors: Sequence[Cursor], table: Cursor) -> Compute:
        work, scaled = asm.registers("work", 2), self._terms.scaled
        requantize = self._requantizer.prepare(asm, self._requantizer.stage(asm, table), work)
        (factor,) = _cells(asm, table, "factor")
        table.settle()

        def compute(values: Sequence[Register]) -> Register:
            if self.loaded_ahead:
                value, term = values[scaled], values[1 - scaled]
                asm.look_up_word(term, table.register)
                asm.multiply_plus(value, factor.fetch(asm.spare), term)
            else:
                value, term = values[0], asm.spare
                cursors[scaled].load(INT8, value)
                asm.multiply(value, factor.fetch(asm.spare))
                cursors[1 - scaled].load(UINT8, term)
                asm.look_up_word(term, table.register)
                asm.plus(value, value, term)
            requantize(value)
            return value

        return compute


class Multiply(Run[core.Multiply]):
    name = "multiply"
    operator: ClassVar[type[core.CoreOperator]] = core.Multiply

    def prepare(self) -> None:
        corners = np.outer(*(np.array([-128, 127]) - zero for zero in self.op.zero_points))
        low, high = np.array([[corners.min()], [corners.max()]])
        self._requantizer = choose_requantizer(self.isa.fit, self.op.requantization, low, high)
        words = [*self._requantizer.constants, self._requantizer.offsets]
        self.constants = np.hstack(words).astype(np.int32)

    def enter(self, asm: Machine, cursors: Sequence[Cursor]) -> Compute:
        constants, work = Cursor(asm, asm.arguments[-1]), asm.registers("work", 2)
        requantizer = self._requantizer
        self.requantize = requantizer.prepare(asm, requantizer.stage(asm, constants), work)
        self.offset = _cells(asm, constants, "offset")[0] if requantizer.offsets.any() else None
        constants.advance(4 * (self.offset is None))
        constants.settle()

        def compute(values: Sequence[Register]) -> Register:
            value, other, *_ = *values, asm.spare
            if not self.loaded_ahead:
                cursors[0].load(INT8, value)
                cursors[1].load(INT8, other)
            asm.offset(other, -self.op.zero_points[1])
            self.centre(asm, value)
            return self.choose(asm, value, other)

        return compute

    def centre(self, asm: Machine, value: Register) -> None:
        asm.offset(value, -self.op.zero_points[0])

    def product(self, asm: Machine, value: Register, other: Register) -> None:
        if self.offset:
            _multiply_plus(asm, value, other, self.offset)
        else:
            asm.multiply(value, other)
        self.requantize(value)

    def choose(self, asm: Machine, value: Register, other: Register) -> Register:
        """Write the result, given the centred values."""
        self.product(asm, value, other)
        return value


class Prelu(Multiply):
    """Values that are not negative go through a table, which ends the constants."""

    name = "prelu"
    operator = core.Prelu

    def prepare(self) -> None:
        super().prepare()
        table = cast(core.Prelu, self.op).rectified.apply(np.arange(256)).astype(np.int8)
        self.constants = np.hstack([np.asarray(self.constants), table.view("<i4")])

    def choose(self, asm: Machine, value: Register, other: Register) -> Register:
        done = asm.ahead()
        with asm.unless(value, "ge"):
            self.product(asm, value, other)
            asm.jump(done)
        asm.load_indexed(UINT8, value, asm.arguments[-1], value)
        asm.arrive(done)
        return value


class Lookup(Run[core.Lookup]):
    name = "lookup"
    operator = core.Lookup
    unroll = 16
    loaded_ahead = (UINT8,)

    def prepare(self) -> None:
        self.constants = self.op.table
        if self.op.table.itemsize > 1:
            raise Declined(f"its table holds {self.op.table.dtype}")

    def enter(self, asm: Machine, cursors: Sequence[Cursor]) -> Compute:
        def compute(values: Sequence[Register]) -> Register:
            asm.load_indexed(UINT8, values[0], asm.arguments[-1], values[0])
            return values[0]

        return compute


class Copy(Run[core.Copy]):
    name = "copy"
    operator = core.Copy
    unroll = 16
    loaded_ahead: tuple[Type, ...] = (UINT8,)

    def prepare(self) -> None:
        if self.step.output.dtype.itemsize > 1:
            raise Declined("its elements are not bytes")

    def enter(self, asm: Machine, cursors: Sequence[Cursor]) -> Compute:
        return lambda values: values[0]
