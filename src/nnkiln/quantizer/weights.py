"""Quantize a layer's weights and bias, with a scale for each output channel."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from nnkiln.formats.reading import FourBitTensor
from nnkiln.ir import Array, Node, Quantization, Tensor, ops
from nnkiln.quantizer.rounding import Moments
from nnkiln.quantizer.settings import Settings

_MOST_BIAS = {"int8": 2**30, "int16": 2**40}
"""By the activations' type. The rest of the accumulator is for the products."""
_LEAST_SHARE = 2**-20
"""Of the largest scale in a layer, so that a channel of zeros has a usable one."""


def is_narrow(node: Node, settings: Settings) -> bool:
    """Depthwise weights are few and fragile. TFLite Micro has no 4-bit transposed convolution."""
    return settings.weights == "int4" and isinstance(node.op, ops.Conv2D)


class WeightQuantizer:
    """Remembers its results, so that an unrolled loop keeps one copy of its weights."""

    def __init__(self, moments: Mapping[Tensor, Moments], settings: Settings) -> None:
        self._moments, self._settings = moments, settings
        self._scales: dict[Hashable, Array] = {}
        self._made: dict[Hashable, Tensor] = {}

    def weights(self, node: Node, source: Tensor) -> Tensor:
        assert isinstance(node.op, ops.WeightedSum)
        (_, weights, bias), axis = node.inputs, node.op.channel_axis
        channels = np.moveaxis(np.asarray(weights.data), axis, 0)
        rows = channels.reshape(len(channels), -1)
        narrow = is_narrow(node, self._settings) and source.dtype == np.int8
        most = 7 if narrow else 127
        if (kind := (weights, axis, most)) not in self._scales:
            wide = rows.astype(np.float64)
            self._scales[kind] = clipping_scales(wide, most) if narrow else abs(wide).max(1) / most
        scales = self._scales[kind]
        least = np.abs(np.asarray(bias.data)) / source.scale / _MOST_BIAS[source.dtype.name]
        scales = np.maximum(np.maximum(scales, least), (scales.max() or 1) * _LEAST_SHARE)
        scales = scales.astype(np.float32).astype(np.float64)
        quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)
        if (key := (kind, quantization)) not in self._made:
            steps, moments = rows / scales[:, None], self._moments.get(weights)
            steps = np.rint(steps) if moments is None else moments.compensated(steps, -most, most)
            data = np.clip(steps, -most, most).astype(np.int8).reshape(channels.shape)
            self._made[key] = (FourBitTensor if narrow else Tensor)(
                weights.name, weights.shape, data.dtype, quantization, np.moveaxis(data, 0, axis)
            )
        return self._made[key]


def quantize_bias(node: Node, source: Tensor, weights: Tensor, mean: Array | None) -> Tensor:
    """Given the `mean` input, take away what rounding the weights adds to the average sum."""
    assert isinstance(node.op, ops.WeightedSum) and weights.quantization
    _, exact, bias = node.inputs
    offsets = np.asarray(bias.data, np.float64)
    if mean is not None:
        errors = ops.dequantize_constant(weights).astype(np.float64) - np.asarray(exact.data)
        offsets = offsets - node.op.accumulate(mean, errors).reshape(-1, bias.size).mean(0)
    steps = np.rint(offsets / source.scale / np.array(weights.quantization.scales))
    data = steps.astype(np.int64 if source.dtype == np.int16 else np.int32)
    return Tensor(bias.name, bias.shape, data.dtype, data=data)


def clipping_scales(rows: Array, most: int) -> Array:
    """With few steps it pays to clip the largest weights. Find how far, by squared error."""
    peaks = np.abs(rows).max(1, keepdims=True)
    units, steps = rows / np.where(peaks, peaks, 1), np.linspace(1, 0.5, 11) / most
    errors = [((np.clip(np.rint(units / s), -most, most) * s - units) ** 2).sum(1) for s in steps]
    return np.asarray(peaks[:, 0] * steps[np.argmin(errors, 0)])
