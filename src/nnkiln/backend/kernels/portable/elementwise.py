"""Kernels that compute each element from the same element of their inputs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.contract import Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import levels, operand_names
from nnkiln.backend.kernels.nests.runs import Loops, Runs
from nnkiln.backend.kernels.portable.arithmetic import clamped, requantized
from nnkiln.backend.kernels.requantizers.linear_sum import LinearSum, fit_linear_sum
from nnkiln.backend.kernels.syntax import linear, literal, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.views import View
from nnkiln.targets import Target

MOST_UNROLLED = 96
"""The most copies of a short loop's body that a compiler is taken to make."""
_NEAR_BYTES = 255


def spill_bytes(views: Sequence[View]) -> int:
    """A bound on the stack for addresses that are too far apart to be one register's offsets.

    In ISO C nothing keeps Clang from unrolling short loops, and it spills all such addresses.
    """
    nest = levels(views, views[0].shape[1])
    spilled = 0
    for index, view in enumerate(views):
        elements, span = 1, 0
        for level in reversed(nest):
            copies = min(level.count, MOST_UNROLLED // elements)
            elements *= copies
            span += (copies - 1) * abs(level.strides[index]) * view.dtype.itemsize
            if copies < level.count:
                break
        spilled += elements * (span > max(_NEAR_BYTES, elements * view.dtype.itemsize))
    return 4 * spilled


class Elementwise(Runs[Op]):
    name = "portable"
    own_loops, shortest_run, strided = 0, 0, True
    instructions: ClassVar[int]
    """For one element, roughly."""
    keeps_type: ClassVar[bool] = False
    """Whether its expression already has the output's type."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.stack_bytes = 48 + spill_bytes(self.views)

    @abstractmethod
    def expression(self, unit: Unit, *values: str) -> str:
        """C for one output element."""

    def run_cost(self, loops: Loops) -> Cost:
        return Cost(self.instructions)

    def write_run(self, unit: Unit, loops: Loops, indices: list[str]) -> list[str]:
        places = zip(operand_names(self.step), indices, strict=True)
        *values, result = (f"{name}[{index}]" for name, index in places)
        value = self.expression(unit, *values)
        value = (
            value
            if self.keeps_type or self.step.output.dtype.kind == "f"
            else f"({unit.dialect.type(self.step.output.dtype)})({value})"
        )
        return wrapped(f"{result} = {value};")


class Add(Elementwise[core.Add]):
    operator = core.Add
    instructions = 14

    @cached_property
    def _linear(self) -> LinearSum | None:
        return fit_linear_sum(self.op)

    def expression(self, unit: Unit, *values: str) -> str:
        arithmetic = self.op.arithmetic
        requantization = arithmetic.requantization
        if self._linear:
            terms = zip((f"(int32_t){v}" for v in values), self._linear.factors, strict=True)
            total = f"({linear(*terms, self._linear.addend)}) >> {self._linear.shift}"
            return clamped(unit, total, requantization.minimum, requantization.maximum)
        operands = [
            f"{unit.library('rescale')}(({linear(f'(int32_t){value}', -zero_point)}) * "
            f"{1 << arithmetic.left_shift}, {multiplier}, {shift})"
            for value, zero_point, multiplier, shift in zip(
                values, self.op.zero_points, arithmetic.multipliers, arithmetic.shifts, strict=True
            )
        ]
        return requantized(
            unit, requantization, (" - " if arithmetic.subtracts else " + ").join(operands)
        )


class Lookup(Elementwise[core.Lookup]):
    operator = core.Lookup
    instructions = 6
    keeps_type = True

    def expression(self, unit: Unit, *values: str) -> str:
        return f"{unit.constant('table', self.op.table)}[{values[0]} & 0xff]"


def _centred(op: core.Multiply, values: Sequence[str]) -> list[str]:
    pairs = zip(values, op.zero_points, strict=True)
    return [f"({linear(f'(int32_t){value}', -zero_point)})" for value, zero_point in pairs]


class Multiply(Elementwise[core.Multiply]):
    operator = core.Multiply
    instructions = 20

    def expression(self, unit: Unit, *values: str) -> str:
        return requantized(unit, self.op.requantization, " * ".join(_centred(self.op, values)))


class Prelu(Elementwise[core.Prelu]):
    operator = core.Prelu
    instructions = 24

    def expression(self, unit: Unit, *values: str) -> str:
        value, slope = _centred(self.op, values)
        below = requantized(unit, self.op.requantization, f"{value} * {slope}")
        return f"{value} < 0 ? {below} : {requantized(unit, self.op.rectified, value)}"


class Copy(Elementwise[core.Copy]):
    operator = core.Copy
    instructions = 4
    keeps_type = True

    def expression(self, unit: Unit, *values: str) -> str:
        return values[0]


class Fill(Elementwise[core.Fill]):
    operator = core.Fill
    instructions = 2

    def expression(self, unit: Unit, *values: str) -> str:
        value = np.array(self.op.value, self.step.output.dtype)
        return literal(value.item() + 0) + "u" * (value.dtype == np.uint64)


KERNELS = (Add, Lookup, Multiply, Prelu, Copy, Fill)
