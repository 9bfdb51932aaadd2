"""A fusion group: one step, or several that take turns to compute a few rows each."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.lowering.views import Buffer
from nnkiln.backend.schedule.lifetimes import Lifetimes, Occupancy, Touch
from nnkiln.backend.schedule.stalls import Time, WorkingSet, core_cycles
from nnkiln.backend.schedule.task import Task
from nnkiln.ir import Array

LONGEST = 32
"""The most steps in a group. It bounds the search, which keeps planning time linear."""

TICK = 2 * (LONGEST + 1)
"""Times count this many to a tick: an even one for each member's turn, an odd one after it."""

_TURN_INSTRUCTIONS = 4
_RING_INSTRUCTIONS = 8


@dataclass(frozen=True, eq=False)
class Member:
    """A task whose call number `k` falls in tick `lag + k * period`."""

    task: Task
    lag: int = 0
    period: int = 1

    @cached_property
    def last_tick(self) -> int:
        return self.lag + (self.task.calls - 1) * self.period

    def times(self, position: int) -> Array:
        return (self.lag + np.arange(self.task.calls) * self.period) * TICK + 2 * position


@dataclass(frozen=True, eq=False)
class FusionGroup:
    start: int
    """The index of its first step."""
    members: tuple[Member, ...]
    backward: bool = False
    """A lone step may run from its last row to its first, with its output above its input."""

    @property
    def stop(self) -> int:
        return self.start + len(self.members)

    @property
    def reversible(self) -> bool:
        (first, *others) = (member.task for member in self.members)
        return not others and first.calls > 1 and not first.step.op.accumulates

    @cached_property
    def tick_unit(self) -> int:
        """Every lag and period is a multiple of this."""
        periods = (member.period for member in self.members if member.task.calls > 1)
        return math.gcd(*periods, *(member.lag for member in self.members)) or 1

    @cached_property
    def ticks(self) -> int:
        return max(member.last_tick for member in self.members) // self.tick_unit + 1

    @property
    def overhead(self) -> Cost:
        """Of taking turns."""
        if len(self.members) == 1:
            return Cost()
        turns = _TURN_INSTRUCTIONS * self.ticks * len(self.members)
        return Cost(turns + _RING_INSTRUCTIONS * sum(m.task.calls for m in self.members))

    @property
    def instructions(self) -> int:
        return self.overhead.instructions + sum(m.task.cost.instructions for m in self.members)

    @cached_property
    def durations(self) -> list[Time]:
        """Each member's, with its share of the overhead. They evict each other from the caches."""
        tasks = [member.task for member in self.members]
        timing = tasks[0].kernel.target.timing
        stalled = timing is not None and timing.flash is not None
        between = sum((task.working_set for task in tasks), WorkingSet()) if stalled else None
        share = Time(core_cycles(self.overhead, timing) / len(tasks))
        return [task.time(between) + share for task in tasks]

    @cached_property
    def cycles(self) -> float:
        return sum(duration.cycles for duration in self.durations)

    @cached_property
    def times(self) -> list[Array]:
        """The time of each member's calls."""
        times = [member.times(position) for position, member in enumerate(self.members)]
        return [times[0][::-1]] if self.backward else times

    def calls(self) -> list[tuple[Task, int]]:
        """Every call, in the order in which they are made."""
        calls = [(m.task, call) for m in self.members for call in range(m.task.calls)]
        return [calls[index] for index in np.argsort(np.concatenate(self.times))]

    def occupancies(self, lifetimes: Lifetimes) -> list[Occupancy]:
        touches: defaultdict[Buffer, list[Touch]] = defaultdict(list)
        for member, times in zip(self.members, self.times, strict=True):
            for access in member.task.accesses:
                touches[access.view.buffer].append(Touch(access, times))
        return [
            Occupancy(b, found, lifetimes.first[b] < self.start, lifetimes.last[b] >= self.stop)
            for b, found in touches.items()
        ]
