"""Rewrite layer and RMS normalization round L2_NORMALIZATION, which is one step in integers.

Dividing by the root of the mean square is dividing by the length, but for a constant factor and
the epsilon under the root. The factor joins the gains. So does what epsilon does to the samples,
if that is nearly the same for all their rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nnkiln.formats.network import Network, Value, convolve
from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.ir.ops.elementwise import is_uniform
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
_MOST_EPSILON_ERROR = 0.01
"""The root mean square of what a constant in its place changes. Rounding changes as much."""


@dataclass(frozen=True)
class _Normalization:
    """Of `values - centre`, times `gains`, plus `offsets`."""

    values: Tensor
    centre: Tensor | None = None
    gains: Tensor | None = None
    offsets: Tensor | None = None
    shrinkage: float = field(default=1.0, compare=False)
    """What stands for epsilon."""

    @property
    def spread(self) -> _Normalization:
        return _Normalization(self.values, self.centre)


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
        for values, divisor in self._operands(result, "DIV"):
            if (spread := self._spread(divisor, "SQRT")) == self._deviations(values):
                return spread
        for values, factor in self._operands(result, "MUL"):
            if (found := self._factor(factor)) and found.spread == self._deviations(values):
                return found
        # Older Keras writes x * k + (offsets - mean * k).
        for scaled, shift in self._operands(result, "ADD"):
            for values, k in self._operands(scaled, "MUL"):
                for offsets, moved in self._operands(shift, "SUB"):
                    found = self._factor(k)
                    centred = found and (found.centre, k) in self._operands(moved, "MUL")
                    if found and centred and found.values is values:
                        return replace(found, offsets=offsets)
        return None

    def _factor(self, factor: Tensor) -> _Normalization | None:
        """The inverse of a spread, which may have the gains in it."""
        for inverse, gains in self._operands(factor, "MUL"):
            if gains.data is not None and (spread := self._spread(inverse, "RSQRT")):
                return replace(spread, gains=gains)
        return self._spread(factor, "RSQRT")

    def _deviations(self, tensor: Tensor) -> _Normalization:
        for values, centre in self._operands(tensor, "SUB"):
            if values.shape == tensor.shape != centre.shape:
                return _Normalization(values, centre)
        return _Normalization(tensor)

    def _operands(
        self, tensor: Tensor, name: str, rectified: bool = False
    ) -> list[tuple[Tensor, ...]]:
        """In each order in which they give it, if such an operator does."""
        node = self._graph.producers.get(tensor)
        if not node or node.op.name != name or tensor.dtype.kind != "f":
            return []
        allowed = (ops.Activation.NONE, *[ops.Activation.RELU] * rectified)
        if getattr(node.op, "activation", ops.Activation.NONE) not in allowed:
            return []
        return [node.inputs, *[node.inputs[::-1]] * (name in ("ADD", "MUL", "MAXIMUM"))]

    def _spread(self, factor: Tensor, root: str) -> _Normalization | None:
        """The values whose mean square along the last axis is under this root."""
        for one, divisor in self._operands(factor, "DIV") if root == "RSQRT" else ():
            inverts = one.data is not None and one.size == 1 and one.data.item() == 1
            return self._spread(divisor, "SQRT") if inverts else None
        for (variance,) in self._operands(factor, root):
            shrinkage: float | None = 1.0
            for mean, epsilon in self._operands(variance, "ADD"):
                if is_uniform(epsilon):
                    shrinkage = self._shrinkage(mean, np.asarray(epsilon.data).flat[0])
                    variance = mean
                    break
            if shrinkage and factor.shape == variance.shape and (found := self._variance(variance)):
                return replace(found, shrinkage=shrinkage)
        return None

    def _shrinkage(self, variance: Tensor, epsilon: float) -> float | None:
        if variance not in self._histograms or epsilon < 0:
            return None
        variances, counts = self._histograms[variance].distribution()
        if not counts.size:
            return None
        factors = 1 / np.sqrt(1 + epsilon / np.abs(variances))
        mean = float(np.average(factors, weights=counts))
        error = math.sqrt(np.average((factors / mean - 1) ** 2, weights=counts))
        return mean if error <= _MOST_EPSILON_ERROR else None

    def _variance(self, variance: Tensor) -> _Normalization | None:
        """A mean square may lose the square of the mean, and then be held above zero."""
        for value, bound in self._operands(variance, "MAXIMUM"):
            if bound.data is not None and not bound.data.any():
                return self._variance(value)
        for moment, square in self._operands(variance, "SUB", rectified=True):
            spread, mean = self._variance(moment), self._squared(square)
            values = mean and not mean.centre and self._averaged(mean.values)
            if not (spread and mean and values and self._deviations(values) == spread):
                return None
            if not spread.centre:
                return _Normalization(values, mean.values)
            return spread if self._averaged(spread.centre) is spread.values else None
        squares = self._averaged(variance)
        return self._squared(squares) if squares and squares.shape[-1] <= _MOST_CHANNELS else None

    def _averaged(self, mean: Tensor) -> Tensor | None:
        """What it is the mean of, along the last axis."""
        for (values,) in self._operands(mean, "MEAN"):
            if mean.shape == (*values.shape[:-1], 1) != values.shape:
                return values
        return None

    def _squared(self, squares: Tensor) -> _Normalization | None:
        for first, second in self._operands(squares, "MUL"):
            return self._deviations(first) if first is second else None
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
    factors = x.constant(
        np.full((channels, 1, 1, 1), found.shrinkage * math.sqrt(channels), np.float32)
    )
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
