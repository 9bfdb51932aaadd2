"""Adds, products, tables and global pools, along runs of adjacent bytes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.isa.rv32_vector.assembler import Rvv
from nnkiln.backend.kernels.nests.reduction import AssembledReduction
from nnkiln.backend.kernels.nests.runs import AssembledRuns, Loops
from nnkiln.backend.kernels.requantizers.lane_formula import lane_formula
from nnkiln.backend.lowering import core
from nnkiln.ir.ops.formula import Term

_STEMS = {"+": "vadd", "-": "vsub", "*": "vmul", ">>": "vsra"}


class _Lanewise(AssembledRuns[Op]):
    """Translates the operator's formula, with a word for each element."""

    def routine(self, loops: Loops) -> Routine:
        asm = Rvv(*self.parameters)
        free = [asm.vector("left"), asm.vector("right")]
        asm.round_down(False)
        with asm.strips(loops[0].count):
            self._compute(asm, lane_formula(self.op, saturating=True), free)
            asm.store_bytes({free[0]: 0}, asm.arguments[-1])
        return asm.finish(f"{self.op.name}_run", f"{self.op.name.title()} a run of elements.")

    def _compute(self, asm: Rvv, term: Term, free: Sequence[Register]) -> None:
        """Leave its value in the first free vector."""
        result, (first, *others) = free[0], term.arguments
        if first.primitive == "operand":  # The term widens it.
            asm.point(asm.address, asm.arguments[first.value])
            asm.load_widened(result, asm.address)
            return
        self._compute(asm, first, free)
        match term.primitive, [each.value for each in others if each.primitive == "constant"]:
            case "clamp", [low, high]:
                asm.with_scalar("vmax", result, low)
                asm.with_scalar("vmin", result, high)
            case "rescale", [multiplier, shift]:
                if shift > 0:
                    asm.with_scalar("vsll", result, shift)
                asm.with_scalar("vsmul", result, multiplier)
                if shift < 0:  # VSSRA sends halves up, so negative values first lose one.
                    asm.emit("vsra.vi", asm.narrow, result, 31)
                    asm.emit("vadd.vv", result, result, asm.narrow)
                    asm.with_scalar("vssra", result, -shift)
            case primitive, [value]:
                asm.with_scalar(_STEMS[primitive], result, value)
            case primitive, _:
                self._compute(asm, others[0], free[1:])
                asm.emit(f"{_STEMS[primitive]}.vv", result, result, free[1])


class Add(_Lanewise[core.Add]):
    name = "rv32-vector add"
    operator = core.Add


class Multiply(_Lanewise[core.Multiply]):
    name = "rv32-vector multiply"
    operator = core.Multiply


class Lookup(AssembledRuns[core.Lookup]):
    name = "rv32-vector lookup"
    operator = core.Lookup

    def prepare(self) -> None:
        if self.op.table.itemsize > 1:
            raise Declined(f"it gives {self.op.table.dtype}")
        self.constants = self.op.table

    def routine(self, loops: Loops) -> Routine:
        asm = Rvv(*self.parameters)
        source, output, table = asm.arguments
        with asm.strips(loops[0].count, 8):
            asm.strip("vle8.v", asm.narrow, source)
            asm.emit("vluxei8.v", asm.wide, asm.at(table), asm.narrow)
            asm.strip("vse8.v", asm.wide, output)
        return asm.finish("lookup_run", "Look up a run of bytes.")


class Sum(AssembledReduction[core.Sum]):
    name = "rv32-vector sum"
    operator = core.Sum

    def routine(self, pixels: int, stride: int) -> Routine:
        if self.dtype != np.int8 or self.step.output.dtype != np.int32:
            raise Declined(f"it sums {self.dtype} in {self.step.output.dtype}")
        asm = Rvv(*self.parameters)
        (source, output), sums, pixel = asm.arguments, asm.vector("sums"), asm.register("pixel")
        with asm.strips(self.channels):
            asm.strip("vle32.v", sums, output)
            asm.point(pixel, source)
            with asm.cell("pixels_left").rounds(pixels):
                asm.load_widened(asm.wide, pixel)
                asm.offset(pixel, stride)
                asm.emit("vadd.vv", sums, sums, asm.wide)
            asm.strip("vse32.v", sums, output)
        return asm.finish("sum_pixels", self.summary(pixels))


KERNELS = (Add, Multiply, Lookup, Sum)
