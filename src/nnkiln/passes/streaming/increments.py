"""Rewrite a graph over a sliding window so that it computes only what a push changes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, Graph, Node, Operator, Shape, State, Tensor, ops
from nnkiln.ir.ops.streaming import Shift, Slide
from nnkiln.passes.invariants import run_passes
from nnkiln.passes.streaming.demand import Demand
from nnkiln.passes.streaming.timeline import Motion

_WORD = 4
"""A ring turns by whole words, so that kernels find its rows as aligned as they expect."""


def compute_increments(graph: Graph) -> Graph:
    """Each layer becomes one for its newest steps, and one for any that padding reaches first.

    Steps in between are earlier pushes' results, which a ring keeps. Rings start with what a
    window of zeros gives, so the two graphs agree from the first push.
    """
    if not any(isinstance(node.op, Shift) for node in graph.nodes):
        return graph
    return run_passes(graph, (_slice_splits, _keep_newest_steps))


def _slice_splits(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(part for node in graph.nodes for part in _unsplit(node)))


def _keep_newest_steps(graph: Graph) -> Graph:
    return _Rewriter(graph).graph


def _unsplit(node: Node) -> Iterator[Node]:
    """A split is a slice for each output, and those can have different demands."""
    if not isinstance(node.op, ops.Split):
        yield node
        return
    begin = [0] * len(node.inputs[0].shape)
    for part in node.outputs:
        op = ops.Slice(tuple(begin), part.shape, (1,) * len(begin), part.shape)
        yield Node(op, node.inputs, (part,), node.layers)
        begin[node.op.axis] += part.shape[node.op.axis]


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self._demand = Demand(graph)
        self._nodes: list[Node] = []
        self._state = {state.current: state for state in graph.state}
        self._parts: dict[Tensor, dict[range, Tensor]] = {}
        """For each tensor, what holds which of its steps."""
        self._rings: dict[Tensor, tuple[Tensor, int]] = {}
        """Each tensor's ring, and the step that its first row stands for."""
        self._resting: dict[Tensor, Array] = {}
        """Values for a window of zeros."""
        self._producers = graph.producers
        for node in graph.nodes:
            self._rewrite(node)
        outputs = tuple(map(self._whole, graph.outputs))
        state = tuple(replace(each, next=self._whole(each.next)) for each in self._state.values())
        self.graph = replace(graph, outputs=outputs, nodes=tuple(self._nodes), state=state)

    def _rewrite(self, node: Node) -> None:
        motion = self._demand.motions.get(node)
        if not motion and not isinstance(node.op, Shift):
            inputs = tuple(map(self._whole, node.inputs))
            self._nodes.append(replace(node, inputs=inputs))
            return
        tensor, work = node.output, self._demand.work[node.output]
        if motion:
            self._parts[tensor] = {
                steps: self._compute(node, motion, steps) for steps in work.fresh
            }
            if motion.timeline:
                values = [self._resting[t] if t.data is None else t.data for t in node.inputs]
                (self._resting[tensor],) = node.op.evaluate(node, values)
        else:
            self._parts[tensor] = {work.fresh[0]: node.inputs[1]}
            self._resting[tensor] = self._state.pop(node.inputs[0]).initial
        if work.kept:
            self._keep(tensor, work.kept)

    def _compute(self, node: Node, motion: Motion, steps: range) -> Tensor:
        reach, read = motion.reach(steps), motion.inside(steps)
        inputs = [self._steps(t, read) if t.data is None else t for t in node.inputs]
        result = self._part(node.output, steps) if motion.timeline else node.output
        margins = {"before": read.start - reach.start, "after": reach.stop - read.stop}
        op = motion.resized(replace(motion.geometry, **margins), result.shape)
        self._nodes.append(Node(op, tuple(inputs), (result,), node.layers))
        return result

    def _part(self, tensor: Tensor, steps: range) -> Tensor:
        line = self._demand.timelines[tensor]
        if len(steps) == line.length:
            return tensor
        outer, _, inner = self._factors(tensor)
        place = (tensor, steps.start * inner) if outer == 1 else None
        return replace(tensor, shape=line.shape(tensor, len(steps)), origin=None, part_of=place)

    def _whole(self, tensor: Tensor) -> Tensor:
        line = self._demand.timelines.get(tensor)
        return self._steps(tensor, range(line.length)) if line else tensor

    def _steps(self, tensor: Tensor, steps: range) -> Tensor:
        parts = self._parts[tensor]
        if steps in parts:
            return parts[steps]
        outer, _, inner = self._factors(tensor)
        count, layers = len(steps), self._producers[tensor].layers
        if tensor in self._rings:
            ring, first = self._rings[tensor]
            size = (1, count, 1, outer * inner)
            cut = ops.Slice((0, steps.start - first, 0, 0), size, (1,) * 4, size)
            source = self._add(cut, ring, layers)
            source = self._add(ops.Reshape((count, outer, inner)), source, layers)
            source = self._add(ops.Transpose((1, 0, 2)), source, layers) if outer > 1 else source
        else:
            held = next(held for held in parts if steps[0] in held and steps[-1] in held)
            source = self._add(ops.Reshape((outer, len(held), inner)), parts[held], layers)
            size3 = (outer, count, inner)
            cut = ops.Slice((0, steps.start - held.start, 0), size3, (1,) * 3, size3)
            source = self._add(cut, source, layers)
        part = parts[steps] = self._part(tensor, steps)
        self._nodes.append(Node(ops.Reshape(part.shape), (source,), (part,), layers))
        return part

    def _keep(self, tensor: Tensor, kept: range) -> None:
        outer, length, inner = self._factors(tensor)
        hop, layers = self._demand.hop(tensor), self._producers[tensor].layers
        parts, self._parts[tensor] = self._parts[tensor], {}
        # The newest steps start at a multiple of the hop, where the ring may wrap, and not before.
        newest = list(parts)[-1].start
        first = kept.start - (kept.start - newest) % hop
        rows = -(-(kept.stop - first) // hop) * hop
        elements = _WORD // math.gcd(_WORD, hop * tensor.dtype.itemsize)
        shape = (1, rows, 1, -(-outer * inner // elements) * elements)

        steady = self._demand.timelines[tensor].steady.start
        row = self._resting[tensor].reshape(outer, length, inner)[:, steady].ravel()
        current, ring = (self._like(tensor, shape) for _ in range(2))
        self._state[current] = State(
            current, ring, np.broadcast_to(np.resize(row, shape[3]), shape)
        )

        stored = []
        for steps, part in parts.items():
            if outer > 1:
                part = self._add(ops.Reshape((outer, len(steps), inner)), part, layers)
                part = self._add(ops.Transpose((1, 0, 2)), part, layers)
            stored.append(self._add(ops.Reshape((1, len(steps), 1, outer * inner)), part, layers))
        slide = Slide(hop, tuple(steps.start - first for steps in parts))
        self._nodes.append(Node(slide, (current, *stored), (ring,), layers))
        self._rings[tensor] = ring, first

    def _factors(self, tensor: Tensor) -> tuple[int, int, int]:
        """Its elements, as so many runs of so many time steps of so many elements."""
        line = self._demand.timelines[tensor]
        outer = math.prod(tensor.shape[: line.axis])
        return outer, line.length, tensor.size // (outer * line.length)

    def _add(self, op: Operator, source: Tensor, layers: tuple[int, ...]) -> Tensor:
        result = self._like(source, op.shapes([source])[0])
        self._nodes.append(Node(op, (source,), (result,), layers))
        return result

    @staticmethod
    def _like(tensor: Tensor, shape: Shape) -> Tensor:
        return Tensor(tensor.name, shape, tensor.dtype, tensor.quantization)
