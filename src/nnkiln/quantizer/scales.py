"""Choose each activation's scale and zero point."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, Graph, Node, Quantization, Tensor, ops
from nnkiln.ir.traits import Scaling
from nnkiln.quantizer.needs import Needs
from nnkiln.quantizer.precision import Plan, Precision, is_real
from nnkiln.quantizer.ranges import (
    Histogram,
    Range,
    covered,
    covering,
    extent,
    union,
    with_headroom,
)
from nnkiln.quantizer.ties import Ties
from nnkiln.support.options import Estimator

_MOST_COARSENING = 2
"""How much a tensor that others read too may lose, to spare a layer that only rescales it."""
_LEAST_LOGITS = 2**-16
"""The narrowest range for which a softmax has a multiplier."""


class Scales:
    """The quantization that each real tensor has wherever it is held in one integer precision.

    A root has a range of its own. Its family are the tensors that are only moved from it.
    """

    def __init__(
        self,
        graph: Graph,
        plan: Plan,
        precision: Precision,
        histograms: Mapping[Tensor, Histogram],
        needs: Needs,
        estimator: Estimator,
        ties: Ties,
    ) -> None:
        self._graph, self._histograms, self._needs = graph, histograms, needs
        self._dtype, self._estimator = precision.dtype, estimator
        nodes = [node for node in graph.nodes if plan.nodes[node] is precision]
        self._writers = {tensor: node for node in nodes for tensor in node.outputs}
        self._roots: dict[Tensor, Tensor] = {}
        for node in nodes:
            if node.op.traits.keeps_scale:
                self._roots.update(dict.fromkeys(node.outputs, self._root(node.inputs[0])))
        self._readers: dict[Tensor, list[Node]] = defaultdict(list)
        for tensor, readers in graph.consumers.items():
            self._readers[self._root(tensor)] += readers
        self._results = set(map(self._root, graph.results))
        self._chosen: dict[Tensor, Quantization] = {}
        self._pinned = set(graph.sources)
        # In order, so that a long chain of joins needs no deep recursion.
        for tensor in filter(is_real, self._writers):
            self.of(tensor)
        self._tied: dict[Tensor, list[Tensor]] = {}
        for tensors in ties.tensors:
            self._tie([t for t in tensors if t in self._chosen and t not in self._pinned])
        for state in graph.state:
            if plan.edges.get(state.current) is precision and state.next.data is None:
                self._adopt(self._root(state.next), self.of(state.current))
        for node in nodes if precision is Precision.INT8 else ():
            if isinstance(node.op, ops.Sub):
                self._centre_exactly(node)
            elif isinstance(node.op, ops.Add):
                self._mask_exactly(node)
        for node in reversed(nodes):
            if node.op.traits.shares_scale:
                self._share(node)

    def of(self, tensor: Tensor) -> Quantization:
        root = self._root(tensor)
        if root not in self._chosen:
            self._chosen[root] = self._own(root, self._writers.get(root))
        return self._chosen[root]

    def _tie(self, roots: list[Tensor]) -> None:
        """Pooled statistics still leave the first and last steps apart: others read them."""
        self._tied.update(dict.fromkeys(roots, roots))
        if len(found := {self._chosen[root] for root in roots}) > 1:
            span = union(*(covered(each, self._dtype) for each in found))
            self._chosen.update(dict.fromkeys(roots, covering(span, self._dtype)))

    def _root(self, tensor: Tensor) -> Tensor:
        return self._roots.get(tensor, tensor)

    def _own(self, root: Tensor, writer: Node | None) -> Quantization:
        if writer and (fixed := writer.op.traits.fixed_output):
            self._pinned.add(root)
            steps, zero_point = fixed if self._dtype == np.int8 else (2**15, 0)
            return Quantization((1 / steps,), (zero_point,))
        if root.data is not None:
            spans = [
                self._needed(root.data, root) if self._needs[root].masked else extent(root.data)
            ]
        elif writer and writer.op.traits.scaling is Scaling.JOINED:
            spans = [self._part(tensor, root) for tensor in writer.inputs if is_real(tensor)]
        else:
            spans = [self._estimate(root)]
        for reader in self._readers[root]:
            if isinstance(reader.op, ops.Pad):
                spans.append(self._needed(np.array(reader.op.value), reader.output))
            elif isinstance(reader.op, ops.Softmax):
                spans.append((0, _LEAST_LOGITS / reader.op.beta))
        return covering(union(*spans), self._dtype)

    def _needed(self, values: Array, tensor: Tensor) -> Range:
        need = self._needs[tensor]
        return extent(np.clip(values.astype(np.float64), need.low, need.high))

    def _part(self, tensor: Tensor, whole: Tensor) -> Range:
        if tensor.data is None:
            return covered(self.of(tensor), self._dtype)
        return self._needed(tensor.data, whole)

    def _estimate(self, root: Tensor) -> Range:
        """Nothing is clipped at the edges or before a softmax, where the peaks matter most."""
        need, histogram = self._needs[root], self._histograms[root]
        if self._dtype == np.int16:
            span = histogram.estimate("minmax", (need.low, need.high))
            return span if root in self._graph.inputs else with_headroom(span)
        whole = need.peaks or root in self._graph.sources
        return histogram.estimate("minmax" if whole else self._estimator, (need.low, need.high))

    def _share(self, join: Node) -> None:
        wanted = self.of(join.output)
        low, high = covered(wanted, self._dtype)
        for root in (self._root(t) for t in join.inputs if is_real(t) and t.data is None):
            others = [
                n for n in self._readers[root] if n is not join and not n.op.traits.keeps_scale
            ]
            own, step = covered(self.of(root), self._dtype), wanted.scales[0]
            holds = low - step <= own[0] and own[1] <= high + step
            close = holds and step <= _MOST_COARSENING * self.of(root).scales[0]
            if close or not (others or root in self._results):
                self._adopt(root, wanted)

    def _centre_exactly(self, difference: Node) -> None:
        """Give values, their mean and the difference one step, so that only the mean is rounded.

        A normalization can then subtract it on its way.
        """
        values, mean = map(self._root, difference.inputs)
        averaging = self._writers.get(mean)
        if not averaging or not isinstance(averaging.op, ops.Mean):
            return
        own = self._root(averaging.inputs[0]) is values
        if not own or not self._is_read_by(difference.output, "L2_NORMALIZATION"):
            return
        (step,), (wanted,) = self.of(values).scales, self.of(difference.output).scales
        if step < wanted <= _MOST_COARSENING * step:
            self._adopt(values, replace(self.of(values), scales=(wanted,)))
        if (given := self.of(values)).scales[0] >= wanted:
            self._adopt(mean, given)
            self._adopt(difference.output, replace(self.of(difference.output), scales=given.scales))

    def _mask_exactly(self, masking: Node) -> None:
        """Let a constant mask leave a score as it is, or else make it the lowest value of all."""
        scores, mask = sorted(map(self._root, masking.inputs), key=lambda t: t.data is not None)
        if mask.data is None or not self._is_read_by(masking.output, "SOFTMAX"):
            return
        need = self._needs[mask]
        alone = [n for n in self._readers[scores] if not n.op.traits.keeps_scale] == [masking]
        if alone and scores not in self._results and not mask.data[mask.data > need.low].any():
            self._adopt(scores, self.of(masking.output))
            self._adopt(mask, covering((2 * self._needed(mask.data, mask)[0], 0), self._dtype))

    def _is_read_by(self, tensor: Tensor, name: str) -> bool:
        return any(reader.op.name == name for reader in self._readers[tensor])

    def _adopt(self, root: Tensor, quantization: Quantization) -> None:
        if root not in self._pinned:
            for each in self._tied.get(root, [root]):
                self._pinned.add(each)
                self._chosen[each] = quantization
