"""The loop nest of an elementwise step, round a routine that takes the innermost run."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Kernel, Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import Level, levels, operand_names, rounds, write_nest
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_SHORTEST_RUN = 4


class Runs(Kernel[Op]):
    """The routine takes the operands' pointers, then the constants if there are any."""

    strided: ClassVar[bool] = False
    """Whether a run's elements may lie at any even spacing."""
    constants: Array | None = None

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._views = [*step.inputs, step.output]
        nest = levels(self._views, step.rows)
        if not nest or nest[-1].count < _SHORTEST_RUN:
            raise Declined("its elements do not lie in runs of four or more")
        self.strides = nest[-1].strides
        if set(self.strides) != {1} and not self.strided:
            raise Declined("its elements are not adjacent")
        self.prepare()

    def prepare(self) -> None:
        """Set `constants`, or decline."""

    @abstractmethod
    def routine(self, count: int) -> Routine: ...

    @property
    def parameters(self) -> list[str]:
        *inputs, output = operand_names(self.step)
        operands = [*(f"const void *{name}" for name in inputs), f"void *{output}"]
        return operands + ["const void *constants"] * (self.constants is not None)

    def _plan(self, rows: int) -> tuple[list[Level], Routine]:
        nest = levels(self._views, rows)
        return nest, self.routine(nest.pop().count if nest else 1)

    def cost(self, rows: int) -> Cost:
        nest, routine = self._plan(rows)
        return rounds(nest) * routine.cost

    def overlap_offset(self, rows: int) -> int:
        return 0

    def write(self, unit: Unit, rows: int) -> list[str]:
        nest, routine = self._plan(rows)
        symbol, names = routine.add_to(unit), operand_names(self.step)
        constants = [] if self.constants is None else [unit.constant("table", self.constants)]

        def call(indices: list[str]) -> list[str]:
            pointers = [linear(name, index) for name, index in zip(names, indices, strict=True)]
            return [f"{symbol}({', '.join(pointers + constants)});"]

        return write_nest(nest, len(names), call)
