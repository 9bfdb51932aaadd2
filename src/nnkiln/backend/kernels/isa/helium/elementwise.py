"""Adds, products and other formulas of each element."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.isa.helium.assembler import Helium
from nnkiln.backend.kernels.isa.helium.formula import Translation, table_of
from nnkiln.backend.kernels.isa.helium.runs import Run
from nnkiln.backend.kernels.requantizers.linear_sum import fit_linear_sum
from nnkiln.backend.lowering import core
from nnkiln.ir.ops import Requantization, fixed_point
from nnkiln.ir.ops.formula import INT32, Term, clamp, operand, select
from nnkiln.ir.ops.requantization import Rounding

_INT8 = np.dtype(np.int8)
_SCALAR_LOADS = {"int8": "ldrsb", "uint8": "ldrb", "int16": "ldrsh", "uint16": "ldrh"}


class Lanewise(Run[Op]):
    broadcasts = True

    @abstractmethod
    def formula(self) -> Term: ...

    def choose_lanes(self) -> int:
        self._formula = self.formula()
        self.constants = table_of(self._formula)
        return 4

    def enter(self, asm: Helium, spare: Register) -> Callable[[], None]:
        def load(vector: Register, index: int) -> None:
            if self.strides[index]:
                self.load(asm, vector, index)
                return
            mnemonic = _SCALAR_LOADS.get(self.views[index].dtype.name, "ldr")
            asm.access(mnemonic, spare, asm.arguments[index])
            asm.emit("vdup.32", vector, spare)

        translation = Translation(asm, self._formula, spare, load)

        def body() -> None:
            translation.write()
            self.store(asm, translation.result)

        return body


def _centred(zero_points: tuple[int, int]) -> list[Term]:
    return [operand(index, _INT8).to(INT32) - zero for index, zero in enumerate(zero_points)]


def _check_rounding(requantization: Requantization) -> None:
    if requantization.rounding is not Rounding.TWICE:
        raise Declined("it rounds in its own way")


class Formula(Lanewise[core.Formula]):
    name = "helium formula"
    operator = core.Formula

    def formula(self) -> Term:
        if self.op.folds:
            raise Declined("it folds along the channels")
        return self.op.term


class Add(Lanewise[core.Add]):
    """Two multiplications and a shift where that is provably exact; else the reference's way."""

    name = "helium add"
    operator = core.Add

    def formula(self) -> Term:
        requantization = self.op.arithmetic.requantization
        if line := fit_linear_sum(self.op):
            left, right = _centred((0, 0))
            total = left * line.factors[0] + right * line.factors[1] + line.addend
            return clamp(total >> line.shift, requantization.minimum, requantization.maximum)
        _check_rounding(requantization)
        return self.op.arithmetic.formula(*_centred(self.op.zero_points))


class Multiply(Lanewise[core.Multiply]):
    name = "helium multiply"
    operator = core.Multiply

    def formula(self) -> Term:
        _check_rounding(self.op.requantization)
        left, right = _centred(self.op.zero_points)
        return fixed_point.requantized(left * right, self.op.requantization)


class Prelu(Lanewise[core.Prelu]):
    name = "helium prelu"
    operator = core.Prelu

    def formula(self) -> Term:
        _check_rounding(self.op.requantization)
        value, slope = _centred(self.op.zero_points)
        below = fixed_point.requantized(value * slope, self.op.requantization)
        return select(value < 0, below, fixed_point.requantized(value, self.op.rectified))
