"""A branch or a loop, as the scheduler sees it: a kernel whose scratch holds its graphs' plans."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost, Footprint
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.control import Loop, Nested
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.schedule.check import check_plan
from nnkiln.backend.schedule.plan import Plan
from nnkiln.targets import Target

_ASSUMED_ROUNDS = 100
"""Only run time knows how often a loop goes round, so its cost is a guess."""
_COPY_INSTRUCTIONS = 4
_COPY_FRAME = 48


class NestedPlans(Kernel[Nested]):
    """Each plan has one region. They never run at once, so they share the scratch."""

    name = "control flow"
    operator = Nested

    def __init__(self, step: Step, target: Target, plans: Sequence[Plan]) -> None:
        super().__init__(step, target, small_code=False)
        self.scratch_type = "uint8_t" if step.output.buffer.word_bytes == 1 else "int16_t"
        for plan in plans:
            check_plan(plan)
        self.plans = plans
        self.alignment = max(plan.regions[0].alignment for plan in plans)
        self.scratch_bytes = max(plan.regions[0].size for plan in plans)
        self.stack_bytes = max(plan.stack_bytes for plan in plans) + _COPY_FRAME
        self._tasks = [task for plan in plans for task in plan.tasks]
        self.fallible = any(task.kernel.fallible for task in self._tasks)
        self.notice = max((task.kernel.notice for task in self._tasks), default="")

    def start_up(self, unit: Unit, band: int) -> list[str]:
        return [line for task in self._tasks for line in task.kernel.start_up(unit, task.band)]

    def cost(self, rows: int) -> Cost:
        costs = [
            plan.instructions
            + _COPY_INSTRUCTIONS * sum(v.buffer.nbytes for v in plan.graph.inputs)
            + _COPY_INSTRUCTIONS * sum(v.buffer.nbytes for v in plan.graph.outputs)
            for plan in self.plans
        ]
        return Cost(_ASSUMED_ROUNDS * sum(costs) if isinstance(self.op, Loop) else max(costs))

    def footprint(self, bands: Iterable[int]) -> Footprint:
        parts = [task.footprint for task in self._tasks]
        return Footprint(
            {key: size for part in parts for key, size in part.code.items()},
            {key: size for part in parts for key, size in part.constants.items()},
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        raise AssertionError("the emitter writes plans")
