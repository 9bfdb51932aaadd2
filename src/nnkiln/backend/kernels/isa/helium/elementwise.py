"""Adds, products and other formulas of each element."""

from __future__ import annotations

from collections.abc import Callable

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.contract import Op
from nnkiln.backend.kernels.isa.helium.assembler import Helium
from nnkiln.backend.kernels.isa.helium.formula import Translation, table_of
from nnkiln.backend.kernels.isa.helium.logarithm import with_logarithms
from nnkiln.backend.kernels.isa.helium.runs import Run
from nnkiln.backend.kernels.requantizers.lane_formula import lane_formula
from nnkiln.backend.lowering import core

_SCALAR_LOADS = {"int8": "ldrsb", "uint8": "ldrb", "int16": "ldrsh", "uint16": "ldrh"}


class Lanewise(Run[Op]):
    broadcasts = True

    def choose_lanes(self) -> int:
        self._formula = with_logarithms(lane_formula(self.op, flushing=True))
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


class Formula(Lanewise[core.Formula]):
    name = "helium formula"
    operator = core.Formula


class Add(Lanewise[core.Add]):
    name = "helium add"
    operator = core.Add


class Multiply(Lanewise[core.Multiply]):
    name = "helium multiply"
    operator = core.Multiply


class Prelu(Lanewise[core.Prelu]):
    name = "helium prelu"
    operator = core.Prelu
