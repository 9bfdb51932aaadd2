"""Measure the file that was written against the float model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnkiln.apps.samples import Sample, Samples
from nnkiln.ir import Array, Graph, Tensor, ops
from nnkiln.quantizer.calibration import in_sequence
from nnkiln.quantizer.rules import KEEPING
from nnkiln.support.errors import InputError

_MOST_COMPARED = 16
_COMPARED_MACS = 4 * 10**9
"""A larger model is compared on fewer samples."""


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


@dataclass(frozen=True)
class Accuracy:
    before: float
    after: float


class _Error:
    def __init__(self) -> None:
        self._noise = self._signal = 0.0

    def add(self, stored: Array, tensor: Tensor, expected: Array) -> None:
        reals = np.nan_to_num(expected).astype(np.float64).ravel()
        self._noise += float(np.square(ops.dequantize_values(stored, tensor).ravel() - reals).sum())
        self._signal += float(reals @ reals)

    @property
    def relative(self) -> float:
        return math.sqrt(self._noise / self._signal) if self._signal else float(self._noise > 0)


def measure_errors(
    real: Graph, written: Graph, origins: Mapping[str, Tensor], samples: Samples
) -> tuple[list[LayerError], list[float]]:
    """Give the layers' errors, worst first, and the outputs', on a few samples spread evenly."""
    own: dict[Tensor, _Error] = defaultdict(_Error)
    accumulated: dict[Tensor, _Error] = defaultdict(_Error)
    interpreters = ops.Interpreter(real), ops.Interpreter(written)
    macs = sum(node.op.macs(node) for node in real.nodes)
    stride = -(-len(samples) // min(_COMPARED_MACS // max(macs, 1) + 1, _MOST_COMPARED))
    for index, (_, sample) in enumerate(in_sequence("Comparing sample", samples, *interpreters)):
        if index % stride and not real.state:
            continue
        reals = interpreters[0].trace(sample)
        values = interpreters[1].trace(_stored(sample, written))
        if index % stride:
            continue
        expected = {t: reals[origins[t.name]] for t in values if t.name in origins}
        for tensor, value in expected.items():
            if value.size == tensor.size:
                accumulated[tensor].add(values[tensor], tensor, value)
                values[tensor] = _as_stored(value, tensor)
        for node in written.nodes:
            results = node.op.evaluate(
                node, [values.get(t, np.asarray(t.data)) for t in node.inputs]
            )
            for tensor, result in zip(node.outputs, results, strict=True):
                if tensor in accumulated:
                    own[tensor].add(result, tensor, expected[tensor])
                else:
                    values[tensor] = result
    layers: dict[int, LayerError] = {}
    for tensor, error in sorted(own.items(), key=lambda item: -item[1].relative):
        writer = real.producers.get(origins[tensor.name])
        converts = isinstance(written.producers[tensor].op, ops.Quantize | ops.Dequantize)
        if writer and tensor.quantization and not converts and writer.op.name not in KEEPING:
            figures = error.relative, accumulated[tensor].relative
            entry = LayerError(writer.layers[-1], writer.name, writer.op.name, *figures)
            layers.setdefault(entry.index, entry)
    return list(layers.values()), [accumulated[tensor].relative for tensor in written.outputs]


def check_labels(graph: Graph, labels: Array) -> None:
    scores = graph.outputs[0]
    if scores.dtype.kind == "f" and labels.max() >= max(scores.size, 2):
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


def measure_accuracy(real: Graph, written: Graph, samples: Samples, labels: Array) -> Accuracy:
    before, after = ops.Interpreter(real), ops.Interpreter(written)
    right = np.zeros(2)
    steps = in_sequence("Scoring sample", samples, before, after)
    for (_, sample), label in zip(steps, labels, strict=True):
        outputs = after.run(_stored(sample, written))
        # The parts of a split output come first, in order.
        scores = np.concatenate(
            [_real(*pair).ravel() for pair in zip(outputs, written.outputs, strict=True)]
        )
        scores = scores[: real.outputs[0].size].astype(real.outputs[0].dtype)
        right += [_predicted(each, real) == label for each in (before.run(sample)[0], scores)]
    return Accuracy(*(right / len(labels)).tolist())


def _predicted(scores: Array, graph: Graph) -> int:
    """A lone number is a class, or else the probability or the logit of class 1."""
    if scores.size > 1:
        return int(scores.argmax())
    if scores.dtype.kind != "f":
        return int(scores.item())
    logistic = any(node.op.name == "LOGISTIC" for node in graph.nodes[-3:])
    return int(scores.item() > 0.5 * logistic)


def _stored(sample: Sample, graph: Graph) -> Sample:
    return tuple(map(_as_stored, sample, graph.inputs))


def _as_stored(value: Array, tensor: Tensor) -> Array:
    stored = ops.quantize_values(value, tensor) if tensor.quantization else value
    return stored.reshape(tensor.shape)


def _real(stored: Array, tensor: Tensor) -> Array:
    return ops.dequantize_values(stored, tensor) if tensor.quantization else stored
