"""Measure the file that was written against the float model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nnkiln.apps.samples import Samples
from nnkiln.ir import Array, Graph, Tensor, ops
from nnkiln.quantizer.batches import (
    BatchInterpreter,
    Step,
    as_real,
    as_stored,
    batches,
    evaluate,
    steps_of,
)
from nnkiln.quantizer.outputs import Mixture
from nnkiln.quantizer.precision import is_real
from nnkiln.quantizer.ranges import Histogram
from nnkiln.quantizer.writing import Written
from nnkiln.support.errors import InputError
from nnkiln.support.progress import counted

_MOST_COMPARED, _MOST_TRACED = 128, 16
"""Samples for the outputs' errors, and for the layers' errors."""
_FEWEST_STEPS, _MOST_STEPS = 64, 1024
"""Samples in a sequence, for a model with state."""
_CALL_WORK, _WRITING_WORK = 3e5, 3e6
"""What it takes to evaluate a node at all, and to write one, in multiply-accumulates."""
_BRIEF_WORK, _AMPLE_WORK, _MOST_WORK = 4e8, 1e9, 4e9
"""For a search's trial; for more than `_MOST_TRACED` samples; for more than one."""
_TOLERATED_SWAMPING = 5
"""An error is judged against the spread of the values too, but this many times more leniently."""


@dataclass(frozen=True)
class LayerError:
    """An error is the root mean square of the differences, over that of the float values."""

    index: int
    name: str
    operator: str
    error: float
    """What the layer makes of the float model's inputs to it."""
    accumulated_error: float
    """With the errors of all the layers before it."""
    precision: str


@dataclass(frozen=True)
class OutputError:
    error: float
    """That of its worst part, where it holds several kinds of value."""
    severity: float
    """At least `error`. It is more if the values all lie near one level, as even scores do."""


@dataclass(frozen=True)
class Accuracy:
    before: float
    after: float

    @classmethod
    def of(cls, classes: Array, labels: Array) -> Accuracy:
        """`classes` are as `predict_classes` gives them."""
        return cls(*(classes == labels[:, None]).mean(0).tolist())


class Comparison:
    """A few samples, and the float model's outputs for them. A large model gets fewer.

    They are spread evenly over the set, or are its first if state carries from one to the next.
    """

    def __init__(self, real: Graph, samples: Samples, mixtures: Sequence[Mixture]) -> None:
        self._real, self._mixtures = real, {each.output: each for each in mixtures}
        call = _CALL_WORK if real.state else _CALL_WORK / _MOST_TRACED
        work = sum(n.op.macs(n) + 10 * n.outputs[0].size + call for n in real.nodes) + 1
        if real.state:
            count, stride = int(np.clip(_MOST_WORK // work, _FEWEST_STEPS, _MOST_STEPS)), 1
        else:
            few = min(_MOST_WORK // work + 1, _MOST_TRACED)
            count = int(np.clip(_AMPLE_WORK // work, few, _MOST_COMPARED))
            stride = -(-len(samples) // count)
        self._steps = list(islice(steps_of(samples), 0, count * stride, stride))
        self._brief = int(min(max(_BRIEF_WORK // work, 16 if real.state else 3), len(self._steps)))
        self.trial_work = work * self._brief + _WRITING_WORK * len(real.nodes)
        """Roughly the operations in writing a file and comparing it briefly."""
        self._expected = self._outputs(real, self._steps)

    def output_errors(self, written: Graph, brief: bool = False) -> list[OutputError]:
        chosen = self._spread(self._brief if brief else len(self._steps))
        actual = self._outputs(written, self._steps[chosen])
        return [
            _output_error(ours, theirs[chosen], self._mixtures.get(tensor))
            for tensor, ours, theirs in zip(self._real.outputs, actual, self._expected, strict=True)
        ]

    def layer_errors(self, written: Written) -> list[LayerError]:
        """Of each layer that computes in integers, worst first."""
        real, graph, origins = self._real, written.graph, written.origins
        own: dict[Tensor, _Error] = defaultdict(_Error)
        accumulated: dict[Tensor, _Error] = defaultdict(_Error)
        before, after = BatchInterpreter(real), BatchInterpreter(graph)
        steps = list(batches(self._steps[self._spread(_MOST_TRACED)], real))
        for step in counted("Comparing layers, part", steps):
            reals, values = before.trace(step), after.trace(step)
            count = len(step[1][0]) if step[1] else 1
            expected = {t: reals[origins[t.name]] for t in values if t.name in origins}
            for tensor, value in expected.items():
                if value.size == count * tensor.size:
                    accumulated[tensor].add(values[tensor], tensor, value)
                    values[tensor] = as_stored(value, tensor)
            for node in graph.nodes:
                for tensor, result in zip(node.outputs, evaluate(node, values, count), strict=True):
                    if tensor in accumulated:
                        own[tensor].add(result, tensor, expected[tensor])
                    else:
                        values[tensor] = result
        layers: dict[int, LayerError] = {}
        for tensor, error in sorted(own.items(), key=lambda item: -item[1].relative):
            writer = real.producers.get(origins[tensor.name])
            converts = isinstance(graph.producers[tensor].op, ops.Quantize | ops.Dequantize)
            if writer and tensor.quantization and not converts and not writer.op.traits.keeps_scale:
                figures = error.relative, accumulated[tensor].relative, tensor.dtype.name
                entry = LayerError(writer.layers[-1], writer.name, writer.op.name, *figures)
                layers.setdefault(entry.index, entry)
        return list(layers.values())

    def _spread(self, count: int) -> slice:
        stride = 1 if self._real.state else max(len(self._steps) // count, 1)
        return slice(0, count * stride, stride)

    def _outputs(self, graph: Graph, steps: Sequence[Step]) -> list[Array]:
        """For each output, its real values in all the samples."""
        results = map(BatchInterpreter(graph).run, batches(steps, self._real))
        return [np.concatenate(each) for each in zip(*results, strict=True)]


class _Error:
    def __init__(self) -> None:
        self._noise = self._signal = 0.0

    def add(self, stored: Array, tensor: Tensor, expected: Array) -> None:
        """Masked values are meant to saturate, and are left out."""
        if is_real(tensor) or tensor.quantization:
            counts = _unmasked(expected).ravel()
            reals = expected.ravel()[counts].astype(np.float64)
            self._noise += _noise(as_real(stored, tensor).ravel()[counts], reals)
            self._signal += float(reals @ reals)

    @property
    def relative(self) -> float:
        return _ratio(self._noise, self._signal)


def _output_error(actual: Array, expected: Array, mixture: Mixture | None) -> OutputError:
    """For whole numbers, such as classes, it is the share of them that differ."""
    if expected.dtype.kind != "f":
        share = float(np.mean(actual != expected))
        return OutputError(share, share)
    counts = _unmasked(expected)
    parts = [np.ones(expected.shape, bool), counts]
    if mixture:
        odd = np.zeros(expected.shape[1:], bool)
        for run in mixture.runs()[1::2]:
            odd[run] = True
        parts += [counts & odd, counts & ~odd]
    error = max(_ratio(_noise(actual[p], expected[p]), _energy(expected[p])) for p in parts)
    values = expected[counts].astype(np.float64)
    spread = _energy(values - values.mean()) if values.size else 0.0
    # A smaller spread is no more than the float model's own rounding.
    if spread <= 1e-10 * _energy(values):
        return OutputError(error, error)
    swamping = _ratio(_noise(actual[counts], values), spread)
    return OutputError(error, max(error, swamping / _TOLERATED_SWAMPING))


def _unmasked(values: Array) -> Array:
    low = Histogram(values).unmasked_low
    return np.asarray(np.isfinite(values) & (values >= (-np.inf if low is None else low)))


def _noise(actual: Array, expected: Array) -> float:
    differs = actual != expected
    total = float(np.square(actual[differs].astype(np.float64) - expected[differs]).sum())
    return math.inf if math.isnan(total) else total


def _energy(values: Array) -> float:
    return float(np.square(values[np.isfinite(values)].astype(np.float64)).sum())


def _ratio(noise: float, signal: float) -> float:
    return math.sqrt(noise / signal) if signal else float(noise > 0)


def check_labels(graph: Graph, labels: Array) -> None:
    scores = graph.outputs[0]
    if (is_real(scores) or scores.quantization) and labels.max() >= max(scores.size, 2):
        raise InputError(
            f"sample {labels.argmax()} has the label {labels.max()}, "
            f"but the first output has {scores.size} score(s)",
            "Labels count from 0.",
        )
    if max(scores.shape, default=1) < scores.size:
        raise InputError(
            f"labels need a classifier, and the first output has the shape {scores.shape}",
            "Leave --labels out.",
        )


def is_classifier(graph: Graph) -> bool:
    """Whether its first output is a list of scores, and not its input over again."""
    scores = graph.outputs[0]
    copies = any(tensor.size == scores.size for tensor in graph.inputs)
    listed = max(scores.shape, default=1) == scores.size
    return listed and (_is_bounded(graph) or (scores.size > 1 and not copies))


def predict_classes(original: Graph, written: Graph, samples: Samples) -> Array:
    """For each sample, the class that each of the two graphs gives."""
    before, after = BatchInterpreter(original), BatchInterpreter(written)
    threshold, classes = 0.5 * _is_bounded(original), []
    for step in batches(counted("Scoring sample", steps_of(samples), len(samples)), original):
        theirs = before.run(step)[0]
        # The parts of a split output come first, in order.
        ours = np.hstack([each.reshape(len(theirs), -1) for each in after.run(step)])
        pairs = zip(theirs, ours[:, : theirs[0].size].astype(theirs.dtype), strict=True)
        classes += [[_predicted(each, threshold) for each in pair] for pair in pairs]
    return np.array(classes)


def _is_bounded(graph: Graph) -> bool:
    return any(node.op.traits.bounded for node in graph.nodes[-3:])


def _predicted(scores: Array, threshold: float) -> int:
    """A lone number is a class, or else the probability or the logit of class 1."""
    if scores.size > 1:
        return int(scores.argmax())
    return int(scores.item() > threshold if scores.dtype.kind == "f" else scores.item())
