"""Layers over images that have their channels first, as Caffe defines them and TIDL keeps them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nnkiln.formats.network.movement import pad
from nnkiln.formats.network.reductions import reduce
from nnkiln.formats.network.values import Value, apply, pointwise
from nnkiln.formats.network.windows import average_pool, convolve, convolve_transposed, max_pool
from nnkiln.ir import Array, Tensor
from nnkiln.ir.ops import Axis, functions
from nnkiln.ir.ops.scaled_functions import Call


def by_channel(numbers: Array, like: Value) -> Array:
    """Shape a number for each channel, or one for all, to broadcast against `like`."""
    if like.rank < 2 or numbers.size not in (1, like.shape[1]):
        raise ValueError(f"its {numbers.size} parameters do not suit an input of {like.shape}")
    return numbers.reshape(-1, *[1] * (like.rank - 2))


def convolution(
    image: Value, weights: Array, axes: Sequence[Axis], groups: int, transposed: bool = False
) -> Value:
    """Weights are (output channel, input channel within the group, taps...)."""
    slide = convolve_transposed if transposed else convolve
    taps = image.constant(weights).moveaxis(1, -1)
    return slide(image.moveaxis(1, -1), taps, axes, groups).moveaxis(-1, 1)


def pool(
    image: Value,
    axes: Sequence[Axis],
    lengths: Sequence[int],
    averages: bool,
    counts_padding: bool = True,
) -> Value:
    """Give `lengths` windows, the last of which may hang over the padding in `axes`.

    An average never counts the overhang.
    """
    x = image.moveaxis(1, -1)
    if averages and counts_padding:
        x = pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)])
        axes = [Axis(axis.taps, axis.stride) for axis in axes]
    axes = [
        replace(axis, after=max((count - 1) * axis.stride + axis.taps - axis.before - length, 0))
        for axis, count, length in zip(axes, lengths, x.shape[1:-1], strict=True)
    ]
    if all(axis == Axis() for axis in axes):
        return image
    return (average_pool if averages else max_pool)(x, axes).moveaxis(-1, 1)


def global_pool(image: Value, averages: bool) -> Value:
    if averages:
        return reduce("MEAN", image, range(2, image.rank), keep_dims=True)
    return pool(image, [Axis(n) for n in image.shape[2:]], [1] * (image.rank - 2), False)


def prelu(x: Value, slopes: Array) -> Value:
    alpha = x.constant(by_channel(slopes, x))
    seen = tuple(Tensor("", value.shape, value.dtype) for value in (x, alpha))
    return pointwise(functions.function("PRELU", Call(seen, seen[0])), [x, alpha], x.dtype)


def combine(name: str, values: Sequence[Value]) -> Value:
    """Apply ADD, MUL or MAXIMUM across values of one shape."""
    if len({value.shape for value in values}) != 1:
        raise ValueError(f"its inputs have the shapes {[value.shape for value in values[:4]]}")
    result = values[0]
    for value in values[1:]:
        result = apply(name, result, value)
    return result


def crop(x: Value, offsets: Sequence[int], shape: Sequence[int]) -> Value:
    spans = [slice(start, start + length) for start, length in zip(offsets, shape, strict=True)]
    if any(not 0 <= s.start < s.stop <= n for s, n in zip(spans, x.shape, strict=True)):
        raise ValueError(f"{tuple(shape)} from {tuple(offsets)} is not within {x.shape}")
    return x[tuple(spans)]


def flattened(x: Value, axis: int) -> Value:
    """Join the axes from `axis` on."""
    return x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
