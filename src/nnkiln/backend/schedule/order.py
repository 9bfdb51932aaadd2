"""Choose the order of steps that keeps the fewest bytes alive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nnkiln.backend.lowering.core import CoreGraph, Step
from nnkiln.backend.lowering.views import Buffer

_BEAM = 24
_BRANCHES = 6
"""How many of the steps that could run next are tried. With the beam, it keeps time linear."""


@dataclass(frozen=True)
class _Prefix:
    """Some steps that have run. `done` has a bit for each, and `ready` for each that could."""

    peak: int
    live: int
    done: int
    ready: int
    last: int = -1
    before: _Prefix | None = None


def order_steps(graph: CoreGraph) -> CoreGraph:
    """Search the orders that respect every buffer's reads and writes; keep the model's on a tie."""
    search = _Search(graph)
    given, beam = search.start, [search.start]
    for index in range(len(graph.steps)):
        given = search.after(given, index)
        options = [search.after(p, step) for p in beam for step in _first_bits(p.ready)]
        options.sort(key=lambda prefix: (prefix.peak, prefix.live))
        beam = list({prefix.done: prefix for prefix in reversed(options)}.values())
        beam = sorted(beam, key=lambda prefix: (prefix.peak, prefix.live))[:_BEAM]
    best, order = beam[0] if beam[0].peak < given.peak else given, []
    while best.before:
        order.append(graph.steps[best.last])
        best = best.before
    return replace(graph, steps=tuple(reversed(order)))


def _first_bits(bits: int) -> Iterator[int]:
    for _ in range(min(bits.bit_count(), _BRANCHES)):
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _in_ram(step: Step) -> list[Buffer]:
    buffers = (view.buffer for view in (*step.inputs, *step.outputs))
    return [buffer for buffer in dict.fromkeys(buffers) if buffer.data is None]


class _Search:
    def __init__(self, graph: CoreGraph) -> None:
        self.steps = graph.steps
        self.given = {view.buffer for view in (*graph.inputs, *graph.state)}
        self.kept = {view.buffer for view in graph.kept}
        self.users: defaultdict[Buffer, int] = defaultdict(int)
        self.buffers = [[(b, b.arena_bytes) for b in _in_ram(step)] for step in graph.steps]
        self.needs = [0] * len(graph.steps)
        self.followers: list[list[int]] = [[] for _ in graph.steps]
        writer: dict[Buffer, int] = {}
        readers: defaultdict[Buffer, list[int]] = defaultdict(list)
        for index, step in enumerate(graph.steps):
            written = {view.buffer for view in step.outputs}
            earlier = set()
            for buffer in _in_ram(step):
                self.users[buffer] |= 1 << index
                earlier.update([writer[buffer]] if buffer in writer else [])
                if buffer in written:
                    earlier.update(readers.pop(buffer, ()))
                    writer[buffer] = index
                else:
                    readers[buffer].append(index)
            for other in earlier:
                self.needs[index] |= 1 << other
                self.followers[other].append(index)
        live = sum(buffer.arena_bytes for buffer in self.given)
        ready = sum(1 << index for index, needs in enumerate(self.needs) if not needs)
        self.start = _Prefix(0, live, 0, ready)

    def after(self, prefix: _Prefix, index: int) -> _Prefix:
        step, done = self.steps[index], prefix.done | 1 << index
        buffers = self.buffers[index]
        new = sum(n for b, n in buffers if b not in self.given and not self.users[b] & prefix.done)
        dead = [n for b, n in buffers if b not in self.kept and not self.users[b] & ~done]
        # An output grows into the room that a dying input leaves, row by row.
        overlap = min(new, max(dead, default=0)) * (step.rows - 1) // step.rows
        freed = (other for other in self.followers[index] if not self.needs[other] & ~done)
        ready = (prefix.ready | sum(1 << other for other in freed)) & ~(1 << index)
        peak = max(prefix.peak, prefix.live + new - overlap)
        return _Prefix(peak, prefix.live + new - sum(dead), done, ready, index, prefix)
