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
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.machine import INT8, UINT8, WORD, Cell, Cursor, Machine
from nnkiln.backend.kernels.scalar.requantizer import choose_requantizer
from nnkiln.backend.lowering import core


class Run(AssembledRuns[Op]):
    shrinks = True
    isa: ClassVar[InstructionSet]
    unroll: ClassVar[int] = 4
    strided = True

    @abstractmethod
    def enter(self, asm: Machine, value: Register, inputs: Sequence[Cursor]) -> Callable[[], None]:
        """Write what precedes the loop. Give what leaves one element's result in `value`."""

    def routine(self, loops: Loops) -> Routine:
        count = loops[0].count
        asm, dtype = self.isa.machine(*self.parameters), self.step.output.dtype
        views = self.views
        *inputs, output = cursors = [Cursor(asm, name) for name in asm.arguments[: len(views)]]
        value = asm.register("value")
        compute = self.enter(asm, value, inputs)

        def some(elements: int) -> None:
            for _ in range(elements):
                compute()
                output.store(dtype, value)
                for cursor, view, stride in zip(cursors, views, self.strides, strict=True):
                    cursor.advance(stride * view.dtype.itemsize)

        asm.walk(count, 1 if self.small_code else self.unroll, asm.cell("left"), cursors, some)
        return asm.finish(f"{self.op.name}_run", f"{self.op.name.title()}: {count} elements.")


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
        if self._linear:
            self.constants = np.array([*self._linear.factors, self._linear.addend], np.int32)
            return
        self._terms = terms = tabled_sum(self.op)
        requantization = self.op.arithmetic.requantization
        self._requantizer = fitted = choose_requantizer(self.isa.fit, requantization, *terms.reach)
        words = [*fitted.constants, terms.factor, terms.table + fitted.offsets]
        self.constants = np.hstack(words).astype(np.int32)

    def enter(self, asm: Machine, value: Register, inputs: Sequence[Cursor]) -> Callable[[], None]:
        constants = Cursor(asm, asm.arguments[-1])
        if not self._linear:
            return self._through_table(asm, value, inputs, constants)
        requantization, shift = self.op.arithmetic.requantization, self._linear.shift
        other = asm.alias("other", constants.register)
        first, second, addend = _cells(asm, constants, "factor0", "factor1", "addend")

        def compute() -> None:
            inputs[0].load(INT8, value)
            inputs[1].load(INT8, other)
            asm.multiply(value, first.fetch(asm.spare))
            asm.multiply_add(value, other, second.fetch(asm.spare), keep=False)
            asm.plus(value, value, addend.fetch(asm.spare))
            asm.clamp(value, requantization.minimum, requantization.maximum, shift)

        return compute

    def _through_table(
        self, asm: Machine, value: Register, inputs: Sequence[Cursor], table: Cursor
    ) -> Callable[[], None]:
        work, scaled, term = asm.registers("work", 2), self._terms.scaled, asm.spare
        requantize = self._requantizer.prepare(asm, self._requantizer.stage(asm, table), work)
        (factor,) = _cells(asm, table, "factor")
        table.settle()

        def compute() -> None:
            inputs[scaled].load(INT8, value)
            asm.multiply(value, factor.fetch(asm.spare))
            inputs[1 - scaled].load(UINT8, term)
            asm.shift("lsl", term, term, 2)
            asm.load_indexed(WORD, term, table.register, term)
            asm.plus(value, value, term)
            requantize(value)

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

    def enter(self, asm: Machine, value: Register, inputs: Sequence[Cursor]) -> Callable[[], None]:
        constants, work = Cursor(asm, asm.arguments[-1]), asm.registers("work", 2)
        requantize = self._requantizer.prepare(asm, self._requantizer.stage(asm, constants), work)
        (offset,) = _cells(asm, constants, "offset")
        constants.settle()

        def product() -> None:
            asm.multiply(value, asm.spare)
            asm.plus(value, value, offset.fetch(asm.spare))
            requantize(value)

        def compute() -> None:
            operands = zip(inputs, (value, asm.spare), self.op.zero_points, strict=True)
            for source, register, zero_point in operands:
                source.load(INT8, register)
                asm.offset(register, -zero_point)
            self.choose(asm, value, product)

        return compute

    def choose(self, asm: Machine, value: Register, product: Callable[[], None]) -> None:
        """Write the result, given the first centred value and a way to write the product."""
        product()


class Prelu(Multiply):
    """Values that are not negative go through a table, which ends the constants."""

    name = "prelu"
    operator = core.Prelu

    def prepare(self) -> None:
        super().prepare()
        table = cast(core.Prelu, self.op).rectified.apply(np.arange(256)).astype(np.int8)
        self.constants = np.hstack([np.asarray(self.constants), table.view("<i4")])

    def choose(self, asm: Machine, value: Register, product: Callable[[], None]) -> None:
        done = asm.ahead()
        with asm.unless(value, "ge"):
            product()
            asm.jump(done)
        asm.load_indexed(UINT8, value, asm.arguments[-1], value)
        asm.arrive(done)


class Lookup(Run[core.Lookup]):
    name = "lookup"
    operator = core.Lookup
    unroll = 16

    def prepare(self) -> None:
        self.constants = self.op.table
        if self.op.table.itemsize > 1:
            raise Declined(f"its table holds {self.op.table.dtype}")

    def enter(self, asm: Machine, value: Register, inputs: Sequence[Cursor]) -> Callable[[], None]:
        def compute() -> None:
            inputs[0].load(UINT8, value)
            asm.load_indexed(UINT8, value, asm.arguments[-1], value)

        return compute


class Copy(Run[core.Copy]):
    name = "copy"
    operator = core.Copy
    unroll = 16

    def prepare(self) -> None:
        if self.step.output.dtype.itemsize > 1:
            raise Declined("its elements are not bytes")

    def enter(self, asm: Machine, value: Register, inputs: Sequence[Cursor]) -> Callable[[], None]:
        return lambda: inputs[0].load(UINT8, value)
