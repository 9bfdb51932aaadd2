"""Run the float graph on the samples, keeping statistics whose size does not depend on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from nnkiln.apps.samples import Origin, Samples
from nnkiln.formats.reading import layer_label
from nnkiln.ir import Array, Graph, Node, Operator, Shape, Tensor, ops
from nnkiln.quantizer.precision import Precision, has_integer_form, is_real
from nnkiln.quantizer.ranges import Histogram
from nnkiln.quantizer.rounding import Moments
from nnkiln.quantizer.settings import Settings
from nnkiln.quantizer.weights import is_narrow
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted
from nnkiln.support.progress import counted


@dataclass
class Statistics:
    histograms: dict[Tensor, Histogram] = field(default_factory=dict)
    """Of each real tensor that is no constant."""
    means: dict[Tensor, Array] = field(default_factory=dict)
    """Of each element that a layer with weights reads."""
    moments: dict[Tensor, Moments] = field(default_factory=dict)
    """By the weights, of the inputs that they meet."""
    peaks: dict[Tensor, Array] = field(default_factory=dict)
    """The greatest magnitude of each element of an output."""
    magnitudes: dict[Tensor, int] = field(default_factory=dict)
    """The greatest in each tensor of whole numbers."""
    infinities: dict[Tensor, InputError] = field(default_factory=dict)
    """For an input that held minus infinity, what to say unless it proves to be a mask."""


@dataclass(frozen=True)
class _SinglePrecision(Operator):
    """A convolution with its products in float32, which is twice as fast and ample for ranges."""

    op: ops.Conv2D

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return self.op.shapes(inputs)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        image, weights, bias = values
        with np.errstate(all="ignore"):
            return (self.op.epilogue(self.op.accumulate(image, weights).astype(np.float32) + bias),)


def _quickened(node: Node) -> Node:
    if not isinstance(node.op, ops.Conv2D):
        return node
    image, weights, bias = node.inputs
    # Laid out as the products read them, the weights are not copied for each sample.
    laid = np.ascontiguousarray(np.moveaxis(np.asarray(weights.data), 0, -1))
    inputs = (image, replace(weights, data=np.moveaxis(laid, -1, 0)), bias)
    return replace(node, op=_SinglePrecision(node.op), inputs=inputs)


def calibrate(graph: Graph, samples: Samples, settings: Settings, floats: Set[Node]) -> Statistics:
    """State carries through each file of samples. The weights of `floats` are passed over."""
    weighted = [
        node
        for node in graph.nodes
        if isinstance(node.op, ops.WeightedSum)
        and has_integer_form(node, Precision.INT8)
        and node not in floats
    ]
    computed = [*graph.sources, *(t for node in graph.nodes for t in node.outputs)]
    reshaped = {n.output: n.inputs[0] for n in graph.nodes if isinstance(n.op, ops.Reshape)}
    found = Statistics(
        {t: Histogram() for t in computed if is_real(t) and t not in reshaped},
        {n.inputs[0]: np.zeros(n.inputs[0].shape) for n in weighted},
        peaks={t: np.zeros(t.shape) for t in graph.outputs if is_real(t) and t.data is None},
        magnitudes={t: 0 for t in computed if t.dtype.kind in "iu"},
    )
    for node in weighted:
        if moments := Moments.of(node, 4 if is_narrow(node, settings) else 8):
            found.moments.setdefault(node.inputs[1], moments)
    interpreter = ops.Interpreter(replace(graph, nodes=tuple(map(_quickened, graph.nodes))))
    numbered = counted("Calibrating on sample", samples)
    for origin, sample in zip(samples.origins(), numbered, strict=True):
        if not origin.index:
            interpreter.reset()
        values = interpreter.trace(sample)
        _check_finite(graph, values, origin)
        with np.errstate(all="ignore"):
            _record(found, graph, weighted, values, 1 / len(samples))
        for tensor in graph.inputs:
            if np.isneginf(values[tensor]).any():
                found.infinities.setdefault(tensor, _not_finite(graph, tensor, values, origin))
    for tensor, source in reshaped.items():
        if is_real(tensor):
            found.histograms[tensor] = found.histograms.get(source) or Histogram(source.data)
    return found


def _record(
    found: Statistics,
    graph: Graph,
    weighted: Sequence[Node],
    values: Mapping[Tensor, Array],
    share: float,
) -> None:
    for tensor, histogram in found.histograms.items():
        histogram.add(values[tensor])
    for state in graph.state:
        if state.current in found.histograms:
            found.histograms[state.current].add(values.get(state.next, state.initial))
    for tensor, mean in found.means.items():
        mean += values[tensor] * share
    for tensor, peaks in found.peaks.items():
        np.maximum(peaks, np.abs(values[tensor]), out=peaks, where=np.isfinite(values[tensor]))
    for tensor, most in found.magnitudes.items():
        found.magnitudes[tensor] = max(most, int(values[tensor].max()), -int(values[tensor].min()))
    for node in weighted:
        if moments := found.moments.get(node.inputs[1]):
            moments.add(node, values[node.inputs[0]])


def _check_finite(graph: Graph, values: Mapping[Tensor, Array], origin: Origin) -> None:
    """Only the edges must be numbers, and even there minus infinity may be a mask."""
    edges = (values[t] for t in (*graph.inputs, *graph.outputs) if is_real(t) and t in values)
    if not all(value.max() < np.inf for value in edges):
        reals = [t for t in values if is_real(t)]
        first = next(t for t in reals if not values[t].max() < np.inf)
        given = (t for t in graph.inputs if t in reals and not np.isfinite(values[t]).all())
        raise _not_finite(
            graph, first if first in graph.inputs else next(given, first), values, origin
        )


def _not_finite(
    graph: Graph, tensor: Tensor, values: Mapping[Tensor, Array], origin: Origin
) -> InputError:
    what = "a NaN" if np.isnan(values[tensor]).any() else "an infinity"
    if node := graph.producers.get(tensor):
        return InputError(
            f"layer {layer_label(node.layers[-1], node.name)} gives {what} for {origin}",
            "Check that the samples are scaled as they were in training: see --mean and --std.",
        )
    return InputError(
        f"{origin} has {what}, for the input {quoted(tensor.name)}", "Fix or remove that sample."
    )
