"""Layers set side by side, each with inputs of its own, so that none can hide another's error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.apps.samples import Sample
from nnkiln.execute.stimuli import extreme_samples, random_samples
from nnkiln.ir import Array, Graph, Node, Tensor
from nnkiln.ir.ops import Pointwise, Reshape

_POINTS = 2**16
"""Enough for every pair of 8-bit operands, and for every 16-bit one."""
_RANDOM_SAMPLES = 24
"""As many as `verify` draws."""
_WORK = 12_000_000
"""For all runs of one graph: about half a second."""
_FEWEST_RUNS = 2


@dataclass(frozen=True, eq=False)
class Probe:
    source: Node
    node: Node
    """A copy, with tensors of its own."""
    points: tuple[Array, ...] = ()
    """For each input, rows of values that the runs share out. Otherwise it gets random ones."""

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return _variables(self.node)

    def samples(self, count: int) -> list[Sample]:
        if not self.points:
            return stimuli(Graph(self.inputs, self.node.outputs, (self.node,)), count, seed=1)
        columns = (
            np.resize(points, (count, *tensor.shape[:-1], 1)).repeat(tensor.shape[-1], -1)
            for points, tensor in zip(self.points, self.inputs, strict=True)
        )
        return list(zip(*columns, strict=True))


def stimuli(graph: Graph, count: int, seed: int = 0) -> list[Sample]:
    """With seed 0, the inputs of `verify`, or as many of each kind as there is time for."""
    extremes = list(extreme_samples(graph, seed).values())[: count // 2]
    return [*random_samples(graph, count - len(extremes), seed), *extremes]


def affordable(nodes: Sequence[Node]) -> int:
    """How many runs. It does not go by the clock, so that every machine decides alike."""
    return min(max(_WORK // max(sum(map(_work, nodes)), 1), _FEWEST_RUNS), _RANDOM_SAMPLES + 4)


def probes_of(nodes: Sequence[Node], runs: int) -> Iterator[Probe]:
    """An elementwise layer meets every operand that it can, where those are few enough.

    The other layers, and broadcasts, keep their shapes. The largest are left out if there is no
    time, since an error in a large tensor is the least likely to stay hidden.
    """
    spent = 0
    for node in sorted(nodes, key=_work):
        swept = isinstance(node.op, Pointwise) and all(t.dtype.itemsize <= 2 for t in node.inputs)
        if swept:
            yield _swept(node, runs)
        broadcasts = any(t.shape != node.outputs[0].shape and t.size > 1 for t in node.inputs)
        if not isinstance(node.op, Reshape) and (broadcasts or not swept):
            spent += runs * _work(node)
            if spent <= 2 * _WORK:
                own = {t: replace(t) for t in (*_variables(node), *node.outputs)}
                yield Probe(node, _with(node, own))


def _swept(node: Node, runs: int) -> Probe:
    """The points lie along one axis, and a constant's distinct values along the last."""
    own, depth = {}, 1
    for tensor in node.inputs:
        if tensor.data is not None:
            values = np.unique(tensor.data)
            values = values[:: -(-values.size // 256)]
            own[tensor], depth = replace(tensor, shape=values.shape, data=values), values.size
    ranges = [np.iinfo(tensor.dtype) for tensor in _variables(node)]
    if depth << sum(each.bits for each in ranges) <= _POINTS:
        points = np.meshgrid(*(np.arange(each.min, each.max + 1) for each in ranges))
    else:
        random = np.random.default_rng(0)
        points = tuple(random.integers(r.min, r.max + 1, _POINTS // depth) for r in ranges)
    shape = (1, 1, max(-(-points[0].size // runs), 2), depth)
    own |= {tensor: replace(tensor, shape=shape) for tensor in (*_variables(node), node.output)}
    typed = (each.ravel().astype(r.dtype) for each, r in zip(points, ranges, strict=True))
    return Probe(node, _with(node, own), tuple(typed))


def _variables(node: Node) -> tuple[Tensor, ...]:
    return tuple(dict.fromkeys(tensor for tensor in node.inputs if tensor.data is None))


def _with(node: Node, own: dict[Tensor, Tensor]) -> Node:
    inputs, outputs = (tuple(own.get(t, t) for t in side) for side in (node.inputs, node.outputs))
    return Node(node.op, inputs, outputs, node.layers)


def _work(node: Node) -> int:
    """To compute it twice, in elements that NumPy passes over."""
    return 10_000 + node.op.macs(node) // 32 + sum(t.size for t in (*node.inputs, *node.outputs))
