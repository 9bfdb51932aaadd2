"""Find the values of each tensor that matter to its readers. Others may saturate at no cost.

This is why a mask sets no range. A softmax ignores what lies far below the rest, so -1e9 or
minus infinity may as well be a number a little below the lowest true score. That bound passes
back through the sums, products and selections that applied the mask.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.ir.traits import Scaling
from nnkiln.quantizer.precision import Precision, is_real
from nnkiln.quantizer.ranges import Histogram

_MARGINS = {Precision.INT8: 7.0, Precision.INT16: 10.0}
"""So far below a softmax's other inputs, a value's share rounds to 0."""


@dataclass(frozen=True)
class Need:
    low: float = -math.inf
    high: float = math.inf
    peaks: bool = False
    """Whether the extremes within it matter most, so that no estimator may clip them."""
    masked: bool = False
    """Whether it comes of a mask."""

    def __or__(self, other: Need) -> Need:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Need(low, high, self.peaks or other.peaks, self.masked or other.masked)


class Needs:
    """For tensors of one integer precision."""

    def __init__(
        self, graph: Graph, histograms: Mapping[Tensor, Histogram], precision: Precision
    ) -> None:
        self._graph, self._histograms, self._precision = graph, histograms, precision
        self._found = dict.fromkeys(graph.results, Need(peaks=True))
        for node in reversed(graph.nodes):
            for tensor, need in zip(node.inputs, self._of_inputs(node), strict=True):
                self._found[tensor] = self._found.get(tensor, need) | need

    def __getitem__(self, tensor: Tensor) -> Need:
        return self._found.get(tensor, Need())

    def unbounded(self) -> Iterator[Tensor]:
        """The tensors that no integers can stand for: they hold NaNs, or infinities that matter."""
        for tensor in self._found:
            if is_real(tensor) and (tensor.data is None or not np.isfinite(tensor.data).all()):
                need, seen = self[tensor], self._seen(tensor)
                span = min(need.high, seen.high) - max(need.low, seen.low)
                if seen.has_nan or math.isinf(span):
                    yield tensor

    def _seen(self, tensor: Tensor) -> Histogram:
        return self._histograms[tensor] if tensor.data is None else Histogram(tensor.data)

    def _of_inputs(self, node: Node) -> Sequence[Need]:
        traits, count = node.op.traits, len(node.inputs)
        if not any(map(is_real, node.inputs)):
            return [Need()] * count
        later = reduce(Need.__or__, [self[t] for t in node.outputs])
        if isinstance(node.op, ops.Add | ops.Sub | ops.Mul):
            return self._through_arithmetic(node, later)
        match traits.scaling:
            case Scaling.MOVED | Scaling.JOINED:
                need = later
            case Scaling.AVERAGED:
                need = Need(peaks=later.peaks)
            case Scaling.SELECTED:
                seen = self._seen(node.output)
                need = replace(later, low=max(later.low, seen.low), high=min(later.high, seen.high))
            case Scaling.OWN:
                need = Need(*self._domain(node), peaks=traits.ranks)
        if traits.ignores_lowest or math.isfinite(traits.domain[0]):
            need = self._above_masks(node, need)
        return [need] * count

    def _domain(self, node: Node) -> tuple[float, float]:
        """A curve that flattens at both ends takes twice as far to do so in 16 bits."""
        low, high = node.op.traits.domain
        reach = 2 if math.isfinite(high - low) and self._precision is Precision.INT16 else 1
        return low * reach, high * reach

    def _above_masks(self, node: Node, need: Need) -> Need:
        seen = self._seen(node.inputs[0])
        low = seen.unmasked_low
        if low is None:
            return need
        if not node.op.traits.ignores_lowest:
            return replace(need, masked=True)
        if node.op.traits.keeps_scale:
            if self._seen(node.output).low < low:
                return need
        elif is_real(node.output):
            margin = _MARGINS[self._precision] + math.log(node.inputs[0].shape[-1])
            low -= margin / getattr(node.op, "beta", 1)
        else:
            low -= (seen.high - low) / 16
        return Need(low, need.high, peaks=True, masked=True)

    def _through_arithmetic(self, node: Node, later: Need) -> Sequence[Need]:
        assert isinstance(node.op, ops.Add | ops.Sub | ops.Mul)
        if not later.masked:
            return [self._of_factor(node) if isinstance(node.op, ops.Mul) else Need()] * 2
        seen, (first, second) = self._seen(node.output), map(self._seen, node.inputs)
        low, high = later.low, later.high
        if low <= seen.low and seen.high <= high:
            return [Need()] * 2
        if isinstance(node.op, ops.Add):
            spans = [(low - other.high, high - other.low) for other in (second, first)]
        elif isinstance(node.op, ops.Sub):
            spans = [(low + second.low, high + second.high), (first.low - high, first.high - low)]
        else:
            # The larger factor is the mask's. It need only carry the least of the other that far.
            reach = max(-max(low, seen.low), min(high, seen.high))
            larger = int(first.greatest < second.greatest)
            reach /= (second, first)[larger].least
            spans = [(-reach, reach) if n == larger else (-math.inf, math.inf) for n in (0, 1)]
        return [Need(*span, peaks=True, masked=True) for span in spans]

    def _of_factor(self, node: Node) -> Need:
        """A product with 1 is a clamp, and one with its own sigmoid is flat on the left."""
        assert isinstance(node.op, ops.Mul)
        if np.array_equal(np.asarray(node.inputs[1].data), 1):
            return Need(*node.op.activation.bounds)
        for x, gate in (node.inputs, node.inputs[::-1]):
            writer = self._graph.producers.get(gate)
            if writer and writer.op.name == "LOGISTIC" and writer.inputs == (x,):
                return Need(self._domain(writer)[0])
        return Need()
