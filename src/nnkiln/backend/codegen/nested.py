"""Branches and loops in C. A nested graph's steps take a context whose memory is the scratch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from nnkiln.backend.codegen.run import Calls, write_run
from nnkiln.backend.codegen.steps import StepWriter, can_fail
from nnkiln.backend.kernels.nests.loops import operand_names
from nnkiln.backend.kernels.syntax import OUT_OF_LINE, block, indented, linear, loop, rolled, when
from nnkiln.backend.kernels.unit import SELF, Unit
from nnkiln.backend.lowering.control import Counted, Loop
from nnkiln.backend.lowering.views import View
from nnkiln.backend.schedule.nested import NestedPlans
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.task import Task


class NestingWriter(StepWriter):
    def __init__(self, plan: Plan, unit: Unit) -> None:
        super().__init__(plan, unit)
        self._nested: dict[Plan, NestingWriter] = {}

    def statements(self, task: Task, rows: int) -> list[str]:
        kernel = task.kernel
        if not isinstance(kernel, NestedPlans):
            return super().statements(task, rows)
        names, split = operand_names(task.step), len(task.step.inputs)
        write = {Loop: self._loop, Counted: self._counted}.get(type(kernel.op), self._branch)
        return [
            f"{self.unit.name}_context inner = *net;",
            f"{self._memory} = scratch;",
            *write(kernel, names[:split], names[split:]),
        ]

    @property
    def _memory(self) -> str:
        return f"inner.{self.plan.regions[0].name}"

    def _branch(self, kernel: NestedPlans, inputs: list[str], outputs: list[str]) -> list[str]:
        then, otherwise = (
            self._run(plan, stem, inputs[1:], plan.graph.outputs)
            + self._collect(plan, dict(zip(outputs, plan.graph.outputs, strict=True)))
            for plan, stem in zip(kernel.plans, ("then", "else"), strict=True)
        )
        return when(f"*{inputs[0]}", then, otherwise)

    def _loop(self, kernel: NestedPlans, inputs: list[str], values: list[str]) -> list[str]:
        """The step's outputs hold the values from round to round."""
        condition, body = kernel.plans
        start = map(self._copy, values, inputs, kernel.step.inputs)
        verdict = self._inside(condition, condition.graph.outputs[0])
        ends = zip(values, body.graph.inputs, body.graph.outputs, strict=True)
        changed = {name: new for name, old, new in ends if new.buffer is not old.buffer}
        each_round = [
            *self._run(condition, "condition", values, condition.graph.outputs),
            *when(f"!*({verdict})", ["break;"]),
            *self._run(body, "body", values, changed.values()),
            *self._collect(body, changed),
        ]
        return [*start, *block("for (;;)", each_round)]

    def _counted(self, kernel: NestedPlans, inputs: list[str], outputs: list[str]) -> list[str]:
        assert isinstance(kernel.op, Counted)
        (body,) = kernel.plans
        graph = body.graph

        def rows(names: Sequence[str], views: Sequence[View]) -> dict[str, View]:
            pairs = zip(names, views, strict=False)
            return {linear(name, ("turn", view.size)): view for name, view in pairs}

        states = zip(inputs[len(graph.inputs) :], graph.state, strict=True)
        kept = [graph.state[n] for n in kernel.op.kept]
        each_round = [
            *self._run(body, "body", list(rows(inputs, graph.inputs)), graph.outputs),
            *self._collect(body, rows(outputs, graph.outputs)),
        ]
        return [
            *(self._copy(self._inside(body, view), name, view) for name, view in states),
            *rolled(loop("turn", kernel.op.rounds, each_round)),
            *self._collect(body, dict(zip(outputs[len(graph.outputs) :], kept, strict=True))),
        ]

    def _run(
        self, plan: Plan, stem: str, arguments: Sequence[str], wanted: Iterable[View]
    ) -> list[str]:
        """Hand a nested graph the arguments that it needs for these results, and run it."""
        graph, unit, writer = plan.graph, self.unit, self._writer(plan)
        unit.function("map", writer.offsets.map(f"the scratch of {stem!r}, below"), 0)
        symbols = {
            task: unit.function(f"{stem}_{task.step.op.name}", writer.function(0, SELF, task))
            for task in plan.tasks
        }
        fallible = any(map(can_fail, plan.tasks))
        result, const = ("int", "") if fallible else ("void", "const ")
        head = f"{OUT_OF_LINE} {result} {SELF}({const}{unit.name}_context *net)"
        run = write_run(plan, Calls(unit, symbols)) or ["(void)net;"]
        body = indented(run + ["return 0;"] * fallible)
        function = unit.function(f"run_{stem}", "\n".join([head, "{", *body, "}"]))
        read = (view for step in graph.steps for view in step.inputs)
        needed = {view.buffer for view in (*read, *wanted)}
        copies = [
            self._copy(self._inside(plan, view), name, view)
            for name, view in zip(arguments, graph.inputs, strict=True)
            if view.buffer in needed
        ]
        call = f"{function}(&inner)"
        return copies + (when(call, ["return inner.driver_status;"]) if fallible else [f"{call};"])

    def _writer(self, plan: Plan) -> NestingWriter:
        if plan not in self._nested:
            self._nested[plan] = NestingWriter(plan, self.unit)
        return self._nested[plan]

    def _collect(self, plan: Plan, results: Mapping[str, View]) -> list[str]:
        return [self._copy(name, self._inside(plan, view), view) for name, view in results.items()]

    def _inside(self, plan: Plan, view: View) -> str:
        offsets, word = self._writer(plan).offsets, self.unit.dialect.word_bytes
        return linear(self._memory, offsets.distance(view.buffer), offsets.within(view) // word)

    def _copy(self, destination: str, source: str, view: View) -> str:
        size = linear((f"sizeof({self.unit.dialect.type(view.dtype)})", view.size))
        return f"{self.unit.library('copy_bytes')}({destination}, {source}, {size});"
