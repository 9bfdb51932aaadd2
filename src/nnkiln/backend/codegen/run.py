"""The bodies of `NAME_run` and `NAME_init_with`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnkiln.backend.codegen.steps import StepWriter, can_fail
from nnkiln.backend.kernels.syntax import block, c_type, linear, literal, loop, rolled
from nnkiln.backend.schedule.fusion_group import FusionGroup, Member
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.task import Task


class Calls:
    """Writes calls of the steps' functions."""

    def __init__(self, name: str, symbols: Mapping[Task, str]) -> None:
        self._name, self._symbols = name, symbols

    def expression(self, task: Task, *arguments: str) -> str:
        call = f"{self._symbols[task]}({', '.join(['net', *arguments])})"
        return f"net->driver_status = {call}" if can_fail(task) else call

    def statement(self, task: Task, *arguments: str) -> str:
        call = self.expression(task, *arguments)
        if not can_fail(task):
            return f"{call};"
        return f"{{ {call}; if (net->driver_status) return {self._name.upper()}_ERROR_DRIVER; }}"


def write_run(plan: Plan, calls: Calls) -> list[str]:
    lines = []
    for group in plan.groups:
        if len(group.members) == 1:
            lines += _alone(group.members[0].task, calls, group.backward)
            continue
        turns = [turn(group, member, calls) for member in group.members]
        lines.append("/* These steps take turns, and pass their rows on through ring buffers. */")
        lines += rolled(loop("tick", group.ticks, turns))
    return lines


def _alone(task: Task, calls: Calls, backward: bool) -> list[str]:
    loops = [("batch", task.step.batches, 1)] * (task.step.batches > 1)
    arguments = [*(name for name, _, _ in loops), "row" if task.bands > 1 else "0"]
    loops += [("row", task.bands, task.band)] * (task.bands > 1)
    heads = [
        f"for (int32_t {name} = {(count - 1) * step}; {name} >= 0; {name} -= {step})"
        if backward
        else f"for (int32_t {name} = 0; {name} < {count * step}; {name} += {step})"
        for name, count, step in loops
    ]
    return [" ".join([*(rolled([head])[0] for head in heads), calls.statement(task, *arguments)])]


def turn(group: FusionGroup, member: Member, calls: Calls) -> str:
    unit, task = group.tick_unit, member.task
    first, last, period = member.lag // unit, member.last_tick // unit, member.period // unit
    if task.calls == 1:
        return f"if (tick == {first}) {calls.statement(task, '0')}"
    tests = [f"tick >= {first}"] * (first > 0) + [f"tick <= {last}"] * (last < group.ticks - 1)
    tests += [f"tick % {period} == {first % period}"] * (period > 1)
    since = f"(tick - {first})" if first else "tick"
    row = linear((f"{since} / {period}" if period > 1 else since, task.band))
    row = linear("tick", -first) if period == task.band else row
    call = calls.statement(task, row)
    return f"if ({' && '.join(tests)}) {call}" if tests else call


def write_reset(writer: StepWriter) -> list[str]:
    """Give recurrent state its initial value."""
    lines = []
    for view in writer.plan.graph.state:
        initial = np.asarray(view.buffer.initial).astype(view.dtype).ravel()
        place, kind = writer.plan.places[view.buffer], c_type(view.dtype)
        uniform = initial.tobytes() == initial[:1].tobytes() * initial.size
        if uniform:
            value = f"({kind}){literal(initial[0].item() + 0)}"
        elif view.buffer.circular:
            length = view.shape[3]
            value = f"{writer.unit.constant('initial_row', initial[:length])}[i % {length}]"
        else:
            value = f"{writer.unit.constant('initial', initial)}[i]"
        pointer = f"{kind} *const state = {writer.cast(kind, place.region, place.offset)};"
        fill = loop("i", view.buffer.size, [f"state[i] = {value};"])
        lines += ["{", *block("", [pointer, *fill])[1:]]
    return lines
