"""The body of `NAME_step`: the calls that `NAME_run` makes, cut into pieces."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nnkiln.backend.codegen.run import Calls, turns
from nnkiln.backend.kernels.syntax import PREFIX, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.schedule.fusion_group import FusionGroup
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.task import Task

_LEAST_PIECE = 10_000
"""Cheap ticks are put together up to this many instructions, so that stepping costs under 1%."""


@dataclass(frozen=True)
class Phase:
    """A group. In each tick, a lone step computes one band, and fused steps take a turn each."""

    ticks: int
    ticks_in_piece: int
    statements: list[str]

    @property
    def initializer(self) -> str:
        return f"{{{self.ticks}, {self.ticks_in_piece}}}"


class _HookedCalls(Calls):
    def __init__(self, unit: Unit, symbols: Mapping[Task, str]) -> None:
        super().__init__(unit, symbols)
        self._numbers = {task: number for number, task in enumerate(symbols)}

    def expression(self, task: Task, *arguments: str) -> str:
        return f"{PREFIX}_HOOKED({self._numbers[task]}, {super().expression(task, *arguments)})"


def write_stages(plan: Plan, unit: Unit, symbols: Mapping[Task, str]) -> list[Phase]:
    calls = _HookedCalls(unit, symbols)
    return [_stage(group, calls) for group in plan.groups]


def _stage(group: FusionGroup, calls: Calls) -> Phase:
    if len(group.members) == 1:
        task = group.members[0].task
        ticks, statements = task.calls, _alone(task, group.backward, calls)
    else:
        ticks, statements = group.ticks, turns(group, calls)
    return Phase(
        ticks, min(ticks, -(-_LEAST_PIECE * ticks // max(group.instructions, 1))), statements
    )


def _alone(task: Task, backward: bool, calls: Calls) -> list[str]:
    call = f"{task.calls - 1} - tick" if backward else "tick"
    if backward and (task.band > 1 or task.step.batches > 1):
        call = f"({call})"
    if task.step.batches == 1:
        return calls.statements(task, linear((call, task.band)) if task.bands > 1 else "0")
    if task.bands == 1:
        return calls.statements(task, call, "0")
    row = linear((f"{call} % {task.bands}", task.band))
    return calls.statements(task, f"{call} / {task.bands}", row)
