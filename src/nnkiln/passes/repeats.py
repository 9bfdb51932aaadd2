"""Find the steps of a recurrence that has been written out.

Nodes that look alike may each end a step, which is then all that such a node needs and no earlier
one did. Steps repeat if they apply the same operators and constants in the same way, each to what
the step before it left and to its own part of some earlier tensors. The order of the nodes plays
no part, so it does not matter what wrote them out.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from itertools import groupby, pairwise

import numpy as np

from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.ir.ops.scan import Strided
from nnkiln.ir.ops.streaming import Shift, Slide

FEWEST_STEPS = 3
_DEPTH = 6
"""How far back through their inputs nodes are compared, to tell a step's end from its middle."""


@dataclass(frozen=True)
class Step:
    nodes: tuple[Node, ...]
    """In an order in which equal steps' nodes correspond. The first is the step's end."""
    inputs: tuple[Tensor, ...]
    """What it reads of earlier values, likewise."""
    form: Hashable

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for node in self.nodes for tensor in node.outputs]


@dataclass(frozen=True)
class Repeat:
    steps: tuple[Step, ...]
    carried: dict[int, Tensor]
    """By the position of each tensor that the next step reads, what the first reads instead."""
    scanned: dict[int, tuple[Tensor, Strided]]
    """By the position of each other input, its source, and what takes all steps' parts of that."""

    @property
    def nodes(self) -> list[Node]:
        return [node for step in self.steps for node in step.nodes]

    @property
    def reads(self) -> list[Tensor]:
        return [*self.carried.values(), *(source for source, _ in self.scanned.values())]


class Origins:
    """Sees through the nodes that only pick elements from a tensor."""

    def __init__(self, nodes: Sequence[Node] = ()) -> None:
        self._sources: dict[Tensor, Tensor] = {}
        self._pickers: dict[Tensor, Node] = {}
        self._addresses: dict[Tensor, Array] = {}
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        if type(node.op) not in (ops.Reshape, ops.Slice, ops.Split, ops.Gather, Strided):
            return
        whole, *indices = node.inputs
        same = all(t.quantization == whole.quantization for t in node.outputs)
        if same and whole.data is None and all(t.data is not None for t in indices):
            self._sources.update(dict.fromkeys(node.outputs, self.source(whole)))
            self._pickers.update(dict.fromkeys(node.outputs, node))

    def picks(self, node: Node) -> bool:
        return all(tensor in self._pickers for tensor in node.outputs)

    def source(self, tensor: Tensor) -> Tensor:
        return self._sources.get(tensor, tensor)

    def addresses(self, tensor: Tensor) -> Array:
        """The position of each element in the source. Positions count from 1, and 0 is none."""
        chain, first = [], tensor
        while first not in self._addresses and first in self._pickers:
            chain.append(self._pickers[first])
            first = chain[-1].inputs[0]
        if first not in self._addresses:
            self._addresses[first] = np.arange(1, first.size + 1).reshape(first.shape)
        for node in reversed(chain):
            values = [self._addresses[node.inputs[0]], *(t.data for t in node.inputs[1:])]
            picked = node.op.evaluate(node, [np.asarray(value) for value in values])
            self._addresses.update(zip(node.outputs, picked, strict=True))
        return self._addresses[tensor]

    def taking(self, addresses: Array) -> Strided | None:
        return Strided.taking(addresses - 1) if addresses.all() else None


class _Forms:
    """Gives equal values one number, and so compares operators and constants by their content."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[int, tuple[object, int]] = {}

    def number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def __call__(self, value: object) -> int:
        if id(value) not in self._known:
            self._known[id(value)] = value, self.number(self._key(value))
        return self._known[id(value)][1]

    def _key(self, value: object) -> Hashable:
        match value:
            case np.ndarray():
                return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
            case Tensor():
                kind = type(value).__name__
                return kind, value.shape, value.dtype, value.quantization, self(value.data)
            case Node(op=Offloaded() | Shift() | Slide()):
                return id(value)  # Each has memory of its own, outside any loop's.
            case Node():
                return self(value.op), self(value.inputs), self(value.outputs)
            case tuple() | list():
                return tuple(map(self, value))
            case None | int() | float() | str() | Enum() | np.generic() | np.dtype():
                return repr(value)
        if is_dataclass(value) and not isinstance(value, Graph | type):
            return type(value), *(self(getattr(value, each.name)) for each in fields(value))
        return id(value)


def find_repeats(graph: Graph) -> list[Repeat]:
    """The longest first. No two have a node in common."""
    forms = _Forms()
    weights = (tensor for node in graph.nodes for tensor in _weights(node))
    if max(Counter(map(forms, weights)).values(), default=0) < FEWEST_STEPS:
        return []
    origins = Origins(graph.nodes)
    candidates = [
        repeat
        for ends in _alike(graph, forms, origins)
        for repeat in _repeats(list(_steps(graph, ends, forms, origins)), forms, origins)
    ]
    found, taken = [], set[Node]()

    def merit(repeat: Repeat) -> tuple[int, int]:
        """Of the places at which a cycle of steps can be cut, the best has the least state."""
        work = sum(not origins.picks(node) for node in repeat.nodes)
        return work, -sum(tensor.size for tensor in repeat.carried.values())

    for repeat in sorted(candidates, key=merit, reverse=True):
        if taken.isdisjoint(repeat.nodes):
            found.append(repeat)
            taken.update(repeat.nodes)
    return found


def _weights(node: Node) -> list[Tensor]:
    return [t for t in node.inputs[:2] if t.data is not None] if node.op.macs(node) else []


def _alike(graph: Graph, forms: _Forms, origins: Origins) -> list[tuple[Node, ...]]:
    """Only weights tell nodes of one kind apart, since the first step has constants for state."""
    labels = {
        n: forms.number((n.op.name, *(t.shape for t in n.outputs), *map(forms, _weights(n))))
        for n in graph.nodes
    }
    found: dict[tuple[Node, ...], None] = {}
    computing = [n for n in graph.nodes if not origins.picks(n)]
    kinds = {node: group for group in _grouped(computing, labels) for node in group}
    for _ in range(_DEPTH):
        for group in (g for g in _grouped(computing, labels) if len(g) >= FEWEST_STEPS):
            # The end of the simpler first step is of the same kind, and as far before the second.
            kind = kinds[group[0]]
            first = 2 * kind.index(group[0]) - kind.index(group[1])
            found[(kind[first], *group) if first >= 0 else tuple(group)] = None
        made = {t: (labels[n], k) for n in graph.nodes for k, t in enumerate(n.outputs)}
        labels = {n: forms.number((labels[n], *map(made.get, n.inputs))) for n in graph.nodes}
    return list(found)


def _grouped(nodes: Sequence[Node], labels: Mapping[Node, int]) -> list[list[Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[labels[node]].append(node)
    return list(groups.values())


def _steps(graph: Graph, ends: Sequence[Node], forms: _Forms, origins: Origins) -> Iterator[Step]:
    earlier = set[Node | None]([None])
    for end in ends:
        nodes, places, inputs = [end], {end: 0}, dict[Tensor, int]()
        form = list[Hashable]()
        for node in nodes:
            form.append(forms(node))
            for tensor in (t for t in node.inputs if t.data is None):
                if graph.producers.get(origins.source(tensor)) in earlier:
                    form.append(inputs.setdefault(tensor, len(inputs)))
                    continue
                if (writer := graph.producers[tensor]) not in places:
                    places[writer] = len(nodes)
                    nodes.append(writer)
                form.append((places[writer], writer.outputs.index(tensor)))
        earlier.update(nodes)
        yield Step(tuple(nodes), tuple(inputs), tuple(form))


def _links(step: Step, later: Step, forms: _Forms, origins: Origins) -> list[int | None] | None:
    """For each input of the later step, which of the other's tensors it comes from, if any."""
    if step.form != later.form:
        return None
    positions, links = {t: n for n, t in enumerate(step.tensors)}, list[int | None]()
    for old, new in zip(step.inputs, later.inputs, strict=True):
        before, after = origins.source(old), origins.source(new)
        if before is not after:
            alike = after in positions and forms(before) == forms(after)
            if not (alike and np.array_equal(origins.addresses(old), origins.addresses(new))):
                return None
        links.append(positions.get(after))
    return links


def _repeats(steps: Sequence[Step], forms: _Forms, origins: Origins) -> Iterator[Repeat]:
    for links, pairs in groupby(pairwise(steps), lambda p: _links(p[0], p[1], forms, origins)):
        earlier, later = zip(*pairs, strict=True)
        run = (earlier[0], *later)
        if not links or len(run) < FEWEST_STEPS or not any(map(_weights, run[0].nodes)):
            continue
        sources = [origins.source(tensor) for tensor in run[0].inputs]
        starts = [(link, t) for link, t in zip(links, sources, strict=True) if link is not None]
        carried, scanned = dict(starts), {}
        for n in (n for n, link in enumerate(links) if link is None):
            if op := origins.taking(np.stack([origins.addresses(step.inputs[n]) for step in run])):
                scanned[n] = sources[n], op
        if carried and len(set(starts)) == len(carried) and len(scanned) == links.count(None):
            yield Repeat(run, carried, scanned)
