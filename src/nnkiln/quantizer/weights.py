"""Quantize a layer's weights and bias, with a scale for each output channel."""

from __future__ import annotations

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


def quantize_weights(
    node: Node, source: Tensor, moments: Moments | None, settings: Settings
) -> Tensor:
    assert isinstance(node.op, ops.WeightedSum)
    (_, weights, bias), axis = node.inputs, node.op.channel_axis
    channels = np.moveaxis(np.asarray(weights.data, np.float64), axis, 0)
    rows, narrow = channels.reshape(len(channels), -1), is_narrow(node, settings)
    most = 7 if narrow else 127
    scales = _clipping_scales(rows, most) if narrow else np.abs(rows).max(1) / most
    least = np.abs(np.asarray(bias.data)) / source.scale / _MOST_BIAS[settings.activations]
    scales = np.maximum(np.maximum(scales, least), (scales.max() or 1) * _LEAST_SHARE)
    scales = scales.astype(np.float32).astype(np.float64)
    steps = rows / scales[:, None]
    steps = np.rint(steps) if moments is None else moments.compensated(steps, most)
    data = np.moveaxis(np.clip(steps, -most, most).astype(np.int8).reshape(channels.shape), 0, axis)
    quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)
    kind = FourBitTensor if narrow else Tensor
    return kind(weights.name, weights.shape, data.dtype, quantization, data)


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


def _clipping_scales(rows: Array, most: int) -> Array:
    """With few steps it pays to clip the largest weights. Find how far, by squared error."""
    peaks = np.abs(rows).max(1, keepdims=True)
    units, steps = rows / np.where(peaks, peaks, 1), np.linspace(1, 0.5, 11) / most
    errors = [((np.clip(np.rint(units / s), -most, most) * s - units) ** 2).sum(1) for s in steps]
    return np.asarray(peaks[:, 0] * steps[np.argmin(errors, 0)])
