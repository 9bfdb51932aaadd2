"""Row fusion: which runs of steps should take turns, passing rows through ring buffers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.lowering.views import Buffer
from nnkiln.backend.schedule.fusion_group import LONGEST, TICK, FusionGroup, Member
from nnkiln.backend.schedule.lifetimes import Lifetimes, Occupancy, Touch
from nnkiln.backend.schedule.task import Task

_ROW_TICKS = 20160
"""Ticks for a row of a group's first step. It has many divisors, for steps that add rows."""
_MOST_IDLE_TICKS = 8
_SAMPLES = np.linspace(0, 1, 33)


@dataclass(frozen=True)
class Candidate:
    group: FusionGroup
    peak: int
    """An estimate. Placement may need a little more, or less."""


def alone(index: int, task: Task, lifetimes: Lifetimes) -> Candidate:
    group = FusionGroup(index, (Member(task),))
    occupancies, (times,) = group.occupancies(lifetimes), group.times
    used = sum((each.bytes_at(times) for each in occupancies), np.zeros(len(times), np.int64))
    dying = {each.buffer for each in occupancies if not each.lives_after}
    output = task.accesses[-1]
    shared = [
        np.minimum(access.high - access.low, output.high - output.low - overlap_offset)
        for access in task.accesses
        if access.view.buffer in dying
        and (overlap_offset := task.overlap_offset(access)) is not None
    ]
    peak = int((used - np.max(shared, 0) if shared else used).max())
    untouched = lifetimes.bytes_before[index]
    untouched -= sum(each.buffer.arena_bytes for each in occupancies if each.born_before)
    return Candidate(group, untouched + peak + task.scratch_bytes)


def fused(
    start: int, tasks: Sequence[Task], lifetimes: Lifetimes, worst: int
) -> Iterator[Candidate]:
    """Ever longer groups from `start`, until their rings alone take `worst` bytes."""
    chain = _Chain(start, lifetimes)
    for task in tasks[start : start + LONGEST]:
        if task.step.batches > 1 or not chain.extend(task) or chain.ring_bytes >= worst:
            return
        group = FusionGroup(start, tuple(chain.members))
        if group.ticks > _MOST_IDLE_TICKS * sum(member.task.calls for member in chain.members):
            return
        if len(chain.members) > 1:
            yield Candidate(group, chain.peak())


class _Chain:
    """A group as it grows. Each step keeps pace with those it reads, and runs as soon as it can."""

    def __init__(self, start: int, lifetimes: Lifetimes) -> None:
        self.start, self.lifetimes = start, lifetimes
        self.members: list[Member] = []
        self.open: dict[Buffer, Occupancy] = {}
        """Buffers that were there before the group, or that a step outside it needs."""
        self.ticks_per_element: dict[Buffer, float] = {}
        self.untouched = lifetimes.bytes_before[start]
        self.ring_bytes = 0
        self.passing: list[int] = []
        """For each turn, its scratch and the rows that live within one tick."""

    def extend(self, task: Task) -> bool:
        if self.members and task.kernel.pads_rows:
            return False
        period = round(self._row_ticks(task)) * task.band
        if not 0 < period * task.calls < 2**40:
            return False
        member = Member(task, self._lag(task, period), period)
        position = len(self.members)
        self.members.append(member)
        self.passing.append(task.scratch_bytes)
        times, index = member.times(position), self.start + position
        for access in task.accesses:
            buffer = access.view.buffer
            earlier = self.open[buffer].touches if buffer in self.open else []
            before = self.lifetimes.first[buffer] < self.start
            self.untouched -= buffer.arena_bytes * (before and not earlier)
            touches = [*earlier, Touch(access, times)]
            self.open[buffer] = Occupancy(
                buffer, touches, before, self.lifetimes.last[buffer] > index
            )
            if pitch := abs(access.view.strides[1]) * self._rows_read(task, access.windowed):
                self.ticks_per_element.setdefault(buffer, period / task.band / pitch)
        for buffer in {access.view.buffer: None for access in task.accesses}:
            if not (self.open[buffer].born_before or self.open[buffer].lives_after):
                self._close(self.open.pop(buffer))
        return True

    @staticmethod
    def _rows_read(task: Task, windowed: bool) -> int:
        vertical = task.step.op.vertical
        return vertical.stride if windowed and vertical else 1

    def _row_ticks(self, task: Task) -> float:
        if not self.members:
            return _ROW_TICKS
        if task.step.rows > 1:
            for access in task.accesses:
                pitch = abs(access.view.strides[1]) * self._rows_read(task, access.windowed)
                if pitch and access.view.buffer in self.ticks_per_element:
                    return self.ticks_per_element[access.view.buffer] * pitch
        ratio = self.members[0].task.step.rows / task.step.rows
        return _ROW_TICKS * (round(ratio) if ratio >= 1 else 1 / round(1 / ratio))

    def _lag(self, task: Task, period: int) -> int:
        """Each call waits for earlier steps' calls that write what it touches, or vice versa."""
        lag, own = 0, np.arange(task.calls) * period
        for access in task.accesses:
            known = self.open.get(access.view.buffer)
            for touch in known.touches if known else ():
                if access.written or touch.access.written:
                    still_to_come = np.minimum.accumulate(touch.access.low[::-1])[::-1]
                    last = np.searchsorted(still_to_come, access.high) - 1
                    waits = touch.times[last] // TICK - own
                    lag = max(lag, int(waits.max(initial=0, where=last >= 0)))
        return lag

    def _close(self, occupancy: Occupancy) -> None:
        size = occupancy.ring_bytes or occupancy.buffer.nbytes
        written = occupancy.write_times
        if occupancy.bytes_at(written - written % TICK + TICK - 1).any():
            self.ring_bytes += size
            return
        for position in range(int((written % TICK).min()) // 2, len(self.members)):
            self.passing[position] += size

    def peak(self) -> int:
        end = max(member.last_tick for member in self.members) * TICK + TICK - 2
        times = (_SAMPLES * end).astype(np.int64)
        edges = sum((each.bytes_at(times) for each in self.open.values()), np.zeros(1, np.int64))
        return self.untouched + self.ring_bytes + max(self.passing) + int(edges.max())


def least_peak(candidates: Sequence[Sequence[Candidate]]) -> int:
    """The lowest peak of any way to cover the steps. `candidates[i]` are the groups from step i."""
    best = [0] * (len(candidates) + 1)
    for index in reversed(range(len(candidates))):
        best[index] = min(max(c.peak, best[c.group.stop]) for c in candidates[index])
    return best[0]


def cheapest(
    candidates: Sequence[Sequence[Candidate]], limit: int, prices: Mapping[FusionGroup, float]
) -> list[Candidate]:
    """The cheapest way to cover the steps within a limit, which is at least `least_peak`."""
    costs = {len(candidates): 0.0}
    choices: dict[int, Candidate] = {}
    for index in reversed(range(len(candidates))):
        usable = [c for c in candidates[index] if c.peak <= limit and c.group.stop in costs]
        if usable:
            choice = choices[index] = min(
                usable, key=lambda c: prices[c.group] + costs[c.group.stop]
            )
            costs[index] = prices[choice.group] + costs[choice.group.stop]
    cover, index = [], 0
    while index < len(candidates):
        cover.append(choices[index])
        index = choices[index].group.stop
    return cover
