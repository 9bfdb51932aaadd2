"""Seeded inputs that exercise a model without any data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkiln.apps.samples import Sample
from nnkiln.ir import Array, Graph, Shape, Tensor

_Pattern = Callable[[np.random.Generator, Shape], Array]
"""Gives values in which -1 and 1 stand for the ends of an input's range."""

_LARGEST_COUNT = 40
_LARGEST_EXACT = 2**53


def _uniform(random: np.random.Generator, shape: Shape) -> Array:
    return random.uniform(-1, 1, shape)


def _smooth(random: np.random.Generator, shape: Shape) -> Array:
    """Large features, since a trained model averages white noise to much the same answer."""
    values = random.normal(0, 0.05, shape)
    for axis, length in enumerate(shape):
        wave = np.sin(np.linspace(0, random.uniform(1, 20), length) + random.uniform(0, 7))
        values += 0.4 * random.random() * wave.reshape(length, *[1] * (len(shape) - axis - 1))
    return values


def _quiet(random: np.random.Generator, shape: Shape) -> Array:
    return random.normal(random.uniform(-0.8, 0.8), random.uniform(0.02, 0.3), shape)


_RANDOM: tuple[_Pattern, ...] = (_uniform, _smooth, _quiet)

_EXTREME: dict[str, _Pattern] = {
    "a random mix of the extremes": lambda random, shape: random.choice([-1.0, 1.0], shape),
    "the lowest value throughout": lambda _, shape: np.full(shape, -1.0),
    "the highest value throughout": lambda _, shape: np.full(shape, 1.0),
}


def random_samples(graph: Graph, count: int, seed: int = 0) -> list[Sample]:
    random = np.random.default_rng(seed)
    return [_draw(_RANDOM[index % len(_RANDOM)], graph, random) for index in range(count)]


def extreme_samples(graph: Graph, seed: int = 0) -> dict[str, Sample]:
    """Give samples by their descriptions."""
    random = np.random.default_rng(seed)
    patterns = _EXTREME
    if any(node.op.traits.spectral for node in graph.nodes):
        # A regular pattern leaves most bins of a transform with nothing but rounding.
        patterns = {"full-scale noise": lambda random, shape: random.choice([-1, 1], shape)}
    samples = {name: _draw(pattern, graph, random) for name, pattern in patterns.items()}
    zero = tuple(np.full(each.shape, each.zero_point, each.dtype) for each in graph.inputs)
    return samples | {"zero throughout": zero}


def _draw(pattern: _Pattern, graph: Graph, random: np.random.Generator) -> Sample:
    return tuple(_scale(pattern(random, tensor.shape), tensor, graph) for tensor in graph.inputs)


def _scale(values: Array, tensor: Tensor, graph: Graph) -> Array:
    fraction = (np.clip(values, -1, 1) + 1) / 2
    if tensor.dtype.kind == "f":
        low, high = _float_range(tensor, graph)
        return np.asarray(low + fraction * (high - low), tensor.dtype)
    low, high = _integer_range(tensor)
    return np.asarray(np.rint(low + fraction * (high - low)), tensor.dtype)


def _integer_range(tensor: Tensor) -> tuple[int, int]:
    """A wide signed integer without a scale is an index or a count, and so is kept small."""
    if tensor.dtype.kind == "b":
        return 0, 1
    if tensor.dtype.kind == "i" and tensor.dtype.itemsize > 2 and not tensor.quantization:
        return -_LARGEST_COUNT, _LARGEST_COUNT
    limits = np.iinfo(tensor.dtype)
    return max(limits.min, -_LARGEST_EXACT), min(limits.max, _LARGEST_EXACT)


def _float_range(tensor: Tensor, graph: Graph) -> tuple[float, float]:
    """Reach a little past what the layer that quantizes a float input can represent."""
    for node in graph.consumers.get(tensor, ()):
        stored = node.outputs[0]
        if stored.quantization and stored.dtype.kind in "iu":
            limits = np.iinfo(stored.dtype)
            return (
                stored.scale * (limits.min - 8 - stored.zero_point),
                stored.scale * (limits.max + 8 - stored.zero_point),
            )
    return -4.0, 4.0
