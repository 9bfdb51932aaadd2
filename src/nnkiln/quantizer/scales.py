"""Choose each activation's scale and zero point."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from nnkiln.ir import Graph, Node, Quantization, Tensor, ops
from nnkiln.quantizer.ranges import (
    Histogram,
    Range,
    covered,
    covering,
    extent,
    union,
    with_headroom,
)
from nnkiln.quantizer.rules import BLENDING, JOINING, KEEPING, fixed_quantization, is_real
from nnkiln.quantizer.settings import Settings

_EVERYTHING = (-math.inf, math.inf)
_SATURATION = {"LOGISTIC": 6.5, "TANH": 3.25}
"""Beyond this magnitude of input an 8-bit output does not change; beyond twice it, a 16-bit one."""
_CLAMPS = {"RELU": (0.0, math.inf), "HARD_SWISH": (-3.0, math.inf)}
_MOST_COARSENING = 2
"""How much a tensor that others read too may lose, to spare a layer that only rescales it."""


def choose_scales(
    graph: Graph, integer: set[Node], histograms: Mapping[Tensor, Histogram], settings: Settings
) -> dict[Tensor, Quantization]:
    return _Chooser(graph, integer, histograms, settings).choose()


class _Chooser:
    """A root has a range of its own. Its family are the tensors that are only moved from it."""

    def __init__(
        self,
        graph: Graph,
        integer: set[Node],
        histograms: Mapping[Tensor, Histogram],
        settings: Settings,
    ) -> None:
        self._graph, self._histograms, self._settings = graph, histograms, settings
        self._nodes = [node for node in graph.nodes if node in integer]
        self._roots = {tensor: tensor for tensor in histograms}
        for node in self._nodes:
            if node.op.name in KEEPING:
                root = self._roots.setdefault(node.inputs[0], node.inputs[0])
                self._roots.update(dict.fromkeys(node.outputs, root))
        self._readers: dict[Tensor, list[Node]] = {root: [] for root in self._roots.values()}
        for tensor, root in self._roots.items():
            self._readers[root] += graph.consumers.get(tensor, ())
        self._results = {self._roots.get(tensor) for tensor in graph.results}
        self._chosen: dict[Tensor, Quantization] = {}
        self._pinned = set(graph.sources)

    def choose(self) -> dict[Tensor, Quantization]:
        writers = {tensor: node for node in self._nodes for tensor in node.outputs}
        for root in (*(root for root in self._readers if root not in writers), *writers):
            if root in self._readers:
                self._chosen[root] = self._own(root, writers.get(root))
        for state in self._graph.state:
            if state.next in self._roots:
                self._adopt(self._roots[state.next], self._chosen[state.current])
        for node in reversed(self._nodes):
            if node.op.name in JOINING:
                self._share(node)
        return {tensor: self._chosen[root] for tensor, root in self._roots.items()}

    def _own(self, root: Tensor, writer: Node | None) -> Quantization:
        if writer and (fixed := fixed_quantization(writer, self._settings)):
            self._pinned.add(root)
            return fixed
        if root.data is not None:
            spans = [extent(root.data)]
        elif writer and writer.op.name in JOINING:
            spans = [self._part(tensor, root) for tensor in writer.inputs if is_real(tensor)]
        else:
            spans = [self._estimate(root)]
        # A vast value to pad with only has to lose a comparison, and may saturate.
        fills = [n.op.value for n in self._readers[root] if isinstance(n.op, ops.Pad)]
        spans.append(extent(np.array([fill for fill in fills if abs(fill) < 1e30])))
        return covering(union(*spans), self._settings.dtype)

    def _part(self, tensor: Tensor, whole: Tensor) -> Range:
        if tensor.data is None:
            return covered(self._chosen[self._roots[tensor]], self._settings.dtype)
        seen = self._histograms[whole]
        return extent(np.clip(tensor.data, seen.low, seen.high))

    def _estimate(self, root: Tensor) -> Range:
        """Nothing is clipped at the edges or before a softmax, where the peaks matter most."""
        readers, histogram = self._readers[root], self._histograms[root]
        needs = [self._need(n) for n in readers if n.op.name not in KEEPING - BLENDING]
        needed = _EVERYTHING if root in self._results or not needs else union(*needs)
        if self._settings.activations == "int16":
            span = histogram.estimate("minmax", needed)
            return span if root in self._graph.inputs else with_headroom(span)
        ranking = any(n.op.name in ("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX") for n in readers)
        whole = ranking or root in self._results or root in self._graph.sources
        return histogram.estimate("minmax" if whole else self._settings.ranges, needed)

    def _need(self, reader: Node) -> Range:
        """The inputs between which a layer's output varies."""
        if reader.op.name in _SATURATION:
            reach = _SATURATION[reader.op.name] * self._settings.dtype.itemsize
            return -reach, reach
        if isinstance(reader.op, ops.Mul):
            if np.array_equal(np.asarray(reader.inputs[1].data), 1):
                return reader.op.activation.bounds
            for x, gate in (reader.inputs, reader.inputs[::-1]):
                writer = self._graph.producers.get(gate)
                if writer and writer.op.name == "LOGISTIC" and writer.inputs == (x,):
                    return self._need(writer)[0], math.inf
        return _CLAMPS.get(reader.op.name, _EVERYTHING)

    def _share(self, join: Node) -> None:
        wanted = self._chosen[join.output]
        for root in (self._roots[t] for t in join.inputs if t in self._roots):
            others = [n for n in self._readers[root] if n is not join and n.op.name not in KEEPING]
            close = wanted.scales[0] <= _MOST_COARSENING * self._chosen[root].scales[0]
            if close or not (others or root in self._results):
                self._adopt(root, wanted)

    def _adopt(self, root: Tensor, quantization: Quantization) -> None:
        if root not in self._pinned:
            self._pinned.add(root)
            self._chosen[root] = quantization
