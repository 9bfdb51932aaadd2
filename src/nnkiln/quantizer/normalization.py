"""Rewrite layer and RMS normalization round L2_NORMALIZATION, which is one step in integers.

Dividing by the root of the mean square is dividing by the length, but for a constant factor and
the epsilon under the root. The factor joins the gains, and the samples show if epsilon matters.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.formats.network import Network, Value, convolve
from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.ir.ops.reduction_formulas import REDUCTIONS
from nnkiln.ir.ops.scaled_functions import Call
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.passes.invariants import run_passes
from nnkiln.passes.layer_fusion import fuse_layers
from nnkiln.passes.reshapes import merge_reshapes
from nnkiln.quantizer.ranges import Histogram

_UNIT = "L2_NORMALIZATION"
_MOST_CHANNELS = 128
"""TFLite gives a length of 1 only 128 steps. At this width, a standard deviation has 11."""
_MOST_EPSILON = 0.02
"""Of the least variance in the samples. Leaving it out changes that row by 1%."""


@dataclass(frozen=True)
class _Normalization:
    """Of `values - centre`, times `gains`, plus `offsets`."""

    values: Tensor
    centre: Tensor | None = None
    gains: Tensor | None = None
    offsets: Tensor | None = None


def use_unit_lengths(graph: Graph, histograms: Mapping[Tensor, Histogram]) -> Graph:
    """The same graph, if it has no such normalization."""
    matcher = _Matcher(graph, histograms)
    found = {node: each for node in graph.nodes if (each := matcher.ending_at(node))}
    if not found:
        return graph
    nodes = (new for n in graph.nodes for new in (_rewritten(n, found[n]) if n in found else [n]))
    tidying = (drop_dead_layers, merge_reshapes, drop_dead_layers)
    passes = (*tidying, fuse_layers, *tidying, _fold_gains, *tidying)
    return run_passes(replace(graph, nodes=tuple(nodes)), passes)


class _Matcher:
    def __init__(self, graph: Graph, histograms: Mapping[Tensor, Histogram]) -> None:
        self._graph, self._histograms = graph, histograms

    def ending_at(self, node: Node) -> _Normalization | None:
        result = node.outputs[0]
        for name, root in (("MUL", "RSQRT"), ("DIV", "SQRT")):
            for values, factor in self._operands(result, name):
                if self._spread(factor, root) == _Normalization(values):
                    return _Normalization(values)
        # Keras writes x * k + (offsets - mean * k), where k has the gains in it.
        for scaled, shift in self._operands(result, "ADD"):
            for values, k in self._operands(scaled, "MUL"):
                for factor, gains in self._operands(k, "MUL"):
                    spread = self._spread(factor, "RSQRT")
                    for offsets, moved in self._operands(shift, "SUB"):
                        if (
                            spread
                            and spread.values is values
                            and (spread.centre, k) in self._operands(moved, "MUL")
                            and gains.data is not None
                        ):
                            return replace(spread, gains=gains, offsets=offsets)
        return None

    def _operands(self, tensor: Tensor, name: str) -> list[tuple[Tensor, ...]]:
        """In each order in which they give it, if such an operator does."""
        node = self._graph.producers.get(tensor)
        if not node or node.op.name != name or tensor.dtype.kind != "f":
            return []
        if getattr(node.op, "activation", ops.Activation.NONE) is not ops.Activation.NONE:
            return []
        return [node.inputs, *[node.inputs[::-1]] * (name in ("ADD", "MUL"))]

    def _spread(self, factor: Tensor, root: str) -> _Normalization | None:
        """The values whose mean square along the last axis is under this root."""
        for one, divisor in self._operands(factor, "DIV") if root == "RSQRT" else ():
            inverts = one.data is not None and one.size == 1 and one.data.item() == 1
            return self._spread(divisor, "SQRT") if inverts else None
        for (variance,) in self._operands(factor, root):
            for mean, epsilon in self._operands(variance, "ADD"):
                if epsilon.data is None:
                    continue
                if np.abs(epsilon.data).max() > _MOST_EPSILON * self._histograms[variance].least:
                    return None
                variance = mean
                break
            for (squares,) in self._operands(variance, "MEAN"):
                *rows, channels = squares.shape
                if factor.shape == variance.shape == (*rows, 1) and 1 < channels <= _MOST_CHANNELS:
                    return self._squared(squares)
        return None

    def _squared(self, squares: Tensor) -> _Normalization | None:
        for first, second in self._operands(squares, "MUL"):
            return _Normalization(first) if first is second else None
        for values, centre in self._operands(squares, "SQUARED_DIFFERENCE"):
            return _Normalization(values, centre) if values.shape == squares.shape else None
        return None


def _rewritten(node: Node, found: _Normalization) -> list[Node]:
    network = Network()
    network.position, network.name = node.layers[-1], node.name
    x = Value.of(network, found.values)
    x = x - Value.of(network, found.centre) if found.centre else x
    channels = x.shape[-1]
    image = x.reshape((1, -1, 1, channels))
    term = REDUCTIONS[_UNIT](Call((image.tensor,), image.tensor), channels)
    unit = image.moved(ops.AlongAxes(_UNIT, term, (3,)))
    factors = x.constant(np.full((channels, 1, 1, 1), math.sqrt(channels), np.float32))
    y = convolve(unit, factors, [ops.Axis()] * 2, channels).reshape(x.shape)
    y = y * Value.of(network, found.gains) if found.gains else y
    y = y + Value.of(network, found.offsets) if found.offsets else y
    last = Node(ops.Reshape(node.output.shape), (y.laid(),), node.outputs, node.layers)
    return [*network.nodes, last]


def _fold_gains(graph: Graph) -> Graph:
    """Where only dense layers read the result, their weights take its gains and offsets."""
    changed: dict[Node, Node] = {}
    for node in graph.nodes:
        unit = graph.producers.get(node.inputs[0]) if node.inputs else None
        if not (unit and unit.op.name == _UNIT and isinstance(node.op, ops.WeightedSum)):
            continue
        source, gains, offsets = node.inputs
        plain = node.op.activation is ops.Activation.NONE and node.output.shape == source.shape
        if not plain or gains.size != source.shape[-1] or gains.data is None:
            continue
        if readers := _dense_readers(graph, node.output, gains.size):
            changed[node] = replace(node, op=ops.Reshape(source.shape), inputs=(source,))
            for reader in readers:
                rows, weights, bias = reader.inputs
                matrix = np.asarray(weights.data)
                weights = Tensor(
                    weights.name, weights.shape, weights.dtype, data=matrix * gains.data.ravel()
                )
                bias = replace(bias, data=np.asarray(bias.data) + matrix @ np.asarray(offsets.data))
                changed[reader] = replace(reader, inputs=(rows, weights, bias))
    return replace(graph, nodes=tuple(changed.get(node, node) for node in graph.nodes))


def _dense_readers(graph: Graph, tensor: Tensor, channels: int) -> list[Node]:
    """All its readers, through reshapes, or none if any is of another kind."""
    found, waiting = [], [tensor]
    for each in waiting:
        if each in graph.results:
            return []
        for node in graph.consumers.get(each, ()):
            if isinstance(node.op, ops.Reshape):
                waiting.append(node.output)
                continue
            fixed = all(t.data is not None for t in node.inputs[1:])
            dense = isinstance(node.op, ops.FullyConnected) and node.inputs[1].shape[1] == channels
            if not (dense and fixed):
                return []
            found.append(node)
    return found
