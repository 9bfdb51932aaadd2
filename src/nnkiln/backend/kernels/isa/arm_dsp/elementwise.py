"""Adds, products, tables and copies, unrolled along the innermost run of elements."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import (
    Clamp,
    Instruction,
    Requantizer,
    emit_program,
    prove_requantizer,
)
from nnkiln.backend.kernels.nests.runs import AssembledRuns, Loops
from nnkiln.backend.kernels.requantizers.linear_sum import fit_linear_sum
from nnkiln.backend.kernels.requantizers.tabled_sum import tabled_sum
from nnkiln.backend.lowering import core

Repeat = Callable[[int, Callable[[], None]], None]


class Run(AssembledRuns[Op]):
    shrinks = True
    unroll: ClassVar[int] = 8

    @abstractmethod
    def body(self, asm: Thumb, count: int, repeat: Repeat) -> None: ...

    def routine(self, loops: Loops) -> Routine:
        asm, count = Thumb(*self.parameters), loops[0].count
        left = asm.register("left")
        unroll = 1 if self.small_code else self.unroll
        self.body(asm, count, lambda runs, one: asm.repeat(runs, unroll, left, one))
        return asm.finish(f"{self.op.name}_run", f"{self.op.name.title()}: {count} elements.")


class Add(Run[core.Add]):
    """Two multiplications where that is provably exact; else one operand goes through a table."""

    name = "arm-dsp add"
    operator = core.Add

    def prepare(self) -> None:
        requantization = self.op.arithmetic.requantization
        self._clamp = Clamp(requantization.minimum, requantization.maximum)
        self._linear = fit_linear_sum(self.op)
        if self._linear:
            addend = self._linear.addend + (self._clamp.lift << self._linear.shift)
            self.constants = np.array([*self._linear.factors, addend], np.int32)
            return

        terms = tabled_sum(self.op)
        requantizer = prove_requantizer(requantization, *terms.reach)
        if requantizer is None:
            raise Declined("its sums overflow when they are rescaled")
        self._scaled, self._requantizer = terms.scaled, requantizer
        words = [terms.factor, *requantizer.constants, terms.table + requantizer.offsets]
        self.constants = np.hstack(words).astype(np.int32)

    def body(self, asm: Thumb, count: int, repeat: Repeat) -> None:
        *inputs, output, constants = asm.arguments
        total, other = asm.register("total"), asm.register("other")
        if self._linear:
            program = self._clamp.program(self._linear.shift)
            factors = asm.registers("constant", 3)
            asm.load_words(constants, factors)

            def compute() -> None:
                asm.stream("ldrsb", total, inputs[0], 1)
                asm.stream("ldrsb", other, inputs[1], 1)
                asm.mla(total, total, factors[0], factors[2])
                asm.mla(total, other, factors[1], total)
                emit_program(asm, program, [total])

        else:
            compute = self._through_table(asm, total, other)

        def one() -> None:
            compute()
            asm.stream("strb", total, output, 1)

        repeat(count, one)

    def _through_table(self, asm: Thumb, total: Register, other: Register) -> Callable[[], None]:
        *inputs, _, table = asm.arguments
        requantizer = self._requantizer
        factor, *constants = asm.registers("constant", 1 + requantizer.width)
        asm.load_words(table, [factor, *constants])
        program, addend = _hoist_addend(asm, requantizer)

        def compute() -> None:
            asm.stream("ldrb", other, inputs[1 - self._scaled], 1)
            asm.stream("ldrsb", total, inputs[self._scaled], 1)
            asm.ldr(other, f"[{table}, {other}, lsl #2]")
            asm.mla(total, total, factor, other)
            emit_program(asm, program, [total], constants, addend)

        return compute


def _product_requantizer(op: core.Multiply) -> Requantizer:
    corners = np.outer(*(np.array([-128, 127]) - zero_point for zero_point in op.zero_points))
    low, high = np.array([[corners.min()], [corners.max()]])
    requantizer = prove_requantizer(op.requantization, low, high)
    if requantizer is None:
        raise Declined("its products overflow when they are rescaled")
    return requantizer


def _hoist_addend(
    asm: Thumb, requantizer: Requantizer
) -> tuple[list[Instruction], Register | None]:
    """Set the program's addend once, if it has one. Give the rest of it, and that register."""
    program = [instruction for instruction in requantizer.program if instruction[0] != "mov"]
    addend = asm.register("addend") if len(program) < len(requantizer.program) else None
    emit_program(asm, requantizer.program, [], (), addend)
    return program, addend


class Multiply(Run[core.Multiply]):
    """Four elements to a pair of loads, if the requantizer leaves the registers for that."""

    name = "arm-dsp multiply"
    operator = core.Multiply
    unroll = 4

    def prepare(self) -> None:
        self._requantizer = requantizer = _product_requantizer(self.op)
        lifts = [both_halves(-zero_point) for zero_point in self.op.zero_points]
        self.constants = np.hstack([*lifts, requantizer.offsets, *requantizer.constants]).astype(
            np.int32
        )

    def body(self, asm: Thumb, count: int, repeat: Repeat) -> None:
        *inputs, output, table = asm.arguments
        requantizer = self._requantizer
        lifts, offset = asm.registers("lift", 2), asm.register("offset")
        constants, words = asm.registers("constant", requantizer.width), asm.registers("word", 2)
        asm.load_words(table, [*lifts, offset, *constants], move=False)
        product = asm.alias("product", table)
        program, addend = _hoist_addend(asm, requantizer)

        def store(mnemonic: str, halves: list[Register]) -> None:
            asm.emit(mnemonic, product, *halves, offset)
            emit_program(asm, program, [product], constants, addend)
            asm.stream("strb", product, output, 1)

        def one() -> None:
            for word, source, lift in zip(words, inputs, lifts, strict=True):
                asm.stream("ldrb", word, source, 1)
                asm.sxtab16(word, lift, word)
            store("smlabb", words)

        def four() -> None:
            for word, even, source, lift in zip(words, evens, inputs, lifts, strict=True):
                asm.stream("ldr", word, source, 4)
                asm.sxtab16(even, lift, word)
                asm.sxtab16(word, lift, word, "ror #8")
            for mnemonic in ("smlabb", "smlatt"):
                store(mnemonic, evens)
                store(mnemonic, words)

        if addend is None:
            evens = asm.registers("even", 2)
            repeat(count // 4, four)
            count %= 4
        repeat(count, one)


class Prelu(Run[core.Prelu]):
    """Requantizes every product, then replaces it from a table unless the value was negative."""

    name = "arm-dsp prelu"
    operator = core.Prelu

    def prepare(self) -> None:
        self._requantizer = requantizer = _product_requantizer(self.op)
        words = np.hstack([requantizer.offsets, *requantizer.constants]).astype(np.int32)
        table = self.op.rectified.apply(np.arange(256)).astype(np.int8)
        self.constants = np.hstack([words, table.view("<i4")])

    def body(self, asm: Thumb, count: int, repeat: Repeat) -> None:
        source, slopes, output, table = asm.arguments
        offset, *constants = asm.registers("constant", 1 + self._requantizer.width)
        value, result = asm.register("value"), asm.register("result")
        asm.load_words(table, [offset, *constants])
        program, addend = _hoist_addend(asm, self._requantizer)
        zero_point, slope_zero_point = self.op.zero_points

        def one() -> None:
            asm.stream("ldrsb", value, source, 1)
            asm.stream("ldrsb", result, slopes, 1)
            asm.offset(result, -slope_zero_point)
            # Nothing between here and the look-up touches the flags.
            asm.emit("subs" if zero_point >= 0 else "adds", value, value, abs(zero_point))
            asm.mla(result, value, result, offset)
            emit_program(asm, program, [result], constants, addend)
            asm.it("pl")
            asm.ldrbpl(result, f"[{table}, {value}]")
            asm.stream("strb", result, output, 1)

        repeat(count, one)


class Lookup(Run[core.Lookup]):
    name = "arm-dsp lookup"
    operator = core.Lookup
    unroll = 16
    strided = True

    def prepare(self) -> None:
        self.constants = self.op.table
        if self.op.table.itemsize > 1:
            raise Declined(f"its table holds {self.op.table.dtype}")

    def body(self, asm: Thumb, count: int, repeat: Repeat) -> None:
        source, output, table = asm.arguments
        value = asm.register("value")

        def one() -> None:
            asm.stream("ldrb", value, source, self.strides[0])
            asm.ldrb(value, f"[{table}, {value}]")
            asm.stream("strb", value, output, self.strides[1])

        repeat(count, one)


class Copy(Run[core.Copy]):
    name = "arm-dsp copy"
    operator = core.Copy
    strided = True

    def prepare(self) -> None:
        if self.strides != (1, 1) and self.step.output.dtype.itemsize > 4:
            raise Declined("its 64-bit elements are not adjacent")

    def body(self, asm: Thumb, count: int, repeat: Repeat) -> None:
        source, output = asm.arguments
        value = asm.register("value")

        size = self.step.output.dtype.itemsize

        def move(width: int, steps: Sequence[int]) -> None:
            suffix = {1: "b", 2: "h", 4: ""}[width]
            asm.stream(f"ldr{suffix}", value, source, steps[0])
            asm.stream(f"str{suffix}", value, output, steps[1])

        if self.strides != (1, 1):
            repeat(count, lambda: move(size, [stride * size for stride in self.strides]))
            return
        words, rest = divmod(count * size, 4)
        repeat(words, lambda: move(4, (4, 4)))
        repeat(rest, lambda: move(1, (1, 1)))
