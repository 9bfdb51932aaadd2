"""Find outputs that mix large values with small ones, as boxes beside scores, and split them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from nnkiln.formats.network import Network, Value
from nnkiln.formats.network.graphs import tidy
from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.quantizer.settings import Settings

_FEWEST_STEPS = 16
"""Values that all lie within this many steps of 0 have collapsed."""
_GAP = 8
"""The ratio that sets two kinds of value apart, with nothing between them."""


@dataclass(frozen=True)
class Mixture:
    output: Tensor
    axis: int
    bounds: tuple[int, ...]
    """Where along the axis each run of one kind starts, and where the last one ends."""
    small: float
    large: float

    def runs(self) -> list[tuple[slice, ...]]:
        """A subscript of the output for each run."""
        return [(*[slice(None)] * self.axis, slice(*ends)) for ends in pairwise(self.bounds)]


def find_mixtures(graph: Graph, peaks: Mapping[Tensor, Array], settings: Settings) -> list[Mixture]:
    wide = settings.activations == "int16" and settings.edges not in ("int8", "uint8")
    steps = 2**14 if wide else 255
    found = []
    for output, magnitudes in peaks.items():
        if not _is_probability(graph, output):
            mixed = [_mixture(output, magnitudes, n, steps) for n in range(magnitudes.ndim)]
            found += sorted(filter(None, mixed), key=lambda each: len(each.bounds))[:1]
    return found


def _is_probability(graph: Graph, tensor: Tensor) -> bool:
    """A class that no sample shows has small scores, and rightly so."""
    writer = graph.producers.get(tensor)
    if writer and (writer.op.traits.keeps_scale or isinstance(writer.op, ops.Concatenation)):
        parts = writer.inputs[:1] if writer.op.traits.keeps_scale else writer.inputs
        return all(_is_probability(graph, part) for part in parts)
    return writer is not None and writer.op.traits.bounded


def _mixture(output: Tensor, magnitudes: Array, axis: int, steps: int) -> Mixture | None:
    peaks = np.moveaxis(magnitudes, axis, 0).reshape(output.shape[axis], -1).max(1)
    levels = np.unique(peaks[peaks > 0])
    apart = (levels[1:] >= _GAP * levels[:-1]) & (levels[:-1] * steps < _FEWEST_STEPS * peaks.max())
    if not apart.any():
        return None
    small, seen = levels[:-1][apart][-1], np.flatnonzero(peaks)
    starts = seen[1:][np.diff(peaks[seen] > small)]
    return Mixture(output, axis, (0, *starts.tolist(), len(peaks)), float(small), float(levels[-1]))


def split_outputs(graph: Graph, mixtures: Sequence[Mixture]) -> Graph:
    """Put each run in an output of its own, in the place of the whole."""
    network, parts = Network(), {}
    for mixture in mixtures:
        whole, runs = mixture.output, []
        for start, stop in pairwise(mixture.bounds):
            part = _part(graph, network, whole, mixture.axis, start, stop)
            runs.append(Tensor(f"{whole.name}_{start}_{stop - 1}", part.shape, part.dtype))
            layers = (network.position,)
            network.nodes.append(Node(ops.Reshape(part.shape), (part,), (runs[-1],), layers))
        parts[whole] = runs
    outputs = tuple(run for output in graph.outputs for run in parts.get(output, [output]))
    return tidy(replace(graph, outputs=outputs, nodes=(*graph.nodes, *network.nodes)))


def _part(
    graph: Graph, network: Network, tensor: Tensor, axis: int, start: int, stop: int
) -> Tensor:
    """Slice as early as possible: once the values have shared a scale, it is too late."""

    def cut(source: Tensor, along: int, offset: int = 0) -> Tensor:
        first, end = max(start - offset, 0), min(stop - offset, source.shape[along])
        return _part(graph, network, source, along, first, end)

    if stop - start == tensor.shape[axis]:
        return tensor
    node, later = graph.producers.get(tensor), len(tensor.shape) - 1 - axis
    operands = []
    if node and len(graph.consumers.get(tensor, ())) + (tensor in graph.results) == 1:
        op, first = node.op, node.inputs[0]
        match op:
            case ops.Concatenation() if op.axis == axis:
                edges = pairwise(accumulate((t.shape[axis] for t in node.inputs), initial=0))
                placed = zip(node.inputs, edges, strict=True)
                operands = [cut(t, axis, a) for t, (a, b) in placed if a < stop and b > start]
            case ops.Concatenation():
                operands = [cut(each, axis) for each in node.inputs]
            case ops.Transpose():
                operands = [cut(first, op.permutation[axis])]
            case ops.Reshape():
                operands = [cut(first, n) for n in _same_axis(tensor, axis, first)]
                op = ops.Reshape((*op.shape[:axis], stop - start, *op.shape[axis + 1 :]))
            case ops.Pointwise():
                operands = [
                    cut(t, len(t.shape) - 1 - later)
                    if math.prod(t.shape[::-1][later:][:1]) > 1
                    else t
                    for t in node.inputs
                ]
            case ops.Conv2D(groups=1) | ops.FullyConnected() | ops.TransposeConv2D() if not later:
                operands = [first, *(cut(each, 0) for each in node.inputs[1:])]
            case ops.DepthwiseConv2D() if not later and first.shape[3] == tensor.shape[3]:
                operands = [cut(each, len(each.shape) - 1) for each in node.inputs]
    network.name = tensor.name
    network.position = node.layers[-1] if node else network.position
    if not operands:
        return Value.of(network, tensor).along(axis, slice(start, stop)).laid()
    alone = isinstance(op, ops.Concatenation) and len(operands) == 1
    return operands[0] if alone else network.add(op, operands, tensor.dtype)[0]


def _same_axis(tensor: Tensor, axis: int, reshaped: Tensor) -> list[int]:
    """The axis of `reshaped` that runs through the same elements, if one does."""
    wanted = (math.prod(tensor.shape[:axis]), tensor.shape[axis])
    shape = reshaped.shape
    return [n for n in range(len(shape)) if (math.prod(shape[:n]), shape[n]) == wanted]
