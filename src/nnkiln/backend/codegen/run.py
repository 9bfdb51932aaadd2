"""The bodies of `NAME_run` and `NAME_init_with`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnkiln.backend.codegen.steps import StepWriter, can_fail
from nnkiln.backend.kernels.syntax import (
    block,
    function,
    indented,
    linear,
    literal,
    loop,
    rolled,
    when,
)
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.schedule.fusion_group import FusionGroup, Member
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.task import Task


class Calls:
    """Writes calls of the steps' functions."""

    def __init__(self, unit: Unit, symbols: Mapping[Task, str]) -> None:
        self._unit, self._symbols = unit, symbols

    def expression(self, task: Task, *arguments: str) -> str:
        callee, listed = self._symbols[task], ["net", *arguments]
        if self._unit.dialect.calls_by_pointer:
            callee, listed = self._caller(task), [callee, *listed]
        call = f"{callee}({', '.join(listed)})"
        return f"net->driver_status = {call}" if can_fail(task) else call

    def statements(self, task: Task, *arguments: str) -> list[str]:
        stop = when("net->driver_status", [f"return {self._unit.name.upper()}_ERROR_DRIVER;"])
        return [f"{self.expression(task, *arguments)};", *stop * can_fail(task)]

    def _caller(self, task: Task) -> str:
        """ISO C's way to keep a function out of line, and its callers from assuming anything."""
        names = ["batch", "row"] if task.step.batches > 1 else ["row"]
        context = f"const {self._unit.name}_context *net"
        parameters = ", ".join([context, *(f"int32_t {name}" for name in names)])
        result = "int" if can_fail(task) else "void"
        text = function(
            "Through a volatile pointer, a step is neither inlined nor taken to store nothing.",
            f"static inline {result} {SELF}({result} (*step)({parameters}),\n    {parameters})",
            [
                f"{result} (*const volatile unknown)({parameters}) = step;",
                f"{'return ' * can_fail(task)}unknown({', '.join(['net', *names])});",
            ],
        )
        return self._unit.function("call", text)


def write_run(plan: Plan, calls: Calls) -> list[str]:
    lines = []
    for group in plan.groups:
        if len(group.members) == 1:
            lines += _alone(group.members[0].task, calls, group.backward)
            continue
        lines.append("/* These steps take turns, and pass their rows on through ring buffers. */")
        lines += rolled(loop("tick", group.ticks, turns(group, calls)))
    return lines


def _alone(task: Task, calls: Calls, backward: bool) -> list[str]:
    loops = [("batch", task.step.batches, 1)] * (task.step.batches > 1)
    arguments = [*(name for name, _, _ in loops), "row" if task.bands > 1 else "0"]
    loops += [("row", task.bands, task.band)] * (task.bands > 1)
    lines = calls.statements(task, *arguments)
    for name, count, step in reversed(loops):
        down = f"for (int32_t {name} = {(count - 1) * step}; {name} >= 0; {name} -= {step})"
        lines = rolled(block(down, lines) if backward else loop(name, count, lines, step=step))
    return lines


def turns(group: FusionGroup, calls: Calls) -> list[str]:
    return [line for member in group.members for line in _turn(group, member, calls)]


def _turn(group: FusionGroup, member: Member, calls: Calls) -> list[str]:
    unit, task = group.tick_unit, member.task
    first, last, period = member.lag // unit, member.last_tick // unit, member.period // unit
    if task.calls == 1:
        return when(f"tick == {first}", calls.statements(task, "0"))
    tests = [f"tick >= {first}"] * (first > 0) + [f"tick <= {last}"] * (last < group.ticks - 1)
    tests += [f"tick % {period} == {first % period}"] * (period > 1)
    since = f"(tick - {first})" if first else "tick"
    row = linear((f"{since} / {period}" if period > 1 else since, task.band))
    row = linear("tick", -first) if period == task.band else row
    call = calls.statements(task, row)
    return when(" && ".join(tests), call) if tests else call


def write_reset(writer: StepWriter) -> list[str]:
    """Give recurrent state its initial value."""
    lines, dialect = [], writer.unit.dialect
    writer.unit.owner = "state"
    for view in writer.plan.graph.state:
        initial = np.asarray(view.buffer.initial).astype(view.dtype).ravel()
        kind = dialect.type(view.dtype)
        uniform = initial.tobytes() == initial[:1].tobytes() * initial.size
        if uniform:
            value = f"({kind}){literal(initial[0].item() + 0)}"
        elif view.buffer.circular:
            length = view.shape[3]
            value = f"{writer.unit.constant('initial_row', initial[:length])}[i % {length}]"
        else:
            value = f"{writer.unit.constant('initial', initial)}[i]"
        pointer = f"{kind} *const state = {writer.cast(kind, view.buffer)};"
        fill = rolled(loop("i", view.buffer.size, [f"state[i] = {value};"]))
        lines += ["{", *indented([pointer, *fill]), "}"]
    return lines
