"""Give every block an offset in its region, and every lone step a direction.

A beam search goes through the groups in order, and tries each new block at both ends of every gap
that it may use. Around that, each region's size is bisected.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnkiln.backend.schedule.conflicts import WORD, Block, Conflicts, Owner
from nnkiln.backend.schedule.fusion_group import FusionGroup

_WIDEST, _NARROWEST = 32, 3
_STATES_A_BLOCK, _STATES_A_MODEL = 400, 6000
"""The beam narrows where many blocks are alive, or there are many groups, to bound the time."""
_CROWD, _SEARCHED_IN_A_CROWD = 200, 16
_PRECISION = 4000
"""Bisection stops within this fraction of the size."""

_Bar = tuple[int, int, int]
"""A live block's position, and the distances from it between which another may not start."""
_Gaps = list[list[tuple[int, int, int]]]
"""For each region, the width, start and end of each gap, widest first."""


@dataclass(frozen=True)
class Problem:
    given: Sequence[Block]
    """Blocks that are full before the first step: inputs and state."""
    unread: frozenset[Owner]
    """Those of them that no step needs."""
    groups: Sequence[Conflicts]
    apart: frozenset[Block] = frozenset()
    """Blocks that the search leaves out."""

    def searched(self, blocks: Sequence[Block]) -> list[Block]:
        return [block for block in blocks if block not in self.apart]

    def live(self) -> Iterator[tuple[Conflicts, list[Block]]]:
        """Each group, with the blocks that exist while it runs."""
        blocks = [block for block in self.searched(self.given) if block.owner not in self.unread]
        for conflicts in self.groups:
            blocks = blocks + self.searched(conflicts.new)
            yield conflicts, blocks
            blocks = [block for block in blocks if block.owner not in conflicts.dead]


@dataclass(frozen=True)
class Placement:
    offsets: Mapping[Owner, int]
    groups: Sequence[FusionGroup]
    sizes: Sequence[int]


class _State(NamedTuple):
    offsets: tuple[int, ...]
    """Of the live blocks, in the search's order."""
    way: Conflicts | None
    choice: tuple[Block, int] | FusionGroup | None = None
    before: _State | None = None


def place(problem: Problem, regions: Mapping[Owner, int], count: int) -> Placement:
    """`regions` gives the number of each block's region, out of `count`."""
    spans = _crowd(problem)
    found = _bisect(replace(problem, apart=frozenset(spans)), regions, count)
    offsets, sizes = dict(found.offsets), list(found.sizes)
    # The crowd goes above the rest. A block there takes the place of an equal one that has died.
    places: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
    for block, (first, last) in spans.items():
        region = regions[block.owner]
        alike = places[region, block.size, block.alignment]
        if alike and alike[0][0] < first:
            _, offset = heapq.heappop(alike)
        else:
            offset = sizes[region] + -sizes[region] % block.alignment
            sizes[region] = offset + block.size
        offsets[block.owner] = offset
        heapq.heappush(alike, (last, offset))
    return Placement(offsets, found.groups, sizes)


def _crowd(problem: Problem) -> dict[Block, tuple[int, int]]:
    """The blocks to leave out of the search, each with the first and last group that needs it.

    The search takes time for each pair of blocks that are alive together. Where very many are, as
    with a thousand outputs, it keeps only the largest few.
    """
    spans: dict[Block, tuple[int, int]] = {}
    alive: dict[Owner, Block] = {}
    searched: dict[Owner, Block] = {}
    apart, most = set(), 0
    events = [(problem.given, problem.unread), *((g.new, g.dead) for g in problem.groups)]
    for time, (new, dead) in enumerate(events):
        for block in new:
            spans[block] = time, len(events)
            alive[block.owner] = searched[block.owner] = block
            if len(searched) > _SEARCHED_IN_A_CROWD:
                apart.add(searched.pop(min(searched.values(), key=lambda b: b.size).owner))
        most = max(most, len(alive))
        for owner in alive.keys() & dead:
            block = alive.pop(owner)
            spans[block] = spans[block][0], time
            searched.pop(owner, None)
    return {block: span for block, span in spans.items() if block in apart and most > _CROWD}


def _bisect(problem: Problem, regions: Mapping[Owner, int], count: int) -> Placement:
    sizes, guesses = [0] * count, [0] * count
    for block in [*problem.given, *(block for group in problem.groups for block in group.new)]:
        sizes[regions[block.owner]] += 2 * (block.size + block.alignment)
    for block in problem.searched(problem.given):
        guesses[regions[block.owner]] += block.size + -block.size % WORD
    for conflicts, blocks in problem.live():
        for region in range(count):
            own = [block for block in blocks if regions[block.owner] == region]
            guesses[region] = max(guesses[region], conflicts.peak(own))

    best = None
    for region in range(count):
        # The answer is near the most bytes that are ever in use, so gallop away from there.
        fails, fits, size = -1, sizes[region] + 1, guesses[region]
        stride = precision = max(WORD, size // _PRECISION)
        while fits - fails > precision or best is None:
            sizes[region] = size
            if found := _Search(problem, regions, sizes).run():
                best, fits = found, found.sizes[region]
                size = max(fits - stride, (fails + fits) // 2)
            else:
                fails = size
                size = min(fails + 4 * stride, (fails + fits + 1) // 2)
            stride *= 4
        sizes[region] = best.sizes[region]
    assert best is not None
    return best


class _Search:
    def __init__(self, problem: Problem, regions: Mapping[Owner, int], sizes: list[int]) -> None:
        self.problem, self.regions, self.sizes = problem, regions, sizes
        self.widest = min(_WIDEST, _STATES_A_MODEL // max(len(problem.groups), 1))
        self.live: list[Block] = []
        self.beam = [_State((), None)]

    def run(self) -> Placement | None:
        for block in self.problem.searched(self.problem.given):
            self._add(block, self.problem.unread)
        self._drop(self.problem.unread)
        for group in self.problem.groups:
            self.beam = [
                _State(state.offsets, way, way.group, state)
                for state in self.beam
                for way in group.directions
            ]
            for block in self.problem.searched(group.new):
                self._add(block, group.dead)
            self._drop(group.dead)
            if not self.beam:
                return None
        return self._read(self.beam[0]) if self.beam else None

    def _add(self, block: Block, dead: frozenset[Owner] | set[Owner]) -> None:
        region = self.regions[block.owner]
        every = [(self.regions[b.owner], b.size, n) for n, b in enumerate(self.live)]
        near = [(n, self.live[n]) for place, _, n in every if place == region]
        bars = {way: _bars(way, near, block) for way in {state.way for state in self.beam}}
        choices = [self._offsets(state, bars[state.way], block) for state in self.beam]
        options = [(n, offset) for n, offsets in enumerate(choices) for offset in offsets]
        width = max(_NARROWEST, min(self.widest, _STATES_A_BLOCK // (len(self.live) + 1)))
        if len(options) > width:
            # Prefer to leave the widest gaps: for later groups first, then for this one.
            kept = [entry for entry in every if self.live[entry[2]].owner not in dead]
            rooms: list[tuple[int, int]] = []
            for state, offsets in zip(self.beam, choices, strict=True):
                later, now = (self._gaps(state, each) for each in (kept, every))
                for offset in offsets:
                    span = region, offset, offset + block.size
                    lasting = None if block.owner in dead else span
                    rooms.append((-_room(later, lasting), -_room(now, span)))
            options = [options[n] for n in sorted(range(len(rooms)), key=rooms.__getitem__)]
        self.live = [*self.live, block]
        self.beam = [
            _State((*state.offsets, offset), state.way, (block, offset), state)
            for state, offset in ((self.beam[n], offset) for n, offset in options[:width])
        ]

    def _drop(self, dead: frozenset[Owner] | set[Owner]) -> None:
        kept = [index for index, block in enumerate(self.live) if block.owner not in dead]
        self.live = [self.live[index] for index in kept]
        distinct: dict[tuple[int, ...], _State] = {}
        for state in self.beam:
            offsets = tuple(state.offsets[index] for index in kept)
            distinct.setdefault(offsets, _State(offsets, None, None, state))
        self.beam = list(distinct.values())[: max(_NARROWEST, self.widest // 2)]

    def _offsets(self, state: _State, bars: Sequence[_Bar], block: Block) -> list[int]:
        region, alignment, placed = self.regions[block.owner], block.alignment, state.offsets
        barred = [(placed[n] + below, placed[n] + above) for n, below, above in bars]
        highest = self.sizes[region] - block.size
        offsets: dict[int, None] = {}
        start = 0
        for end, resume in [*sorted(barred), (highest, highest)]:
            first, last = start + -start % alignment, min(end, highest) // alignment * alignment
            if first <= last:
                offsets[first] = offsets[last] = None
            start = max(start, resume)
        return list(offsets)

    def _gaps(self, state: _State, blocks: Sequence[tuple[int, int, int]]) -> _Gaps:
        """Between blocks, which are given as (region, size, position)."""
        offsets = state.offsets
        taken = sorted([(region, offsets[n], offsets[n] + size) for region, size, n in blocks])
        gaps: _Gaps = [[] for _ in self.sizes]
        ends = [0] * len(self.sizes)
        for region, low, high in taken:
            if low > (end := ends[region]):
                gaps[region].append((low - end, end, low))
            if high > end:
                ends[region] = high
        for own, end, size in zip(gaps, ends, self.sizes, strict=True):
            own.append((size - end, end, size))
            own.sort(reverse=True)
        return gaps

    def _read(self, last: _State) -> Placement:
        offsets: dict[Owner, int] = {}
        groups, sizes = [], [0] * len(self.sizes)
        state: _State | None = last
        while state:
            if isinstance(state.choice, FusionGroup):
                groups.append(state.choice)
            elif state.choice:
                block, offset = state.choice
                offsets[block.owner], region = offset, self.regions[block.owner]
                sizes[region] = max(sizes[region], offset + block.size)
            state = state.before
        return Placement(offsets, groups[::-1], sizes)


def _bars(way: Conflicts | None, others: Sequence[tuple[int, Block]], block: Block) -> list[_Bar]:
    bars = (
        (n, *(way.forbidden(other, block) if way else (-block.size, other.size)))
        for n, other in others
    )
    return [(n, below, above) for n, below, above in bars if below < above]


def _room(gaps: _Gaps, taken: tuple[int, int, int] | None) -> int:
    """Add up each region's widest gap, once a further (region, start, end) is taken."""
    room = 0
    for region, own in enumerate(gaps):
        widest = 0
        for width, low, high in own:
            if width <= widest:
                break
            if taken and taken[0] == region and taken[1] < high and low < taken[2]:
                width = max(taken[1] - low, high - taken[2])
            widest = max(widest, width)
        room += widest
    return room
