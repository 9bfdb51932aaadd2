"""Make plans for one model, from the fastest to the smallest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnkiln.backend.kernels import Choice, KernelSet, candidates
from nnkiln.backend.lowering.c28x import store_in_words
from nnkiln.backend.lowering.control import Nested
from nnkiln.backend.lowering.core import CoreGraph, Step
from nnkiln.backend.schedule.conflicts import WORD, Block, Conflicts
from nnkiln.backend.schedule.context import extra_fields
from nnkiln.backend.schedule.covers import Cover, Covers, peak_of
from nnkiln.backend.schedule.fusion_group import FusionGroup
from nnkiln.backend.schedule.lifetimes import Lifetimes
from nnkiln.backend.schedule.nested import NestedPlans
from nnkiln.backend.schedule.order import order_steps
from nnkiln.backend.schedule.placement import Problem
from nnkiln.backend.schedule.plan import Place, Plan, Region
from nnkiln.backend.schedule.regions import place_in_regions
from nnkiln.backend.schedule.task import FAR, Task, banded
from nnkiln.backend.schedule.variants import Selection, Variants
from nnkiln.support.errors import InputError
from nnkiln.support.options import Memory
from nnkiln.targets import Target

_RUN_FRAME, _STEP_FRAME = 56, 56
"""Bounds on what GCC and Clang take for `NAME_run` and a step's function, row pointers aside."""
_ISO_FRAME = 192
"""ISO C cannot keep a compiler from unrolling loops, nor from inlining steps into `NAME_run`. One
step's frame may then lie beneath another's."""

_OPTIMISM = 1.15
"""Placement can beat a group's estimate by about this, as rings move into freed input."""

_MOST_CALLS = 300_000
"""The checker replays each."""


class Planner:
    """Turns the steps into covers, and places those in memory."""

    def __init__(
        self,
        graph: CoreGraph,
        kernels: KernelSet,
        target: Target,
        memories: Sequence[Memory],
        small_code: bool = False,
        weights_file: bool = False,
        iso_c: bool = False,
    ) -> None:
        """`small_code` is for the graphs of branches and loops, which are planned beforehand."""
        self._weights_file, self._iso_c = weights_file, iso_c
        self._graph = order_steps(store_in_words(graph, target.word_bytes))
        self._lifetimes = Lifetimes(self._graph)
        self._target, self._memories = target, memories
        offers = [
            [banded(choice) for choice in self._offer(step, kernels, small_code)]
            for step in self._graph.steps
        ]
        if (calls := sum(variants[0][-1].calls for variants in offers)) > _MOST_CALLS:
            raise InputError(
                "the model is too large",
                f"Its layers have {calls:,} bands of rows, and the limit is {_MOST_CALLS:,}.",
            )
        self.covers = Covers(offers, self._lifetimes)
        self.variants = Variants(self.covers.fast)
        self._conflicts: dict[FusionGroup, Conflicts] = {}
        self._plans: dict[tuple[FusionGroup, ...], Plan] = {}
        self._alignments = {
            b: max(WORD, b.dtype.itemsize, b.alignment) for b in self._lifetimes.first
        }
        for task in (task for tasks in self.covers.fast for task in tasks):
            for buffer in (access.view.buffer for access in task.accesses):
                self._alignments[buffer] = max(self._alignments[buffer], task.kernel.alignment)

    def _offer(self, step: Step, kernels: KernelSet, small_code: bool) -> Sequence[Choice]:
        if not isinstance(step.op, Nested):
            return candidates(step, self._target, kernels)
        # Nested steps find their memory under the name of the context's first region.
        room = [Memory(memory.name, FAR) for memory in self._memories[:1]]
        planners = [
            Planner(graph, kernels, self._target, room, small_code, iso_c=self._iso_c)
            for graph in step.op.graphs
        ]
        # The smallest is for a flash budget.
        offers = [tuple(planner.usual(planner.variants.smallest) for planner in planners)]
        if not small_code:
            offers.insert(0, tuple(planner.usual() for planner in planners))
        return [Choice(NestedPlans(step, self._target, plans)) for plans in dict.fromkeys(offers)]

    def _frame(self, task: Task) -> int:
        pointers = self._target.pointer_bytes * task.pointers(task.band)
        spills = self._target.spill_bytes * (task.kernel.name == "portable")
        return pointers + spills + task.kernel.stack_bytes

    def usual(self, selection: Selection | None = None) -> Plan:
        return self._plan(self.covers.usual(selection or self.variants.balanced))

    def smallest(self, selection: Selection | None = None) -> Plan:
        """Estimates are a little off either way, so a few plans near the least are placed."""
        selection = selection or self.variants.balanced
        plans = [self.usual(selection), *map(self._plan, self.covers.fused(selection)[-3:])]
        return min(plans, key=lambda plan: (plan.ram_bytes, plan.time.cycles))

    def plans(
        self, selection: Selection | None = None, within: int | None = None
    ) -> Iterator[Plan]:
        """Ever smaller and slower plans. Those well above `within` bytes are passed over."""
        selection = selection or self.variants.balanced
        for cover in self.covers.descending(selection):
            if within is None or peak_of(cover) <= within * _OPTIMISM:
                yield self._plan(cover)
        yield self.smallest(selection)

    def _plan(self, cover: Cover) -> Plan:
        groups = tuple(candidate.group for candidate in cover)
        if groups not in self._plans:
            self._plans[groups] = self._place(cover)
        return self._plans[groups]

    def _place(self, cover: Cover) -> Plan:
        graph, lifetimes = self._graph, self._lifetimes
        for group in (candidate.group for candidate in cover):
            if group not in self._conflicts:
                self._conflicts[group] = Conflicts(group, lifetimes, self._alignments)
        given = [
            buffer for buffer, first in lifetimes.first.items() if first < 0 and not buffer.external
        ]
        problem = Problem(
            [
                Block(buffer, buffer.nbytes, self._alignments[buffer])
                for buffer in sorted(given, key=lambda b: -lifetimes.last[b])
            ],
            frozenset(buffer for buffer in given if lifetimes.last[buffer] < 0),
            [self._conflicts[candidate.group] for candidate in cover],
        )
        blocks = [*problem.given, *(block for group in problem.groups for block in group.new)]
        alignment = max((block.alignment for block in blocks), default=WORD)
        # A region's size is rounded up to this, so only whole multiples are of use.
        capacities = [m.capacity // alignment * alignment for m in self._memories]
        placement, numbers = place_in_regions(problem, capacities)
        places = {
            b.owner: Place(numbers[b.owner], placement.offsets[b.owner], b.size if b.ring else None)
            for b in blocks
        }
        names = [memory.name for memory in self._memories] or ["arena"]
        regions = tuple(
            Region(name, size + -size % alignment, alignment)
            for name, size in zip(names, placement.sizes, strict=True)
        )
        arena = sum(region.size for region in regions)
        in_use = [min(conflicts.peak(live), arena) for conflicts, live in problem.live()]
        tasks = (member.task for group in placement.groups for member in group.members)
        deepest = max(map(self._frame, tasks), default=0)
        stack = _RUN_FRAME + _STEP_FRAME + (2 * deepest + _ISO_FRAME if self._iso_c else deepest)
        supplied: list[Region] = []
        for role, views in (("input", graph.inputs), ("output", graph.outputs)):
            for index, buffer in enumerate(view.buffer for view in views):
                if buffer.external:
                    places[buffer] = Place(len(regions) + len(supplied), 0)
                    supplied.append(
                        Region(f"{role}{index}", buffer.nbytes, self._alignments[buffer])
                    )
        steps = (member.task for group in placement.groups for member in group.members)
        extra = extra_fields(steps, bool(supplied), self._weights_file)
        context = self._target.pointer_bytes * (len(regions) + len(supplied) + len(extra))
        stack += -stack % 8
        return Plan(graph, placement.groups, places, regions, in_use, context, stack, (*supplied,))
