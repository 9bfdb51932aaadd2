"""Convolutions and pools, over any number of axes between the batch and the channels.

Images have the channels last, and weights are (output channel, taps..., input channel within the
group). What has no operator of its own is built from windows that are copied out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkiln.formats.limits import MAX_WINDOW, check_limit, check_shape
from nnkiln.formats.network.matrices import matmul, no_bias
from nnkiln.formats.network.movement import arange, concatenate, pad, pad_axis, split, take
from nnkiln.formats.network.reductions import reduce
from nnkiln.formats.network.values import Value
from nnkiln.ir import Array, Operator, Shape, Tensor, ops
from nnkiln.ir.ops import Activation, Axis, Window
from nnkiln.ir.ops.formula import extremes
from nnkiln.ir.ops.sliding import same_padding

_MOST_PHASES = 1024
_MOST_SEPARATE_GROUPS = 4


def convolve(image: Value, weights: Value, axes: Sequence[Axis], groups: int = 1) -> Value:
    lengths = _output_lengths(image, axes)
    channels, *kernel, depth = weights.shape if weights.rank == image.rank else (0, 0)
    suits = groups > 0 and depth * groups == image.shape[-1] and not channels % groups
    if not suits or kernel != [axis.taps for axis in axes]:
        raise ValueError(f"its weights do not suit {image.shape[-1]} channels in {groups} groups")
    shape = (image.shape[0], *lengths, channels)
    # An axis that CONV_2D cannot slide along has its taps laid beside each channel.
    spread = len(axes) if weights.data is None else max(len(axes) - 2, 0)
    for number, axis in enumerate(axes[:spread], start=1):
        image = _merged(unfold(image, number, axis, 0).moveaxis(number + 1, -1))
        weights = _merged(weights.moveaxis(number, -1)).unsqueeze(number)
    if weights.data is None:
        rows = image.reshape((-1, groups, weights.shape[-1])).moveaxis(1, 0)
        matrices = weights.reshape((groups, -1, weights.shape[-1])).moveaxis(1, 2)
        return matmul(rows, matrices).moveaxis(0, 1).reshape(shape)
    window = _window(axes[spread:])
    weights = weights.reshape((channels, window.rows.taps, window.columns.taps, -1))
    op: Operator = ops.Conv2D(window, groups, Activation.NONE, None)
    if groups > 1 == weights.shape[3]:
        op = ops.DepthwiseConv2D(window, Activation.NONE, None)
        weights = weights.transpose((3, 1, 2, 0))
    return _slide(op, image, shape, weights.laid(), no_bias(image, channels))


def convolve_transposed(
    image: Value, weights: Value, axes: Sequence[Axis], groups: int = 1
) -> Value:
    """Each pixel adds to those that `axes` would read. Padding crops, and may be negative."""
    _check_axes(image, axes)
    spans = zip(axes, image.shape[1:-1], strict=True)
    lengths = [(n - 1) * a.stride + a.span - a.before - a.after for a, n in spans]
    if weights.rank != image.rank or groups < 1 or min(lengths) < 1:
        raise ValueError(f"weights of shape {weights.shape} do not suit its input and its padding")
    shape = (image.shape[0], *lengths, weights.shape[0])
    check_shape(shape, "a transposed convolution's output")
    phases = int(np.prod([axis.stride for axis in axes]))
    plain = all(axis.dilation == 1 and axis.before >= 0 for axis in axes) and len(axes) <= 2
    if plain and weights.data is not None and 1 < phases <= _MOST_PHASES:
        if groups == 1:
            window = _window([replace(axis, after=max(axis.after, 0)) for axis in axes])
            size = (lengths[0] if len(axes) == 2 else 1, lengths[-1])
            op = ops.TransposeConv2D(window, size, Activation.NONE, None)
            taps = weights.reshape((shape[-1], window.rows.taps, window.columns.taps, -1))
            return _slide(op, image, shape, taps.laid(), no_bias(image, shape[-1]))
        if groups <= _MOST_SEPARATE_GROUPS:
            images = split(image, -1, [image.shape[-1] // groups] * groups)
            filters = split(weights, 0, [shape[-1] // groups] * groups)
            pairs = zip(images, filters, strict=True)
            return concatenate([convolve_transposed(*pair, axes) for pair in pairs], -1)
    slides = []
    for number, axis in enumerate(axes, start=1):
        before, after = axis.span - 1 - axis.before, axis.span - axis.stride - axis.after
        image = _spaced(image, number, axis.stride)
        image = pad_axis(image, number, min(before, 0), min(after, 0))
        weights = weights.along(number, slice(None, None, -1))
        slides.append(Axis(axis.taps, 1, axis.dilation, max(before, 0), max(after, 0)))
    return convolve(image, weights, slides, groups)


def max_pool(image: Value, axes: Sequence[Axis]) -> Value:
    low, high = extremes(image.dtype)
    shape = (image.shape[0], *_output_lengths(image, axes), image.shape[-1])
    if _is_plain(axes):
        bounds = (0, 0) if image.dtype.kind == "f" else (low, high)
        return _slide(ops.MaxPool2D(_window(axes), Activation.NONE, *bounds), image, shape)
    for number, axis in enumerate(axes, start=1):
        image = reduce("REDUCE_MAX", unfold(image, number, axis, low), [number + 1])
    return image


def average_pool(image: Value, axes: Sequence[Axis]) -> Value:
    """Padding does not count."""
    shape = (image.shape[0], *_output_lengths(image, axes), image.shape[-1])
    if _is_plain(axes):
        pairs = list(zip(axes, image.shape[1:-1], strict=True))
        same = [same_padding(length, axis.taps, axis.stride) for axis, length in pairs]
        reached = [(a.before, a.output_length(n)) for a, n in pairs]
        if not any(axis.padded for axis in axes):
            return _slide(ops.AveragePool2D(_window(axes), Activation.NONE, 0, 0), image, shape)
        if reached == [
            (a.before, a.output_length(n)) for a, (_, n) in zip(same, pairs, strict=True)
        ]:
            return _slide(ops.AveragePool2D(_window(same), Activation.NONE, 0, 0), image, shape)
        # TFLite has no other padding that does not count, so it counts, and is made up for.
        padded = pad(image, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)])
        shares = math.prod(np.ix_(*(axis.taps / taps_inside(axis, n) for axis, n in pairs)))
        unpadded = [Axis(axis.taps, axis.stride) for axis in axes]
        return average_pool(padded, unpadded) * np.expand_dims(shares, -1)
    for number, axis in enumerate(axes, start=1):
        counts = taps_inside(axis, image.shape[number])
        image = reduce("SUM", unfold(image, number, axis, 0), [number + 1])
        image = image / counts.reshape(-1, *[1] * (image.rank - 1 - number))
    return image


def taps_inside(axis: Axis, length: int) -> Array:
    """For each output, how many of its taps meet no padding."""
    positions = _positions(axis, length) - axis.before
    return np.asarray(((positions >= 0) & (positions < length)).sum(1).clip(1))


def unfold(value: Value, number: int, axis: Axis, fill: float) -> Value:
    """Turn axis `number` into two: the window's positions, and its taps."""
    padded = pad_axis(value, number, axis.before, axis.after, fill)
    return take(padded, _positions(axis, value.shape[number]), number)


def _positions(axis: Axis, length: int) -> Array:
    count = axis.output_length(length)
    check_shape((count, axis.taps), "the windows along one axis")
    return np.asarray(arange(count)[:, None] * axis.stride + np.arange(axis.taps) * axis.dilation)


def _merged(value: Value) -> Value:
    return value.reshape((*value.shape[:-2], -1))


def _spaced(value: Value, number: int, stride: int) -> Value:
    """Follow each element along an axis with zeros, so that they lie `stride` apart."""
    spaced = pad_axis(
        value.reshape((math.prod(value.shape[: number + 1]), 1, -1)), 1, 0, stride - 1
    )
    return spaced.reshape((*value.shape[:number], -1, *value.shape[number + 1 :]))


def _is_plain(axes: Sequence[Axis]) -> bool:
    """Whether a 2-D pool can slide so, with some of the input in every window."""
    inside = (a.dilation == 1 and max(a.before, a.after) < a.taps for a in axes)
    return len(axes) <= 2 and all(inside)


def _window(axes: Sequence[Axis]) -> Window:
    return Window(*[Axis()] * (2 - len(axes)), *axes)


def _slide(op: Operator, image: Value, shape: Shape, *constants: Tensor) -> Value:
    network, rows = image.network, image.shape[-3] if image.rank > 3 else 1
    planes = (image.size // (rows * image.shape[-2] * image.shape[-1]), rows, *image.shape[-2:])
    (result,) = network.add(op, [network.reshaped(image.laid(), planes), *constants])
    return Value.of(network, network.reshaped(result, shape))


def _check_axes(image: Value, axes: Sequence[Axis]) -> None:
    if not image.size or not 0 < len(axes) == image.rank - 2:
        raise ValueError(f"a window of {len(axes)} dimensions does not suit its input")
    for axis in axes:
        if min(axis.taps, axis.stride, axis.dilation) < 1:
            raise ValueError("its kernel, strides and dilations must be positive")
        widest = max(axis.span, axis.stride, abs(axis.before), abs(axis.after))
        check_limit(widest, MAX_WINDOW, "cells in a window's span, stride or padding")


def _output_lengths(image: Value, axes: Sequence[Axis]) -> list[int]:
    _check_axes(image, axes)
    pairs = list(zip(axes, image.shape[1:-1], strict=True))
    lengths = [axis.output_length(length) for axis, length in pairs]
    if min(lengths) < 1 or any(min(axis.before, axis.after) < 0 for axis in axes):
        spans = "x".join(str(axis.span) for axis in axes)
        raise ValueError(f"its {spans} window does not fit its input of {image.shape[1:-1]}")
    padded = (length + axis.before + axis.after for axis, length in pairs)
    check_shape((image.shape[0], *padded, image.shape[-1]), "a padded input")
    return lengths
