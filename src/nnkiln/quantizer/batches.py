"""Interpret a graph on many samples at once. In a small layer, the call costs more than the work.

A batch holds an array for each input, with a leading axis for the samples.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from nnkiln.apps.samples import Sample, Samples
from nnkiln.ir import Array, Graph, Node, Tensor, ops

Step = tuple[bool, Sample]
"""Whether state starts afresh, as it does with each file, and a sample or a batch."""

_MOST_ELEMENTS = 2**21
"""In all the tensors of a batch."""
_CACHED_ELEMENTS = 2**15
"""A longer array is slower for each element, since it falls out of the cache."""


def steps_of(samples: Samples) -> Iterator[Step]:
    return zip((not origin.index for origin in samples.origins()), samples, strict=True)


def batches(steps: Iterable[Step], graph: Graph) -> Iterator[Step]:
    """A graph with state takes one sample at a time."""
    elements = sum(t.size for t in (*graph.inputs, *graph.producers))
    count, steps = 1 if graph.state else max(_MOST_ELEMENTS // max(elements, 1), 1), iter(steps)
    while some := list(islice(steps, count)):
        yield some[0][0], tuple(map(np.stack, zip(*(sample for _, sample in some), strict=True)))


class BatchInterpreter:
    """Takes real values for quantized inputs."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._state = graph, [state.initial[None] for state in graph.state]

    def trace(self, step: Step, whole: bool = True) -> dict[Tensor, Array]:
        """The stored values of every computed tensor, or if not `whole`, of the results."""
        graph, (afresh, batch) = self._graph, step
        if afresh:
            self._state = [state.initial[None] for state in graph.state]
        inputs = map(as_stored, batch, graph.inputs)
        values = dict(zip(graph.sources, (*inputs, *self._state), strict=True))
        count = len(batch[0]) if batch else 1
        for node in graph.nodes:
            values.update(zip(node.outputs, evaluate(node, values, count), strict=True))
            for tensor in () if whole else node.inputs:
                if graph.consumers[tensor][-1] is node and tensor not in graph.results:
                    values.pop(tensor, None)
        for tensor in graph.results:
            if tensor.data is not None:
                values[tensor] = np.broadcast_to(tensor.data, (count, *tensor.shape))
        self._state = [values[state.next] for state in graph.state]
        return values

    def run(self, step: Step) -> tuple[Array, ...]:
        """The outputs' real values."""
        values = self.trace(step, whole=False)
        return tuple(as_real(values[tensor], tensor) for tensor in self._graph.outputs)


def evaluate(node: Node, values: Mapping[Tensor, Array], count: int) -> Sequence[Array]:
    """`values` has `count` samples of each input that is no constant."""
    op, shape = node.op, node.outputs[0].shape
    if isinstance(op, ops.Reshape) and node.inputs[0].data is None:
        return [values[node.inputs[0]].reshape(count, *shape)]
    largest = max(t.size for t in (*node.inputs, *node.outputs) if t.data is None)
    if count > (most := max(_CACHED_ELEMENTS // largest, 1)):
        computed = [tensor for tensor in node.inputs if tensor.data is None]
        parts = [
            evaluate(node, {t: values[t][n : n + most] for t in computed}, min(most, count - n))
            for n in range(0, count, most)
        ]
        return [np.concatenate(each) for each in zip(*parts, strict=True)]
    if isinstance(op, ops.WeightedSum) and [t.data is None for t in node.inputs] == [1, 0, 0]:
        (source, weights, bias), wide = node.inputs, (count * shape[0], *shape[1:])
        merged = replace(node, outputs=(replace(node.output, shape=wide),))
        operands = [values[source].reshape(-1, *source.shape[1:]), weights.data, bias.data]
        return [op.evaluate(merged, list(map(np.asarray, operands)))[0].reshape(count, *shape)]
    if isinstance(op, ops.Pointwise | ops.Softmax):
        aligned = [
            values[t].reshape(count, *[1] * (len(shape) - len(t.shape)), *t.shape)
            if t.data is None
            else t.data
            for t in node.inputs
        ]
        return [np.broadcast_to(op.evaluate(node, aligned)[0], (count, *shape))]
    results = [
        op.evaluate(node, [values[t][n, ...] if t.data is None else t.data for t in node.inputs])
        for n in range(count)
    ]
    return [np.stack(each) for each in zip(*results, strict=True)]


def as_stored(reals: Array, tensor: Tensor) -> Array:
    """The samples of a model that was quantized already are stored values, and stay so."""
    real = tensor.quantization and reals.dtype.kind == "f"
    stored = ops.quantize_values(reals, tensor) if real else reals
    return stored.reshape(-1, *tensor.shape)


def as_real(stored: Array, tensor: Tensor) -> Array:
    return ops.dequantize_values(stored, tensor) if tensor.quantization else stored
