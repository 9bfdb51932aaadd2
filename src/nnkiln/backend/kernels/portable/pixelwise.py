"""Kernels that take a pixel at a time: running totals and softmax."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from nnkiln.backend.kernels.contract import Kernel, Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import levels, rounds, write_nest
from nnkiln.backend.kernels.portable.elementwise import MOST_UNROLLED, spill_bytes
from nnkiln.backend.kernels.syntax import block, linear, literal, loop
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target


class Total(Kernel[Op]):
    """Folds every pixel into one value for each channel."""

    name = "portable"

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        # A compiler that unrolls the channels may keep every total on the stack.
        totals = min(step.output.shape[3], MOST_UNROLLED) * max(step.output.dtype.itemsize, 4)
        self.stack_bytes = 48 + totals + spill_bytes(step.inputs)

    @property
    @abstractmethod
    def initial(self) -> float: ...

    @abstractmethod
    def fold(self, total: str, value: str) -> str: ...

    def cost(self, rows: int) -> Cost:
        _, _, width, depth = self.step.inputs[0].shape
        return Cost(7 * rows * width * depth)

    def write(self, unit: Unit, rows: int) -> list[str]:
        return [*self.write_start(), *self.write_channels(rows, first=0)]

    def write_start(self) -> list[str]:
        depth = self.step.output.shape[3]
        return block("if (row == 0)", loop("c", depth, [f"output[c] = {literal(self.initial)};"]))

    def write_channels(self, rows: int, first: int) -> list[str]:
        """Fold in the channels from `first` on."""
        image = self.step.inputs[0]

        def channels(indices: list[str]) -> list[str]:
            fold = self.fold("output[c]", f"input[{linear(indices[0], 'c')}]")
            return loop("c", image.shape[3] - first, [fold], start=first)

        return write_nest(levels([image], rows, skip=1), 1, channels)


class Sum(Total[core.Sum]):
    operator = core.Sum

    @property
    def initial(self) -> int:
        return 0

    def fold(self, total: str, value: str) -> str:
        return f"{total} += {value};"


class ReduceMax(Total[core.ReduceMax]):
    operator = core.ReduceMax

    @property
    def initial(self) -> float:
        return self.op.minimum

    def fold(self, total: str, value: str) -> str:
        return f"{total} = {value} > {total} ? {value} : {total};"


class Softmax(Kernel[core.Softmax]):
    """Exponentials come from a table, so an element costs two look-ups and one multiplication."""

    name = "portable"
    operator = core.Softmax
    stack_bytes = 72

    def cost(self, rows: int) -> Cost:
        pixels = rounds(levels([self.step.output], rows, skip=1))
        return Cost(pixels * (100 + 36 * self.step.output.shape[-1]))

    def overlap_offset(self, rows: int) -> int:
        return 0

    def write(self, unit: Unit, rows: int) -> list[str]:
        # Below 2**11, a value adds nothing to the total and its share rounds to 0.
        powers = np.where(self.op.exponentials < 2**11, 0, self.op.exponentials)
        last = min(int(np.flatnonzero(powers)[-1]) + 1, 255)
        table = unit.constant("exponentials", powers[: last + 1].astype(np.int32))
        softmax, depth = unit.library("softmax_int8", "multiply_q31"), self.step.output.shape[-1]

        def call(indices: list[str]) -> list[str]:
            pointers = f"{linear('input', indices[0])}, {linear('output', indices[1])}"
            return [f"{softmax}({pointers}, {depth}, {table}, {last});"]

        return write_nest(levels([*self.step.inputs, self.step.output], rows, skip=1), 2, call)


KERNELS = (Sum, ReduceMax, Softmax)
