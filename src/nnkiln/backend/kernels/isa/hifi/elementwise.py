"""Sums, differences and products of two tensors."""

from __future__ import annotations

from abc import abstractmethod

from nnkiln.backend.kernels.contract import Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.hifi.library import (
    CALL_COST,
    LibraryKernel,
    call,
    check_rounding,
    check_shifts,
)
from nnkiln.backend.kernels.nests.runs import Loops, Runs
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir.ops import Requantization
from nnkiln.targets import Target


class _Binary(LibraryKernel[Op], Runs[Op]):
    """One call for each run that is dense in all three operands."""

    shortest_run = 0

    @abstractmethod
    def compute(self, unit: Unit, a: str, b: str, output: str, count: int) -> list[str]: ...

    def run_cost(self, loops: Loops) -> Cost:
        return Cost(CALL_COST + 4 * loops[0].count)

    def overlap_offset(self, rows: int) -> None:
        """The library does not promise to work in place."""

    def write_run(self, unit: Unit, loops: Loops, indices: list[str]) -> list[str]:
        a, b, output = self.pointers(indices)
        return self.compute(unit, a, b, output, loops[0].count)


def _result(scale: Requantization) -> tuple[int, ...]:
    return (scale.zero_point, *scale.shifts, *scale.multipliers, scale.minimum, scale.maximum)


class Add(_Binary[core.Add]):
    operator = core.Add

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        arithmetic = self.op.arithmetic
        check_rounding(arithmetic.requantization)
        check_shifts((*arithmetic.shifts, *arithmetic.requantization.shifts), 0)

    def compute(self, unit: Unit, a: str, b: str, output: str, count: int) -> list[str]:
        arithmetic = self.op.arithmetic
        offsets = (-zero_point for zero_point in self.op.zero_points)
        first, second = zip((a, b), offsets, arithmetic.shifts, arithmetic.multipliers, strict=True)
        return call(
            unit,
            f"xa_nn_elm_{'sub' if arithmetic.subtracts else 'add'}_asym8sxasym8s_asym8s",
            *(output, *_result(arithmetic.requantization), *first, *second),
            *(arithmetic.left_shift, count),
        )


class Multiply(_Binary[core.Multiply]):
    operator = core.Multiply

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        check_rounding(self.op.requantization)
        check_shifts(self.op.requantization.shifts, 15)  # Beyond that, a product overflows.

    def compute(self, unit: Unit, a: str, b: str, output: str, count: int) -> list[str]:
        op = self.op
        operands = (a, -op.zero_points[0], b, -op.zero_points[1])
        result = _result(op.requantization)
        return call(unit, "xa_nn_elm_mul_asym8sxasym8s_asym8s", output, *result, *operands, count)


KERNELS = (Add, Multiply)
