"""Kernels that take a pixel at a time: reductions and softmax."""

from __future__ import annotations

from abc import abstractmethod
from typing import TypeVar

import numpy as np

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import levels, operand_names, rounds, write_nest
from nnkiln.backend.kernels.nests.reduction import Reduction, ReductionOp
from nnkiln.backend.kernels.portable.elementwise import MOST_UNROLLED, spill_bytes
from nnkiln.backend.kernels.syntax import counter, linear, loop, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target


class _Reduction(Reduction[ReductionOp]):
    name = "portable"

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        # A compiler that unrolls the channels may keep every result on the stack.
        results = min(self.channels, MOST_UNROLLED) * max(step.output.dtype.itemsize, 4)
        self.stack_bytes = 48 + results + spill_bytes(step.inputs)

    @abstractmethod
    def combine(self, result: str, value: str) -> str: ...

    def run_cost(self, pixels: int, stride: int) -> Cost:
        return Cost(7 * pixels * self.channels)

    def write_run(self, unit: Unit, pixels: int, stride: int, index: str) -> list[str]:
        value = f"input[{linear(index, (counter('p', pixels), stride), 'c')}]"
        channels = loop("c", self.channels, [self.combine("output[c]", value)])
        return rolled(loop("p", pixels, channels)) if pixels > 1 else channels


class Sum(_Reduction[core.Sum]):
    operator = core.Sum

    def combine(self, result: str, value: str) -> str:
        return f"{result} += {value};"


class ReduceMax(_Reduction[core.ReduceMax]):
    operator = core.ReduceMax

    def combine(self, result: str, value: str) -> str:
        return f"{result} = {value} > {result} ? {value} : {result};"


PixelOp = TypeVar("PixelOp", bound=core.CoreOperator)


class Pixelwise(Kernel[PixelOp]):
    """Calls a function for each pixel, which may write over what it reads."""

    @abstractmethod
    def pixel_cost(self) -> Cost: ...

    @abstractmethod
    def write_pixel(self, unit: Unit, pointers: list[str]) -> list[str]:
        """There is a pointer for each input, and then the output's."""

    def cost(self, rows: int) -> Cost:
        return rounds(levels([self.step.output], rows, skip=1)) * self.pixel_cost()

    def overlap_offset(self, rows: int) -> int:
        return 0

    def write(self, unit: Unit, rows: int) -> list[str]:
        def call(indices: list[str]) -> list[str]:
            return self.write_pixel(unit, list(map(linear, operand_names(self.step), indices)))

        views = [*self.step.inputs, self.step.output]
        return write_nest(levels(views, rows, skip=1), len(views), call)


class Softmax(Pixelwise[core.Softmax]):
    """Exponentials come from a table, so an element costs two look-ups and one multiplication."""

    name = "portable"
    operator = core.Softmax
    stack_bytes = 72

    @property
    def powers(self) -> Array:
        """The exponentials, up to the first that counts for nothing."""
        # Below 2**11, a value adds nothing to the total and its share rounds to 0.
        powers = np.where(self.op.exponentials < 2**11, 0, self.op.exponentials)
        return powers[: int(np.flatnonzero(powers)[-1]) + 2].astype(np.int32)

    @property
    def masked(self) -> bool:
        return len(self.step.inputs) > 1

    def pixel_cost(self) -> Cost:
        return Cost(100 + (36 + 8 * self.masked) * self.step.output.shape[-1])

    def write_pixel(self, unit: Unit, pointers: list[str]) -> list[str]:
        table, depth = unit.constant("exponentials", self.powers), self.step.output.shape[-1]
        source, output, lines = pointers[0], pointers[-1], []
        if self.masked:
            lines.append(f"{unit.library('mask_int8')}({', '.join(pointers)}, {depth});")
            source = output
        softmax, last = unit.library("softmax_int8"), len(self.powers) - 1
        return [*lines, f"{softmax}({source}, {output}, {depth}, {table}, {last});"]


KERNELS = (Sum, ReduceMax, Softmax)
