"""What a plan keeps at which addresses, as time passes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nnkiln.backend.schedule.conflicts import Owner
from nnkiln.backend.schedule.lifetimes import Lifetimes
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.task import Task

Kind = Literal["input", "output", "state", "tensor", "ring buffer", "scratch"]

_MOST_MOMENTS = 32
"""For each group. Of more calls than this, an even sample stands for all."""


class Span(NamedTuple):
    """From `start` to `stop`, the bytes from `low` to `high` are in use. A step lasts 1."""

    start: float
    stop: float
    low: int
    high: int


@dataclass(frozen=True)
class Tenant:
    name: str
    kind: Kind
    region: int
    nbytes: int
    spans: tuple[Span, ...]
    """In order of time, as offsets in its region."""


def arena_map(plan: Plan) -> list[Tenant]:
    lifetimes = Lifetimes(plan.graph)
    spans: defaultdict[Owner, list[Span]] = defaultdict(list)

    def hold(owner: Owner, start: float, stop: float, low: int, high: int) -> None:
        own, offset = spans[owner], plan.places[owner].offset
        span = Span(start, stop, offset + low, offset + high)
        if own and own[-1][1:] == (start, span.low, span.high):
            own[-1] = span._replace(start=own[-1].start)
        elif low < high:
            own.append(span)

    for group in plan.groups:
        calls = np.sort(np.concatenate(group.times))
        moments = calls[np.linspace(0, len(calls) - 1, min(len(calls), _MOST_MOMENTS), dtype=int)]
        edges = np.linspace(group.start, group.stop, len(moments) + 1).tolist()
        touched = {each.buffer: each for each in group.occupancies(lifetimes)}
        for buffer, first in lifetimes.first.items():
            if buffer.external or first >= group.stop or lifetimes.last[buffer] < group.start:
                continue
            if buffer not in touched:
                hold(buffer, group.start, group.stop, 0, buffer.nbytes)
                continue
            ring = plan.places[buffer].ring
            for index, (low, high) in enumerate(zip(*touched[buffer].at(moments), strict=True)):
                extent = (0, ring) if ring and low < high else (int(low), int(high))
                hold(buffer, edges[index], edges[index + 1], *extent)
        for member, own in zip(group.members, group.times, strict=True):
            for index in np.flatnonzero(np.isin(moments, own)).tolist():
                if size := member.task.scratch_bytes:
                    hold(member.task, edges[index], edges[index + 1], 0, size)
    return [_tenant(plan, owner, own) for owner, own in spans.items() if own]


def _tenant(plan: Plan, owner: Owner, spans: list[Span]) -> Tenant:
    place = plan.places[owner]
    if isinstance(owner, Task):
        return Tenant(owner.step.node.name, "scratch", place.region, owner.scratch_bytes, (*spans,))
    kind: Kind = "ring buffer" if place.ring else "tensor"
    if owner.initial is not None:
        kind = "state"
    elif any(view.buffer is owner for view in plan.graph.inputs):
        kind = "input"
    elif any(view.buffer is owner for view in plan.graph.outputs):
        kind = "output"
    return Tenant(owner.name, kind, place.region, place.ring or owner.nbytes, (*spans,))
