"""Give the steps of a recurrence the same scales and precisions, so that they compile to a loop."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.passes.repeats import Repeat, find_repeats
from nnkiln.quantizer.calibration import Statistics
from nnkiln.quantizer.ranges import Histogram


def share_weights(graph: Graph) -> Graph:
    """Steps that were written out may each have a copy. As one, it is rounded and stored once."""
    known: dict[tuple[object, ...], Tensor] = {}

    def shared(node: Node) -> Node:
        if not isinstance(node.op, ops.WeightedSum) or (data := node.inputs[1].data) is None:
            return node
        source, weights, bias = node.inputs
        key = node.op, data.shape, hashlib.sha256(data.tobytes()).digest()
        return replace(node, inputs=(source, known.setdefault(key, weights), bias))

    return replace(graph, nodes=tuple(map(shared, graph.nodes)))


class Ties:
    def __init__(self, graph: Graph) -> None:
        self.tensors: list[list[Tensor]] = []
        """In each list, the tensors that stand at one place in the steps."""
        self.layers: dict[int, int] = {}
        """For a layer of a later step, the layer whose precision it takes."""
        for repeat in find_repeats(graph):
            self.tensors += _columns(graph, repeat)
            for first, *later in zip(*(step.nodes for step in repeat.steps), strict=True):
                leader = self.layers.get(first.layers[-1], first.layers[-1])
                for node in (first, *later):
                    self.layers.setdefault(node.layers[-1], leader)

    def pool(self, statistics: Statistics) -> None:
        """Make what was seen at each step count for all."""
        histograms, means = statistics.histograms, statistics.means
        for tensors in self.tensors:
            if seen := [tensor for tensor in tensors if tensor in histograms]:
                pooled = Histogram.pooled([histograms[tensor] for tensor in seen])
                histograms.update(dict.fromkeys(seen, pooled))
            if seen := [tensor for tensor in tensors if tensor in means]:
                mean = np.asarray(np.mean([means[tensor] for tensor in seen], 0))
                means.update((tensor, mean) for tensor in seen)


def _columns(graph: Graph, repeat: Repeat) -> Iterator[list[Tensor]]:
    """The step before them is often simpler, as its state is known. It is tied where it matches."""
    first = repeat.steps[0].tensors
    own, earlier = set(first), dict[Tensor, Tensor]()
    waiting = [(first[n], start) for n, start in repeat.carried.items()]
    while waiting:
        tensor, before = waiting.pop()
        if tensor not in own or tensor in earlier or before.data is not None:
            continue
        if tensor.shape == before.shape and tensor.dtype == before.dtype:
            earlier[tensor] = before
            node, other = graph.producers[tensor], graph.producers.get(before)
            if other and node.op.name == other.op.name:
                waiting += zip(node.inputs, other.inputs, strict=False)
    for column in zip(*(step.tensors for step in repeat.steps), strict=True):
        yield [*column, *([earlier[column[0]]] if column[0] in earlier else [])]
    for column in zip(*(step.inputs for step in repeat.steps), strict=True):
        if column[1] not in own and column[1] is not column[0]:
            yield list(column)
