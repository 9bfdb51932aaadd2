"""Share the blocks out among several memories, the hottest to the fastest."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.schedule.conflicts import Block, Conflicts, Owner
from nnkiln.backend.schedule.placement import Placement, Problem, place
from nnkiln.ir import Array

_ATTEMPTS = 8


def place_in_regions(
    problem: Problem, capacities: Sequence[int]
) -> tuple[Placement, Mapping[Owner, int]]:
    """Try to keep within the capacities. The caller must check the sizes that come back."""
    every = (*problem.given, *(block for group in problem.groups for block in group.new))
    spans: dict[Block, list[Conflicts]] = {block: [] for block in every}
    count = max(len(capacities), 1)
    regions = dict.fromkeys((block.owner for block in spans), 0)
    single = place(problem, regions, count)
    if count == 1 or single.sizes[0] <= capacities[0]:
        return single, regions

    for conflicts, blocks in problem.live():
        for block in blocks:
            spans[block].append(conflicts)
    traffic = _traffic(problem)
    hottest = sorted(spans, key=lambda block: -traffic[block.owner] / block.size)
    # Small hot blocks can crowd out a large one that fits nowhere else.
    for order in (hottest, sorted(hottest, key=lambda block: -block.size)):
        room = list(capacities)
        for _ in range(_ATTEMPTS):
            shared = _share(order, spans, room)
            placement = place(problem, shared, count)
            excess = [
                max(size - most, 0) for size, most in zip(placement.sizes, capacities, strict=True)
            ]
            if not any(excess):
                return placement, shared
            if not any(excess[:-1]):
                break
            room = [left - over for left, over in zip(room, excess, strict=True)]
    roomiest = int(np.argmax(capacities))
    regions = dict.fromkeys(regions, roomiest)
    return place(problem, regions, count), regions


def _traffic(problem: Problem) -> Counter[Owner]:
    """Roughly how many loads and stores go to each block."""
    traffic: Counter[Owner] = Counter()
    for task in (member.task for c in problem.groups for member in c.group.members):
        step = task.step
        traffic[task] = max(step.macs // 2, task.scratch_bytes)
        window = step.op.window if isinstance(step.op, core.Windowed) else None
        for access in task.accesses:
            reads = 1.0
            if window and access.windowed:
                reads = (
                    window.rows.taps
                    / window.rows.stride
                    * window.columns.taps
                    / window.columns.stride
                )
            traffic[access.view.buffer] += round(access.view.size * reads)
    return traffic


def _share(
    blocks: Sequence[Block], spans: Mapping[Block, Sequence[Conflicts]], room: Sequence[int]
) -> dict[Owner, int]:
    """Put each block in the first region that has room for it at every moment, or else the last."""
    loads: defaultdict[tuple[int, Conflicts], Array] = defaultdict(lambda: np.zeros(1, np.int64))
    regions = {}
    for block in blocks:
        for region, most in enumerate(room):
            after = {(region, c): loads[region, c] + c.load(block) for c in spans[block]}
            if block.size <= most and all(load.max() <= most for load in after.values()):
                break
        loads.update(after)
        regions[block.owner] = region
    return regions
