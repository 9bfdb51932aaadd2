"""A branch or a loop, as the scheduler sees it: a kernel whose scratch holds its graphs' plans."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost, Footprint, total
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.control import Counted, Loop, Nested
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
        costs = list(map(_cost, self.plans))
        if isinstance(self.op, Counted):
            return total(costs) * self.op.rounds
        if isinstance(self.op, Loop):
            return total(costs) * _ASSUMED_ROUNDS
        return max(costs, key=lambda cost: cost.instructions)

    def footprint(self, bands: Iterable[int]) -> Footprint:
        parts = [task.footprint for task in self._tasks]
        return Footprint(
            {key: size for part in parts for key, size in part.code.items()},
            {key: size for part in parts for key, size in part.constants.items()},
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        raise AssertionError("the emitter writes plans")


def _cost(plan: Plan) -> Cost:
    """Of one run, with the copies in and out."""
    kernels = total(task.kernel.cost(task.band) * task.calls for task in plan.tasks)
    copied = sum(view.buffer.nbytes for view in (*plan.graph.inputs, *plan.graph.outputs))
    return kernels + Cost(plan.instructions - kernels.instructions + _COPY_INSTRUCTIONS * copied)
