"""Give an integer graph's weights fewer bits, and measure how much each layer minds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.quantizer.batches import BatchInterpreter, Step, as_real, batches, evaluate
from nnkiln.quantizer.refitting import FULL_WIDTH, WIDTHS, Refit, can_narrow, width_of
from nnkiln.support.progress import counted

Values = dict[Tensor, Array]
"""Stored values, with a leading axis for the samples."""

_FEWEST_SAMPLES, _MOST_SAMPLES = 8, 1024
_FIT_WORK, _PROBE_WORK, _MOST_BYTES = 2e10, 6e10, 2**29
_PROBE_BITS = 3


class Narrower:
    """A layer is known by its weights, which several nodes may share."""

    def __init__(self, graph: Graph, steps: Iterable[Step], count: int) -> None:
        """Of the `count` samples in `steps`, a large model takes only some."""
        self.graph, self.layers = graph, dict[Tensor, list[Node]]()
        for node in filter(can_narrow, graph.nodes):
            self.layers.setdefault(node.inputs[1], []).append(node)
        self._work = sum(n.op.macs(n) + 50 * n.outputs[0].size for n in graph.nodes) + 1
        nbytes = sum(tensor.nbytes for tensor in (*graph.sources, *graph.producers))
        most = min(_FIT_WORK // self._work, _MOST_BYTES // nbytes)
        most = int(np.clip(most, _FEWEST_SAMPLES, _MOST_SAMPLES))
        stride = 1 if graph.state else -(-count // most)
        some = batches(islice(steps, 0, most * stride, stride), graph)
        # State is taken as it was in the original, so that every sample stands alone.
        traces = list(map(BatchInterpreter(graph).trace, some))
        self._original: Values = {
            tensor: np.concatenate([trace.pop(tensor) for trace in traces])
            for tensor in list(traces[0])
        }
        self._count = len(self._original[graph.outputs[0]])

    def narrowed(self, widths: Mapping[Tensor, int]) -> Graph:
        """Every layer after the first that changes is refitted, whatever its width."""
        values, made = dict(self._original), dict[Node, Node]()
        for node in counted("Refitting layer", self.graph.nodes):
            if can_narrow(node) and node not in made:
                weights = node.inputs[1]
                uses = [
                    (n, self._original[n.inputs[0]], values[n.inputs[0]])
                    for n in self.layers[weights]
                ]
                bits = widths.get(weights, FULL_WIDTH)
                if bits < width_of(weights) or uses[0][1] is not uses[0][2]:
                    made |= Refit(uses).nodes(bits)
            self._advance(made.get(node, node), node in made, values, self._original)
        return replace(self.graph, nodes=tuple(made.get(node, node) for node in self.graph.nodes))

    def roughly(self, widths: Mapping[Tensor, int]) -> Graph:
        """A graph with these widths that is good only for its size."""
        made: dict[Node, Node] = {}
        for weights, bits in widths.items():
            if bits < width_of(weights):
                made |= self._alone(weights, 2).nodes(bits, quickly=True)
        return replace(self.graph, nodes=tuple(made.get(node, node) for node in self.graph.nodes))

    def sensitivities(self, layers: Sequence[Tensor]) -> dict[Tensor, dict[int, float]]:
        """For each layer and width, the squared relative error that it alone makes at the outputs.

        One width is run. The others follow from the error of the layer's own sums.
        """
        count = int(max(_PROBE_WORK / self._work / max(len(layers), 1), _FEWEST_SAMPLES))
        stride = -(-self._count // count)
        original = {tensor: value[::stride] for tensor, value in self._original.items()}
        judged, found = list(self._judged()), {}
        for weights in counted("Measuring the sensitivity of layer", layers):
            refit, bits = self._alone(weights, self._count), min(_PROBE_BITS, width_of(weights) - 1)
            made, values = refit.nodes(bits, quickly=True), dict(original)
            for node in self.graph.nodes:
                self._advance(made.get(node, node), node in made, values, original)
            error = sum(_squared_error(values[t], original[t], t) for t in judged)
            rate = error / (refit.plain_error(bits) or 1)
            found[weights] = {each: rate * refit.plain_error(each) for each in WIDTHS}
        return found

    def _alone(self, weights: Tensor, count: int) -> Refit:
        inputs = {node: self._original[node.inputs[0]][:count] for node in self.layers[weights]}
        return Refit([(node, value, value) for node, value in inputs.items()])

    def _advance(self, node: Node, changed: bool, values: Values, original: Values) -> None:
        """Compute a node again if it or its inputs have changed."""
        if changed or any(values.get(t) is not original.get(t) for t in node.inputs):
            count = len(original[self.graph.outputs[0]])
            values.update(zip(node.outputs, evaluate(node, values, count), strict=True))

    def _judged(self) -> Iterator[Tensor]:
        """The results, with logits for probabilities, which hide errors where they are sure."""
        for tensor in self.graph.results:
            while node := self.graph.producers.get(tensor):
                traits = node.op.traits
                converts = isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Reshape)
                if not (converts or traits.ranks or traits.bounded):
                    yield tensor
                    break
                tensor = node.inputs[0]


def _squared_error(stored: Array, expected: Array, tensor: Tensor) -> float:
    actual, reals = (
        np.nan_to_num(as_real(each, tensor).astype(np.float64), posinf=0, neginf=0)
        for each in (stored, expected)
    )
    return float(np.square(actual - reals).sum() / (np.square(reals).sum() or 1))
