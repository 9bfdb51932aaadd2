"""The known answer for `NAME_self_test`, which the reference interpreter computes.

Inputs come from a hash of each element's index, so they take no flash. `self_test.c.jinja` has the
same arithmetic in C.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.syntax import literal
from nnkiln.execute.stimuli import extreme_samples
from nnkiln.execute.verify import DEFAULT_TOLERANCE
from nnkiln.ir import Array, Graph, Tensor
from nnkiln.ir.ops.interpreter import Interpreter

_PATTERNS = ((1, 1), (4, 1), (1, 61), (16, 1), (4, 61), (64, 1))
"""By how much to narrow an input's range, and how many neighbours share a value."""
_ENOUGH_DISTINCT = 6
_LEVELS = 1 << 16
_MOST_SAMPLES = 128
_NPU_STEPS = 2


@dataclass(frozen=True)
class Stimulus:
    """Element `i` is `(low + draw(i / hold) * count / 65536) * step`."""

    low: int
    count: int
    hold: int
    step: float | None
    """For floats. A power of two, so that the product is exact."""

    def values(self, tensor: Tensor, number: int) -> Array:
        mixed = (np.arange(tensor.size, dtype=np.uint32) // self.hold + number) * 2654435761
        level = ((mixed ^ mixed >> 15) * 2246822519 >> 16).astype(np.int64)
        whole = self.low + (level * self.count >> 16)
        return (whole * (self.step or 1)).astype(tensor.dtype).reshape(tensor.shape)


@dataclass(frozen=True)
class Answer:
    """An output is checked by a digest of every element, or else by a sample of them."""

    digest: int | None
    stride: int = 1
    samples: tuple[str, ...] = ()
    tolerance: str = "0"
    floating: bool = False


def known_answer(graph: Graph, npu: bool) -> tuple[list[Stimulus], list[Answer]]:
    """Noise can saturate a classifier, which would hide a fault, so several patterns are tried."""
    extremes = list(zip(*extreme_samples(graph).values(), strict=True))
    trials = []
    for narrowing, hold in _PATTERNS:
        stimuli = [_stimulus(np.array(each), narrowing, hold) for each in extremes]
        pairs = enumerate(zip(stimuli, graph.inputs, strict=True))
        outputs = Interpreter(graph).run([each.values(tensor, n) for n, (each, tensor) in pairs])
        distinct = [np.unique(output[np.isfinite(output)]).size for output in outputs]
        trials.append(((min(distinct, default=0), sum(distinct)), stimuli, outputs))
        if all(n >= min(o.size, _ENOUGH_DISTINCT) for n, o in zip(distinct, outputs, strict=True)):
            break
    _, stimuli, outputs = max(trials, key=lambda trial: trial[0])
    # An integer that is rounded from computed floats may be one off.
    rounded = any(
        tensor.dtype.kind == "f" and graph.consumers.get(tensor)
        for node in graph.nodes
        if node.op.macs(node)
        for tensor in node.outputs
    )
    steps = _NPU_STEPS if npu else int(rounded)
    return stimuli, [
        _answer(t, o.ravel(), steps) for t, o in zip(graph.outputs, outputs, strict=True)
    ]


def _stimulus(extremes: Array, narrowing: int, hold: int) -> Stimulus:
    low, high, step = extremes.min().item(), extremes.max().item(), None
    if extremes.dtype.kind == "f":
        step = float(2 ** np.ceil(np.log2((high - low) / _LEVELS)))
        low, high = low / step, high / step
    whole = int(high) - int(low) + 1
    count = max(min(whole, _LEVELS) // narrowing, 2)
    start = int(low) + (whole - count) // 2
    return Stimulus(min(start, 2**31 - _LEVELS), count, hold, step)


def _answer(tensor: Tensor, values: Array, steps: int) -> Answer:
    floating = values.dtype.kind == "f"
    if not floating and not (steps and tensor.quantization):
        digest = 2166136261
        for value in values.astype(np.uint32).tolist():
            digest = (digest ^ value) * 16777619 & 0xFFFFFFFF
        return Answer(digest)
    stride = 1 if values.size <= _MOST_SAMPLES else -(-values.size // _MOST_SAMPLES) | 1
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=1))
    tolerance = DEFAULT_TOLERANCE * largest if floating else steps
    samples = tuple(literal(value) for value in values[::stride].tolist())
    return Answer(None, stride, samples, literal(tolerance), floating)
