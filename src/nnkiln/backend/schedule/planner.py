"""Make plans for one model, from the fastest to the smallest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from nnkiln.backend.kernels import Choice, KernelSet
from nnkiln.backend.kernels import candidates as offered
from nnkiln.backend.lowering.c28x import store_in_words
from nnkiln.backend.lowering.control import Nested
from nnkiln.backend.lowering.core import CoreGraph, Step
from nnkiln.backend.schedule.conflicts import WORD, Block, Conflicts
from nnkiln.backend.schedule.context import extra_fields
from nnkiln.backend.schedule.fusion import Candidate, alone, cheapest, fused, least_peak
from nnkiln.backend.schedule.fusion_group import FusionGroup
from nnkiln.backend.schedule.lifetimes import Lifetimes
from nnkiln.backend.schedule.nested import NestedPlans
from nnkiln.backend.schedule.order import order_steps
from nnkiln.backend.schedule.placement import Problem
from nnkiln.backend.schedule.plan import Place, Plan, Region
from nnkiln.backend.schedule.regions import place_in_regions
from nnkiln.backend.schedule.task import FAR, Task, banded
from nnkiln.support.errors import InputError
from nnkiln.support.options import Memory
from nnkiln.targets import Target

_FAST_SLACK, _SMALL_SLACK = 0.01, 0.2
"""What a lower band may add to a step: in the fastest plan, and where RAM is short."""
_NEGLIGIBLE = 0.005
"""This share of the whole model's instructions is always worth spending to save RAM."""

_RUN_FRAME, _STEP_FRAME = 56, 56
"""Bounds on what GCC and Clang take for `NAME_run` and a step's function, row pointers aside."""
_ISO_FRAME = 192
"""ISO C cannot keep a compiler from unrolling loops, nor from inlining steps into `NAME_run`. One
step's frame may then lie beneath another's."""

_MOST_CALLS = 300_000
"""The checker replays each."""

_MOST_PLANS = 32
_OPTIMISM = 1.15
"""Placement can beat a group's estimate by about this, as rings move into freed input."""


class Planner:
    def __init__(
        self,
        graph: CoreGraph,
        kernels: KernelSet,
        compact: bool,
        target: Target,
        memories: Sequence[Memory],
        weights_file: bool = False,
        iso_c: bool = False,
    ) -> None:
        self._weights_file, self._iso_c = weights_file, iso_c
        self._graph = order_steps(store_in_words(graph, target.word_bytes))
        self._lifetimes = Lifetimes(self._graph)
        self._target, self._memories = target, memories
        self._offers = [
            [banded(choice) for choice in self._offer(step, kernels, compact)]
            for step in self._graph.steps
        ]
        fast = [[_lowest_band(tasks, _FAST_SLACK) for tasks in offers] for offers in self._offers]
        if (calls := sum(tasks[0].calls for tasks in fast)) > _MOST_CALLS:
            raise InputError(
                "the model is too large",
                f"Its layers have {calls:,} bands of rows, and the limit is {_MOST_CALLS:,}.",
            )
        self._unfused = [
            [alone(index, task, self._lifetimes) for task in tasks]
            for index, tasks in enumerate(fast)
        ]
        self._conflicts: dict[FusionGroup, Conflicts] = {}
        self._alignments = {
            b: max(WORD, b.dtype.itemsize, b.alignment) for b in self._lifetimes.first
        }
        for task in (tasks[0] for offers in self._offers for tasks in offers):
            for buffer in (access.view.buffer for access in task.accesses):
                self._alignments[buffer] = max(self._alignments[buffer], task.kernel.alignment)

    def _offer(self, step: Step, kernels: KernelSet, compact: bool) -> Sequence[Choice]:
        if not isinstance(step.op, Nested):
            found = offered(step, self._target, kernels)
            wanted = [each for each in found if each.kernel.small_code == compact] or found
            return sorted(wanted, key=lambda each: min(task.cost for task in banded(each)))
        # Nested steps find their memory under the name of the context's first region.
        room = [Memory(memory.name, FAR) for memory in self._memories[:1]]
        planners = (Planner(g, kernels, compact, self._target, room) for g in step.op.graphs)
        return [Choice(NestedPlans(step, self._target, [planner.fastest for planner in planners]))]

    def _frame(self, task: Task) -> int:
        pointers = self._target.pointer_bytes * task.pointers(task.band)
        spills = self._target.spill_bytes * (task.kernel.name == "portable")
        return pointers + spills + task.kernel.stack_bytes

    @property
    def choices(self) -> list[Choice]:
        """Each step's fastest kernel."""
        return [offers[0][0].choice for offers in self._offers]

    @cached_property
    def fastest(self) -> Plan:
        """No fusion. A frugal kernel is taken where it lowers the peak for next to nothing."""
        return self._plan(self._fastest_cover)

    @cached_property
    def _fastest_cover(self) -> list[Candidate]:
        cover = [candidates[0] for candidates in self._unfused]
        most = _cost(cover) * (1 + _NEGLIGIBLE)
        for smaller in _descend(self._unfused, _peak(cover)):
            cover = smaller if _cost(smaller) <= most else cover
        return cover

    @cached_property
    def smallest(self) -> Plan:
        """Estimates are a little off either way, so a few plans near the least are placed."""
        covers = self._covers[-3:]
        plans = [self.fastest, *map(self._plan, covers)]
        return min(plans, key=lambda plan: (plan.ram_bytes, plan.instructions))

    def plans(self, within: int | None = None) -> Iterator[Plan]:
        """Ever smaller and slower plans. Those well above `within` bytes are passed over."""
        yield self.fastest
        for cover in self._covers:
            if within is None or _peak(cover) <= within * _OPTIMISM:
                yield self._plan(cover)
        yield self.smallest

    @cached_property
    def _covers(self) -> list[list[Candidate]]:
        worst, lifetimes = _peak(self._fastest_cover), self._lifetimes
        negligible = _NEGLIGIBLE * _cost(self._fastest_cover)
        low = [_lowest_band(offers[0], _SMALL_SLACK, negligible) for offers in self._offers]
        candidates = [
            [*unfused, alone(index, low[index], lifetimes), *fused(index, low, lifetimes, worst)]
            for index, unfused in enumerate(self._unfused)
        ]
        return list(_descend(candidates, worst))

    def _plan(self, cover: Sequence[Candidate]) -> Plan:
        graph, lifetimes = self._graph, self._lifetimes
        for group in (candidate.group for candidate in cover):
            if group not in self._conflicts:
                self._conflicts[group] = Conflicts(group, lifetimes, self._alignments)
        given = [
            buffer for buffer, first in lifetimes.first.items() if first < 0 and not buffer.supplied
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
                if buffer.supplied:
                    places[buffer] = Place(len(regions) + len(supplied), 0)
                    supplied.append(
                        Region(f"{role}{index}", buffer.nbytes, self._alignments[buffer])
                    )
        steps = (member.task for group in placement.groups for member in group.members)
        extra = extra_fields(steps, bool(supplied), self._weights_file)
        context = self._target.pointer_bytes * (len(regions) + len(supplied) + len(extra))
        stack += -stack % 8
        return Plan(graph, placement.groups, places, regions, in_use, context, stack, (*supplied,))


def _descend(candidates: Sequence[Sequence[Candidate]], peak: int) -> Iterator[list[Candidate]]:
    """The cheapest cover for each of some ever lower limits, from below `peak` to the least."""
    least = least_peak(candidates)
    shrink = (least / max(peak, 1)) ** (1 / _MOST_PLANS)
    while peak > least:
        cover = cheapest(candidates, max(least, min(peak - 1, int(peak * shrink))))
        peak = _peak(cover)
        yield cover


def _cost(cover: Sequence[Candidate]) -> int:
    return sum(candidate.cost for candidate in cover)


def _lowest_band(tasks: Sequence[Task], share: float, instructions: float = 0) -> Task:
    best = min(task.cost for task in tasks)
    return next(task for task in tasks if task.cost <= best + max(share * best, instructions))


def _peak(cover: Sequence[Candidate]) -> int:
    return max((candidate.peak for candidate in cover), default=0)
