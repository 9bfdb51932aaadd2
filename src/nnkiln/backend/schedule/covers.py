"""Ways to cover the steps with fusion groups, from the fastest to that with the least RAM."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from nnkiln.backend.schedule.fusion import Candidate, alone, cheapest, fused, least_peak
from nnkiln.backend.schedule.fusion_group import FusionGroup
from nnkiln.backend.schedule.lifetimes import Lifetimes
from nnkiln.backend.schedule.task import Task
from nnkiln.backend.schedule.variants import Selection

Cover = Sequence[Candidate]

_FAST_SLACK, _LOWER_SLACK, _SMALL_SLACK = 0.005, 0.05, 0.2
"""What a lower band may add to a step: in the fastest plan, where it lowers the peak, and where
RAM is short."""
_NEGLIGIBLE = 0.005
"""This share of the whole model's cycles is always worth spending to fuse a step."""

# What RAM is worth: the share of the cycles that is spent to save the same share of RAM.
_USUAL_WORTH = 0.1
_FUSED_WORTHS = (0.1, 2.0)
"""Steps are fused with the variants that are best at each of these."""
_FREE_RAM = 4096
"""Any firmware has about this much besides, so savings are shares of the arena plus this."""

_MOST_PLANS = 32


class Covers:
    def __init__(self, offers: Sequence[Sequence[Sequence[Task]]], lifetimes: Lifetimes) -> None:
        """`offers` has each step's variants, each with its bands, lowest first."""
        self._offers, self._lifetimes = offers, lifetimes
        self.fast = [[_fast_band(bands, _FAST_SLACK) for bands in step] for step in offers]
        self._alone = cache(lambda index, task: alone(index, task, lifetimes))
        lower = [[_fast_band(bands, _LOWER_SLACK) for bands in step] for step in offers]
        self._unfused = [
            [self._alone(index, task) for task in dict.fromkeys((*tasks, *lower[index]))]
            for index, tasks in enumerate(self.fast)
        ]
        self._chains: dict[tuple[Task, ...], list[list[Candidate]]] = {}
        self._fused: dict[Selection, list[Cover]] = {}

    def usual(self, selection: Selection) -> Cover:
        """No fusion. A variant with more scratch is taken only where that buys enough time."""
        prices = _prices(self._unfused, selection)
        return min(
            self._without_fusion(selection),
            key=lambda cover: _price(cover, prices) * (peak_of(cover) + _FREE_RAM) ** _USUAL_WORTH,
        )

    def descending(self, selection: Selection) -> Iterator[Cover]:
        """From the fastest. Fusion, which takes long to search, is tried only if need be."""
        usual = self.usual(selection)
        yield from (c for c in self._without_fusion(selection) if peak_of(c) > peak_of(usual))
        yield usual
        yield from self.fused(selection)

    def fused(self, selection: Selection) -> list[Cover]:
        """Those with less RAM than the usual one."""
        if selection not in self._fused:
            worst = peak_of(self.usual(selection))
            candidates = [list(each) for each in self._unfused]
            for tasks in dict.fromkeys(self._low(selection, w, worst) for w in _FUSED_WORTHS):
                for known, more in zip(candidates, self._chains_of(tasks, worst), strict=True):
                    known += more
            prices = _prices(candidates, selection)
            self._fused[selection] = list(_descend(candidates, worst, prices))
        return self._fused[selection]

    def _without_fusion(self, selection: Selection) -> list[Cover]:
        fastest = [self._alone(index, task) for index, task in enumerate(selection.tasks)]
        prices = _prices(self._unfused, selection)
        return [fastest, *_descend(self._unfused, peak_of(fastest), prices)]

    def _low(self, selection: Selection, worth: float, peak: int) -> tuple[Task, ...]:
        """For each step, a task whose scratch and rows take little RAM."""
        cycles = sum(task.cycles for task in selection.tasks)

        def price(task: Task) -> float:
            if task.kernel.pads_rows:
                return math.inf
            rows = task.band * task.step.output.size // (task.step.rows * task.step.batches)
            held = task.scratch_bytes + rows * task.step.output.itemsize
            return (
                task.cycles + selection.charges[task.kernel] + worth * cycles / max(peak, 1) * held
            )

        return tuple(
            min((_lowest_band(b, _SMALL_SLACK, _NEGLIGIBLE * cycles) for b in step), key=price)
            for step in self._offers
        )

    def _chains_of(self, tasks: tuple[Task, ...], worst: int) -> list[list[Candidate]]:
        if tasks not in self._chains:
            self._chains[tasks] = [
                [self._alone(index, task), *fused(index, tasks, self._lifetimes, worst)]
                for index, task in enumerate(tasks)
            ]
        return self._chains[tasks]


def peak_of(cover: Cover) -> int:
    return max((candidate.peak for candidate in cover), default=0)


def _prices(candidates: Sequence[Cover], selection: Selection) -> dict[FusionGroup, float]:
    return {
        group: group.cycles + sum(selection.charges[m.task.kernel] for m in group.members)
        for group in (candidate.group for each in candidates for candidate in each)
    }


def _price(cover: Cover, prices: Mapping[FusionGroup, float]) -> float:
    return sum(prices[candidate.group] for candidate in cover)


def _descend(
    candidates: Sequence[Cover], peak: int, prices: Mapping[FusionGroup, float]
) -> Iterator[Cover]:
    """The cheapest cover for each of some ever lower limits, from below `peak` to the least."""
    least = least_peak(candidates)
    shrink = (least / max(peak, 1)) ** (1 / _MOST_PLANS)
    while peak > least:
        cover = cheapest(candidates, max(least, min(peak - 1, int(peak * shrink))), prices)
        peak = peak_of(cover)
        yield cover


def _fast_band(tasks: Sequence[Task], share: float) -> Task:
    return tasks[-1] if tasks[-1].kernel.tallest_is_best else _lowest_band(tasks, share)


def _lowest_band(tasks: Sequence[Task], share: float, cycles: float = 0) -> Task:
    best = min(task.cycles for task in tasks)
    return next(task for task in tasks if task.cycles <= best + max(share * best, cycles))
