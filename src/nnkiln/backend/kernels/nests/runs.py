"""The loop nest of an elementwise step, round a kernel that takes the innermost runs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from typing import ClassVar
from weakref import WeakValueDictionary

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Kernel, Op, streaming_overlap_offset
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import Level, levels, operand_names, rounds, write_nest
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

Loops = tuple[Level, ...]
"""Those that a kernel runs itself, outermost first. The last is along a run."""

_SHARED: WeakValueDictionary[Hashable, Routine] = WeakValueDictionary()
"""A routine keeps its schedule and its price, so equal layers work those out once."""


class Runs(Kernel[Op]):
    """A kernel must read each element before it writes the same one, since they may overlap."""

    own_loops: ClassVar[int] = 1
    """How many of the innermost loops it runs. Those that a band lacks have one round."""
    shortest_run: ClassVar[int] = 4
    strided: ClassVar[bool] = False
    """Whether a run's elements may lie at any even spacing."""
    broadcasts: ClassVar[bool] = False
    """Whether an input may stay on one element for a whole run."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.views = [*step.inputs, step.output]
        run = (levels(self.views, step.rows) or [Level(1, (1,) * len(self.views))])[-1]
        if run.count < self.shortest_run:
            raise Declined(f"its elements do not lie in runs of {self.shortest_run} or more")
        self.strides = run.strides
        """Of each operand, along a run."""
        *read, written = run.strides
        adjacent = written == 1 and set(read) <= ({0, 1} if self.broadcasts else {1})
        if not adjacent and not self.strided:
            raise Declined("its elements are not adjacent")

    @abstractmethod
    def run_cost(self, loops: Loops) -> Cost: ...

    @abstractmethod
    def write_run(self, unit: Unit, loops: Loops, indices: list[str]) -> list[str]:
        """The C for the kernel's own loops, given where each operand starts."""

    def pointers(self, indices: list[str]) -> list[str]:
        return list(map(linear, operand_names(self.step), indices))

    def split(self, rows: int) -> tuple[list[Level], Loops]:
        """A band's loops: those in C, and the kernel's own."""
        nest = levels(self.views, rows)
        nest[:0] = [Level(1, self.strides)] * (self.own_loops - len(nest))
        outer = len(nest) - self.own_loops
        return nest[:outer], tuple(nest[outer:])

    def cost(self, rows: int) -> Cost:
        outer, loops = self.split(rows)
        return rounds(outer) * self.run_cost(loops)

    def overlap_offset(self, rows: int) -> int | None:
        return streaming_overlap_offset(self.step, rounds(levels(self.views, rows)))

    def write(self, unit: Unit, rows: int) -> list[str]:
        outer, loops = self.split(rows)
        return write_nest(outer, len(self.views), lambda at: self.write_run(unit, loops, at))


class AssembledRuns(Runs[Op]):
    """A routine takes the operands' pointers, then the constants if there are any."""

    constants: Array | None = None
    routine_key: Hashable = None
    """All that a routine takes from its operator, if `prepare` says. Equal keys share one."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._routines: dict[Loops, Routine] = {}
        self.prepare()
        self.stack_bytes = self._routine(self.split(step.rows)[1]).stack_bytes

    def prepare(self) -> None:
        """Set `constants`, or decline."""

    @abstractmethod
    def routine(self, loops: Loops) -> Routine:
        """That for a lower band must take no more stack."""

    @property
    def parameters(self) -> list[str]:
        *inputs, output = operand_names(self.step)
        operands = [*(f"const void *{name}" for name in inputs), f"void *{output}"]
        return operands + ["const void *constants"] * (self.constants is not None)

    def _routine(self, loops: Loops) -> Routine:
        if loops not in self._routines:
            operands = tuple(view.dtype for view in self.views), self.strides
            build = self.target.name, self.target.timing, self.small_code
            key = type(self), self.routine_key, build, operands, loops
            self._routines[loops] = _SHARED.get(key) or self.routine(loops)
            if self.routine_key:
                _SHARED[key] = self._routines[loops]
        return self._routines[loops]

    def run_cost(self, loops: Loops) -> Cost:
        return self._routine(loops).cost

    def write_run(self, unit: Unit, loops: Loops, indices: list[str]) -> list[str]:
        symbol = self._routine(loops).add_to(unit)
        constants = [] if self.constants is None else [unit.constant("table", self.constants)]
        return [f"{symbol}({', '.join(self.pointers(indices) + constants)});"]
