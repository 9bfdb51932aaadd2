"""Run the float graph on the samples, keeping statistics whose size does not depend on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nnkiln.apps.samples import Origin, Sample, Samples
from nnkiln.formats.reading import layer_label
from nnkiln.ir import Array, Graph, Node, Operator, Shape, Tensor, ops
from nnkiln.quantizer.ranges import Histogram, Range, extent, union
from nnkiln.quantizer.rounding import Moments
from nnkiln.quantizer.rules import KEEPING, integer_nodes, is_real
from nnkiln.quantizer.settings import Settings
from nnkiln.quantizer.weights import is_narrow
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted
from nnkiln.support.progress import counted


@dataclass
class Statistics:
    histograms: dict[Tensor, Histogram] = field(default_factory=dict)
    """Of each tensor that may need a scale of its own."""
    means: dict[Tensor, Array] = field(default_factory=dict)
    """Of each element that a layer with weights reads."""
    moments: dict[Tensor, Moments] = field(default_factory=dict)
    """By the weights, of the inputs that they meet."""
    peaks: dict[Tensor, Array] = field(default_factory=dict)
    """The greatest magnitude of each element of an output."""
    extents: dict[Tensor, Range] = field(default_factory=dict)
    """Of the inputs and outputs."""


@dataclass(frozen=True)
class _SinglePrecision(Operator):
    """A convolution with its products in float32, which is twice as fast and ample for ranges."""

    op: ops.Conv2D

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return self.op.shapes(inputs)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        image, weights, bias = values
        with np.errstate(all="ignore"):
            return (self.op.finish(self.op.accumulate(image, weights).astype(np.float32) + bias),)


def _quickened(node: Node) -> Node:
    if not isinstance(node.op, ops.Conv2D):
        return node
    image, weights, bias = node.inputs
    # Laid out as the products read them, the weights are not copied for each sample.
    laid = np.ascontiguousarray(np.moveaxis(np.asarray(weights.data), 0, -1))
    inputs = (image, replace(weights, data=np.moveaxis(laid, -1, 0)), bias)
    return replace(node, op=_SinglePrecision(node.op), inputs=inputs)


def in_sequence(
    activity: str, samples: Samples, *interpreters: ops.Interpreter
) -> Iterator[tuple[Origin, Sample]]:
    """State carries through the samples of one file, and starts afresh with the next file."""
    for origin, sample in zip(samples.origins(), counted(activity, samples), strict=True):
        if not origin.index:
            for interpreter in interpreters:
                interpreter.reset()
        yield origin, sample


def calibrate(graph: Graph, samples: Samples, settings: Settings) -> Statistics:
    integer = integer_nodes(graph, settings)
    weighted = [n for n in graph.nodes if n in integer and isinstance(n.op, ops.WeightedSum)]
    own = [t for n in integer if n.op.name not in KEEPING for t in n.outputs]
    own += [t for n in integer for t in n.inputs if graph.producers.get(t) not in integer]
    own += [t for t in graph.results if graph.producers.get(t) not in integer]
    found = Statistics(
        {t: Histogram() for t in (*graph.sources, *own) if is_real(t) and t.data is None},
        {n.inputs[0]: np.zeros(n.inputs[0].shape) for n in weighted},
        peaks={t: np.zeros(t.shape) for t in graph.outputs if is_real(t) and t.data is None},
    )
    for node in weighted:
        if moments := Moments.of(node, 4 if is_narrow(node, settings) else 8):
            found.moments.setdefault(node.inputs[1], moments)
    interpreter = ops.Interpreter(replace(graph, nodes=tuple(map(_quickened, graph.nodes))))
    for origin, sample in in_sequence("Calibrating on sample", samples, interpreter):
        values = interpreter.trace(sample)
        for tensor, value in values.items():
            if tensor in found.histograms and not found.histograms[tensor].add(value):
                raise _not_finite(graph, tensor, value, origin)
        for state in graph.state:
            if state.current in found.histograms:
                found.histograms[state.current].add(values.get(state.next, state.initial))
        for tensor, mean in found.means.items():
            mean += values[tensor] / len(samples)
        for tensor, peaks in found.peaks.items():
            np.maximum(peaks, np.abs(values[tensor]), out=peaks)
        for tensor in (*filter(is_real, graph.inputs), *found.peaks):
            found.extents[tensor] = union(found.extents.get(tensor, (0, 0)), extent(values[tensor]))
        for node in weighted:
            if moments := found.moments.get(node.inputs[1]):
                moments.add(node, values[node.inputs[0]])
    return found


def _not_finite(graph: Graph, tensor: Tensor, value: Array, origin: Origin) -> InputError:
    what = "a NaN" if np.isnan(value).any() else "an infinity"
    if node := graph.producers.get(tensor):
        return InputError(
            f"layer {layer_label(node.layers[-1], node.name)} gives {what} for {origin}",
            "Check that the samples are scaled as they were in training: see --mean and --std.",
        )
    return InputError(
        f"{origin} has {what}, for the input {quoted(tensor.name)}", "Mend or remove that sample."
    )
