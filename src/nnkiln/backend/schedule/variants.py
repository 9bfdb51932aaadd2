"""Choose among each step's variants, by what their speed costs in flash.

Layers share equal routines, so a variant is charged only for what no other step has already.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nnkiln.backend.kernels import AnyKernel
from nnkiln.backend.schedule.task import Task

# What flash is worth: the share of the cycles that is spent to save the same share of flash.
_LEAST_WORTH, _USUAL_WORTH, _MOST_WORTH = 0.02, 0.3, 30.0
_FREE_GROWTH, _FREE_GROWTH_WITHOUT_STALLS = 1.25, 1.5
"""By default, flash up to so many times the least has the least worth, and more the usual. Where
flash has no wait states, unrolled code costs no time, so more of it is worth having."""
_RUNGS = 6
_BISECTIONS = 12
_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class Selection:
    tasks: Sequence[Task]
    """One for each step."""
    charges: Mapping[AnyKernel, float]
    """In cycles: what each variant's flash adds to its price. With these, `tasks` are cheapest."""
    flash_bytes: int


class Variants:
    def __init__(self, offers: Sequence[Sequence[Task]]) -> None:
        """`offers` has each step's variants, each with its band."""
        self._offers = offers
        self._open = [index for index, tasks in enumerate(offers) if len(tasks) > 1]
        self._sharers = Counter(
            key for tasks in offers for key in {k for task in tasks for k in task.footprint.sizes}
        )
        fastest = [min(tasks, key=lambda task: task.cycles) for tasks in offers]
        least = sum(min(task.footprint.nbytes for task in tasks) for tasks in offers)
        self._cycles_a_byte = sum(task.cycles for task in fastest) / max(least, 1)

    @cached_property
    def smallest(self) -> Selection:
        return self._at(_MOST_WORTH)

    @cached_property
    def fastest(self) -> Selection:
        return self.within(math.inf)

    @cached_property
    def balanced(self) -> Selection:
        timings = (tasks[0].kernel.target.timing for tasks in self._offers)
        stalls = any(timing and timing.flash for timing in timings)
        growth = _FREE_GROWTH if stalls else _FREE_GROWTH_WITHOUT_STALLS
        allowance, paying = growth * self.smallest.flash_bytes, self._at(_USUAL_WORTH)
        return paying if paying.flash_bytes >= allowance else self.within(allowance, _LEAST_WORTH)

    @cached_property
    def ladder(self) -> list[Selection]:
        """From the least flash to the most, by equal factors."""
        least, most = self.within(0).flash_bytes, self.fastest.flash_bytes
        sizes = (least * (most / max(least, 1)) ** (n / _RUNGS) for n in range(_RUNGS))
        return [self.within(size) for size in (*sizes, most)]

    def within(self, allowance: float, least_worth: float = _LEAST_WORTH / 10) -> Selection:
        """The fastest that takes at most so many bytes, or else the smallest."""
        low, high, best = least_worth, _MOST_WORTH, self.smallest
        if (fastest := self._at(low)).flash_bytes <= allowance:
            return fastest
        for _ in range(_BISECTIONS):
            middle = math.sqrt(low * high)
            if (found := self._at(middle)).flash_bytes <= allowance:
                high, best = middle, found
            else:
                low = middle
        return self._selection(self._filled(best.tasks, allowance, least_worth), high)

    def _at(self, worth: float) -> Selection:
        """First as if every step that could share a routine did; then step by step, in truth."""
        rate = worth * self._cycles_a_byte

        def hoped(task: Task) -> float:
            sizes = task.footprint.sizes.items()
            return task.cycles + rate * sum(size / self._sharers[key] for key, size in sizes)

        chosen = [min(tasks, key=hoped) for tasks in self._offers]
        users = _users(chosen)
        for index in self._open * _ROUNDS:
            users.subtract(chosen[index].footprint.sizes.keys())
            chosen[index] = min(
                self._offers[index], key=lambda task: task.cycles + rate * _added(task, users)
            )
            users.update(chosen[index].footprint.sizes.keys())
        return self._selection(chosen, worth)

    def _filled(self, tasks: Sequence[Task], allowance: float, worth: float) -> list[Task]:
        """Spend what is left on the variants that save the most cycles for a byte."""
        chosen = list(tasks)
        while True:
            users, left = _users(chosen), allowance - _flash_bytes(chosen)
            best, change = worth * self._cycles_a_byte, None
            for index in self._open:
                held = chosen[index]
                users.subtract(held.footprint.sizes.keys())
                freed = _added(held, users)
                for task in (each for each in self._offers[index] if each.cycles < held.cycles):
                    more = _added(task, users) - freed
                    if more <= left and (gain := (held.cycles - task.cycles) / max(more, 1)) > best:
                        best, change = gain, (index, task)
                users.update(held.footprint.sizes.keys())
            if change is None:
                return chosen
            chosen[change[0]] = change[1]

    def _selection(self, chosen: Sequence[Task], worth: float) -> Selection:
        rate, users = worth * self._cycles_a_byte, _users(chosen)
        charges: dict[AnyKernel, float] = {}
        for held, tasks in zip(chosen, self._offers, strict=True):
            users.subtract(held.footprint.sizes.keys())
            own = _added(held, users)
            for task in tasks:
                charge = rate * (_added(task, users) - own)
                charges[task.kernel] = max(charge, held.cycles - task.cycles + (task is not held))
            users.update(held.footprint.sizes.keys())
        return Selection(chosen, charges, _flash_bytes(chosen))


def _users(tasks: Sequence[Task]) -> Counter[Hashable]:
    return Counter(key for task in tasks for key in task.footprint.sizes)


def _added(task: Task, users: Counter[Hashable]) -> int:
    return sum(size for key, size in task.footprint.sizes.items() if users[key] <= 0)


def _flash_bytes(tasks: Sequence[Task]) -> int:
    return sum({k: size for task in tasks for k, size in task.footprint.sizes.items()}.values())
