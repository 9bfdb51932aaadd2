"""Int8 LSTM and SVDF, with their four rows of products in assembly."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.portable import recurrent
from nnkiln.backend.kernels.portable.routines import Meaning
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.machine import INT8, UINT8, Cursor, Machine
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.ir import Array
from nnkiln.ir.ops import recurrent as meanings
from nnkiln.targets import Target

_ROWS, _UNROLLED = 4, 4


def _sum_four_rows(machine: type[Machine]) -> Routine:
    """Where signed loads are dear, weights are stored 128 too great, and that is taken off."""
    asm = machine(
        "const int16_t *vector", "const int8_t *weights", "int32_t length", "int32_t *results"
    )
    vector, weights, results = (Cursor(asm, name) for name in ("vector", "weights", "results"))
    value, lifted = asm.register("value"), not asm.signed_loads
    sums = [asm.accumulator(f"sum{row}") for row in range(_ROWS)]
    inputs = [asm.register("inputs")] if lifted else []
    for total in sums + inputs:
        asm.set(total, 0)
    asm.shift("lsr", "length", "length", _UNROLLED.bit_length() - 1)
    with asm.loop(1) as top:
        for _ in range(_UNROLLED):
            vector.load(np.dtype(np.int16), value)
            vector.advance(2)
            for total in inputs:
                asm.plus(total, total, value)
            for total in sums:
                weights.load(UINT8 if lifted else INT8, asm.spare)
                weights.advance(1)
                asm.multiply_add(total, asm.spare, value, keep=False)
        vector.settle()
        weights.settle()
        asm.count_down("length", top)
    for total in sums:
        result = asm.near(total, value)
        for excess in inputs:
            asm.add_shifted(result, excess, "lsl", 7, subtract=True)
        asm.store_words(results, [result])
    return asm.finish("sum_four_rows", "A vector times four rows, whose weights alternate.")


class _FourRows(recurrent.FourRows[Meaning]):
    name = "four rows"
    isa: ClassVar[InstructionSet]
    multiple = _UNROLLED
    instructions_per_product = 3.5

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if self.dtype != np.int8:
            raise Declined(f"its activations are {self.dtype}, not int8")

    def rows(self, unit: Unit, groups: Array) -> recurrent.Rows:
        machine = self.isa.machine
        stored = groups.swapaxes(1, 2).astype(np.int16) + (0 if machine.signed_loads else 128)
        weights = unit.constant("weights", stored.astype(np.uint8).view(np.int8))
        return recurrent.Rows(_sum_four_rows(machine).add_to(unit), weights)


class Lstm(_FourRows[meanings.Lstm], recurrent.Lstm):
    pass


class Svdf(_FourRows[meanings.Svdf], recurrent.Svdf):
    pass
