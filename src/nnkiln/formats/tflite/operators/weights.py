"""Check the weights and bias of any layer that has them, and derive its arithmetic."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.formats.reading import FourBitTensor, UnsupportedError
from nnkiln.formats.tflite.layer import Layer, quantized
from nnkiln.ir import Quantization, Tensor
from nnkiln.ir.ops import Activation, Requantization
from nnkiln.ir.ops.arithmetic import convolution_requantization
from nnkiln.ir.ops.requantization import Rounding

_WEIGHT_TYPES = {
    "int8": ("int8",),
    "uint8": ("uint8",),
    "int16": ("int8",),
    "float32": ("float32", "int8"),
}
_BIAS_TYPES = {
    "int8": ("int32",),
    "uint8": ("int32",),
    "int16": ("int64", "int32", "int16"),
    "float32": ("float32",),
}
"""By the input's type. A bias that is left out has the first."""

_MOST_WIDE_SUM = 2**47
"""A larger sum times a 15-bit multiplier could overflow 64 bits."""


def read_weights(layer: Layer, source: Tensor, channel_axis: int, general: bool = False) -> Tensor:
    """Give input 1. If `general`, it may be computed, have a zero point, or have 16 bits."""
    weights = layer.tensor(layer.input_index(1))
    if general and weights.data is None and weights.dtype == source.dtype:
        weights = layer.input(1)
    elif general and (source.dtype.name, weights.dtype.name) == ("int16", "int8"):
        weights = layer.input(1) if weights.data is None else weights
    else:
        weights = layer.constant(1, "weights")
    same = general and weights.dtype == source.dtype
    if not same and weights.dtype.name not in _WEIGHT_TYPES[source.dtype.name]:
        raise UnsupportedError(f"with {weights.dtype} weights")
    rank = len(weights.shape)
    if not -rank <= channel_axis < rank or not weights.size:
        raise ValueError(f"its weights cannot have shape {weights.shape}")
    if weights.dtype.kind == "f":
        return weights
    quantization = weights.quantization
    if quantization is None:
        raise ValueError("its weights have no scale")
    per_channel = len(quantization.scales) > 1
    if per_channel and quantization.axis != channel_axis % rank:
        raise ValueError(
            f"its weights' scales are for axis {quantization.axis}, not {channel_axis % rank}"
        )
    if min(quantization.scales) < 0:
        _check_negatable(source, weights, channel_axis)
    # Elsewhere the reference kernels ignore a zero point, and so compute what was not meant.
    offset = source.dtype.name == "uint8" or (general and source.dtype.name == "int8")
    if any(quantization.zero_points) and (per_channel or not offset):
        raise UnsupportedError("with weights whose zero point is not 0")
    return weights


def _check_negatable(source: Tensor, weights: Tensor, channel_axis: int) -> None:
    """A 16-bit layer can shed a negative scale only by negating its channel's weights."""
    assert weights.quantization
    bits = 4 if isinstance(weights, FourBitTensor) else 8
    lowest = np.moveaxis(np.asarray(weights.data), channel_axis, -1) == -(2 ** (bits - 1))
    if source.dtype == np.int16 and (lowest & (np.array(weights.quantization.scales) < 0)).any():
        raise UnsupportedError("on int16 with a negative scale for the lowest possible weight")


def read_bias(
    layer: Layer,
    position: int,
    source: Tensor,
    weights: Tensor,
    channels: int,
    narrow: bool = False,
) -> Tensor:
    """If it is left out, give zeros: of 32 bits for a 16-bit layer that is `narrow`."""
    types = _BIAS_TYPES[source.dtype.name]
    if not layer.has_input(position):
        zeros = np.zeros(channels, "int32" if narrow and "int32" in types else types[0])
        return Tensor(f"{weights.name}/bias", zeros.shape, zeros.dtype, data=zeros)
    bias = layer.constant(position, "bias")
    if bias.dtype.name not in types:
        raise UnsupportedError(f"with {bias.dtype} bias")
    data = np.ravel(np.asarray(bias.data))
    if data.dtype.name == "int64" and np.abs(data.astype(float)).max(initial=0) > _MOST_WIDE_SUM:
        raise ValueError("its bias has more than 48 bits")
    return replace(bias, shape=data.shape, quantization=None, data=data)


def read_requantization(
    layer: Layer, source: Tensor, weights: Tensor, activation: Activation, rounding: Rounding
) -> Requantization | None:
    if source.dtype.kind == "f":
        return None
    source, output = quantized(source), quantized(layer.output)
    if source.dtype.name == "int16" and (source.zero_point or output.zero_point):
        raise UnsupportedError("on int16 whose zero point is not 0")
    if weights.dtype.itemsize > 1 and max(weights.shape) * 2**30 > _MOST_WIDE_SUM:
        raise UnsupportedError("with int16 weights of more than 131,072 rows or columns")
    return convolution_requantization(source, weights, output, activation, rounding)


def scaled_bias(source: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Give the bias its accumulator's scale, which other runtimes check."""
    if source.quantization is None or weights.quantization is None:
        return bias
    scales = tuple(source.scale * scale for scale in weights.quantization.scales)
    return replace(bias, quantization=Quantization(scales, (0,) * len(scales)))
