"""The scalar cores' elementwise kernels, with what words, packed halves and conditions add."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.thumb import both_halves
from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.isa.arm_dsp.machine import CORE, Program
from nnkiln.backend.kernels.scalar import elementwise
from nnkiln.backend.kernels.scalar.elementwise import Compute, Run
from nnkiln.backend.kernels.scalar.machine import INT8, UINT8, WORD, Cell, Cursor, Machine
from nnkiln.backend.lowering import core
from nnkiln.ir import ops
from nnkiln.ir.ops import AddArithmetic
from nnkiln.ir.ops.requantization import Rounding
from nnkiln.targets import Target

_INT16 = np.dtype(np.int16)
_HALF = 2**30
"""As a multiplier."""


class Add(elementwise.Add):
    isa, name, unroll = CORE, "arm-dsp add", 16


class Lookup(elementwise.Lookup):
    isa, name = CORE, "arm-dsp lookup"


class Multiply(elementwise.Multiply):
    """Where both operands are adjacent, SXTAB16 widens and centres two values at once."""

    isa, name = CORE, "arm-dsp multiply"

    def take_words(self, asm: Machine, cursors: Sequence[Cursor], left: Cell, count: int) -> int:
        roomy = asm.registers_left >= 4 and isinstance(self._requantizer, Program)
        if self.strides != (1, 1, 1) or self.small_code or not roomy:
            return count
        *inputs, output = cursors
        odds, evens = ("value", asm.alias("other", asm.arguments[-1])), asm.registers("even", 2)
        lifts = asm.registers("lift", 2)
        for lift, zero_point in zip(lifts, self.op.zero_points, strict=True):
            asm.set(lift, both_halves(-zero_point))
        offset = [self.offset.fetch(asm.spare)] if self.offset else []

        def some(words: int) -> None:
            for _ in range(words):
                for source, odd in zip(inputs, odds, strict=True):
                    source.load(WORD, odd)
                for odd, even, lift in zip(odds, evens, lifts, strict=True):
                    asm.sxtab16(even, lift, odd)
                    asm.sxtab16(odd, lift, odd, "ror #8")
                # Each product gets a register of its own, so that their steps can interleave.
                results = ("spare", evens[1], evens[0], odds[0])
                for lane, half in ((0, "bb"), (2, "tt"), (1, "bb"), (3, "tt")):
                    mnemonic = f"sm{'la' if offset else 'ul'}{half}"
                    asm.emit(mnemonic, results[lane], *(evens, odds)[lane % 2], *offset)
                for result in results:
                    self.requantize(result)
                for lane, result in enumerate(results):
                    output.store(INT8, result, lane)
                for cursor in cursors:
                    cursor.advance(4)

        asm.walk(count // 4, self.unroll, left, cursors, some)
        return count % 4


class Prelu(elementwise.Prelu):
    """Requantizes every product, then replaces it from the table unless the value was negative."""

    isa, name, unroll = CORE, "arm-dsp prelu", 8
    loaded_ahead, most_in_flight = (INT8, INT8), 2

    def centre(self, asm: Machine, value: Register) -> None:
        """Flags that were set this early would keep two elements from interleaving."""
        self._flagged = not self.interleaves and isinstance(self._requantizer, Program)
        zero_point = self.op.zero_points[0]
        verb = "sub" if zero_point >= 0 else "add"
        asm.emit(verb + "s" * self._flagged, value, value, abs(zero_point))

    def choose(self, asm: Machine, value: Register, other: Register) -> Register:
        self.product(asm, other, value)
        if not self._flagged:
            asm.cmp(value, 0)
        asm.it("pl")
        asm.ldrbpl(other, f"[{asm.arguments[-1]}, {value}]")
        return other


class Copy(elementwise.Copy):
    """Adjacent elements move in words, which need not be aligned."""

    isa, name = CORE, "arm-dsp copy"

    def prepare(self) -> None:
        size = self.step.output.dtype.itemsize
        if size > 4 and self.strides != (1, 1):
            raise Declined("its 64-bit elements are not adjacent")
        self.loaded_ahead = ({1: UINT8, 2: _INT16}.get(size, WORD),)

    def take_words(self, asm: Machine, cursors: Sequence[Cursor], left: Cell, count: int) -> int:
        if self.strides != (1, 1):
            return count
        (source, output), size = cursors, self.step.output.dtype.itemsize

        def some(words: int) -> None:
            for _ in range(words):
                source.load(WORD, "value")
                output.store(WORD, "value")
                source.advance(4)
                output.advance(4)

        asm.walk(count * size // 4, 1 if self.small_code else self.unroll, left, cursors, some)
        return count * size % 4 // size


class WideAdd(Run[core.Formula]):
    """Adds or subtracts 16-bit values with the reference's own roundings."""

    isa, name, unroll = CORE, "arm-dsp 16-bit add", 8
    operator = core.Formula
    loaded_ahead, most_in_flight = (_INT16, _INT16), 2

    @classmethod
    def variants(
        cls, step: core.Step, target: Target
    ) -> Iterator[Callable[[], Kernel[core.Formula]]]:
        """Other formulas have no tuned kernel, so they need no reason for missing it."""
        op = step.node.op
        adds = isinstance(op, ops.Add | ops.Sub) and op.arithmetic is not None
        if adds and step.output.dtype == _INT16:
            yield from super().variants(step, target)

    def prepare(self) -> None:
        arithmetic = cast(AddArithmetic, cast(ops.Add, self.step.node.op).arithmetic)
        result = arithmetic.requantization
        operands = list(zip(arithmetic.multipliers, arithmetic.shifts, strict=True))
        self._scales = [*operands, (result.multipliers[0], result.shifts[0])]
        if result.zero_point or any(tensor.zero_point for tensor in self.step.node.inputs):
            raise Declined("it has a zero point")
        usual = all(multiplier >= _HALF and -30 < shift <= 0 for multiplier, shift in self._scales)
        if not usual or (_HALF, 0) not in operands or result.rounding is not Rounding.TWICE:
            raise Declined("its rescaling has no short exact form")
        self._arithmetic, self._halved = arithmetic, operands.index((_HALF, 0))

    def enter(self, asm: Machine, cursors: Sequence[Cursor]) -> Compute:
        arithmetic, halved = self._arithmetic, self._halved
        scales = {1 - halved: asm.register("operand_scale"), 2: asm.register("result_scale")}
        for index, register in scales.items():
            asm.set(register, 2 * self._scales[index][0] - 2**32)

        def rescale(value: Register, index: int) -> int:
            """All but the last shift, which this gives."""
            # x + x * (2m - 2**32) / 2**32 is x * m / 2**31.
            asm.smmlar(value, value, scales[index], value)
            if shift := -self._scales[index][1]:
                asm.add_shifted(value, value, "asr", 31)
                asm.offset(value, 1 << shift - 1)
            return shift

        def compute(values: Sequence[Register]) -> Register:
            # The operand with the larger scale is only halved, which rounds nothing.
            total, other = values[halved], values[1 - halved]
            asm.lsl(total, total, arithmetic.left_shift - 1)
            asm.lsl(other, other, arithmetic.left_shift)
            shift = rescale(other, 1 - halved)
            mnemonic = ("sub", "rsb")[halved] if arithmetic.subtracts else "add"
            asm.emit(mnemonic, total, total, other, *[f"asr #{shift}"] * bool(shift))
            result = arithmetic.requantization
            asm.clamp(total, result.minimum, result.maximum, rescale(total, 2))
            return total

        return compute
