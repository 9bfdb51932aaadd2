"""Dense layers, normalization, and functions of each element."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from nnkiln.formats import network as net
from nnkiln.formats.caffe.layer import Importer, Layer
from nnkiln.formats.caffe.schema import member
from nnkiln.formats.network import Value, apply, decompositions, planar
from nnkiln.formats.reading import UnsupportedError


def _inner_product(layer: Layer) -> Value:
    settings = layer.message.inner_product_param
    rows = planar.flattened(layer.x, layer.axis(settings.axis))
    shape = (rows.shape[-1], settings.num_output)
    weights = layer.blob(0, shape) if settings.transpose else layer.blob(0, shape[::-1]).T
    product = net.matmul(rows, rows.constant(weights))
    return product + layer.blob(1, shape[1:]) if settings.bias_term else product


def _batch_norm(layer: Layer) -> Value:
    """The mean and variance are stored as sums, with the number that they are to be divided by.

    NVIDIA's and TI's Caffe store them as they are, and add a scale and a bias: after them since
    version 0.16, and before them until then. A file says which by where its single number lies.
    """
    settings, x = layer.message.batch_norm_param, layer.x
    sizes, channels = layer.weights.sizes(layer.message.name), (*x.shape, 1)[1:2]
    if not settings.use_global_stats:
        raise UnsupportedError("with the statistics of each batch (use_global_stats: false)")
    if len(sizes) == 5 or settings.scale_bias:
        order = (2, 3, 0, 1) if sizes[4:] == [1] != sizes[2:3] else (0, 1, 3, 4)
        mean, variance, scale, bias = (layer.blob(index, channels) for index in order)
    else:
        count = layer.blob(2, (1,))
        mean, variance = (np.where(count, layer.blob(n, channels) / count, 0) for n in (0, 1))
        scale, bias = np.ones(channels), np.zeros(channels)
    factor = scale / np.sqrt(variance.astype(np.float64) + settings.eps)
    return x * planar.by_channel(factor, x) + planar.by_channel(bias - mean * factor, x)


def _along(layer: Layer, settings: Any, name: str, bias: bool = False) -> Value:
    """Apply the second input, or else the layer's own array, from `settings.axis` on."""
    x, axis = layer.x, layer.axis(settings.axis)
    if learned := len(layer.inputs) == 1:
        end = x.rank if settings.num_axes < 0 else axis + settings.num_axes
        operands = [x.constant(layer.blob(0, x.shape[axis:end]))]
    else:
        operands = [layer.input(1)]
    shape = operands[0].shape
    while shape and shape[-1] == 1 and shape != x.shape[axis : axis + len(shape)]:
        shape = shape[:-1]
    if shape != x.shape[axis : axis + len(shape)]:
        raise ValueError(f"shape {operands[0].shape} is not that of {x.shape} from axis {axis}")
    if bias:
        operands.append(x.constant(layer.blob(int(learned), shape)))
    for operation, operand in zip((name, "ADD"), operands, strict=False):
        x = apply(operation, x, operand.reshape(shape + (1,) * (x.rank - axis - len(shape))))
    return x


def _scale(layer: Layer) -> Value:
    settings = layer.message.scale_param
    return _along(layer, settings, "MUL", settings.bias_term)


def _elementwise(layer: Layer) -> Value:
    settings, values = layer.message.eltwise_param, layer.inputs
    name = {"SUM": "ADD", "PROD": "MUL", "MAX": "MAXIMUM"}[member(settings, "operation")]
    if settings.coeff and name == "ADD":
        if len(settings.coeff) != len(values):
            raise ValueError(f"it has {len(settings.coeff)} coefficients for {len(values)} inputs")
        values = [value * factor for value, factor in zip(values, settings.coeff, strict=True)]
    return planar.combine(name, values)


def _relu(layer: Layer) -> Value:
    slope = layer.message.relu_param.negative_slope
    return apply("LEAKY_RELU", layer.x, parameter=slope) if slope else apply("RELU", layer.x)


def _prelu(layer: Layer) -> Value:
    shared = layer.message.prelu_param.channel_shared
    return planar.prelu(layer.x, layer.blob(0, (1,) if shared else layer.x.shape[1:2]))


def _power(layer: Layer) -> Value:
    settings = layer.message.power_param
    x = layer.x * settings.scale + settings.shift
    return x if settings.power == 1 else apply("POW", x, settings.power)


def _log_of_base(settings: Any) -> float:
    if settings.base != -1 and not (0 < settings.base != 1):
        raise ValueError(f"its base is {settings.base:g}")
    return 1.0 if settings.base == -1 else math.log(settings.base)


def _exp(layer: Layer) -> Value:
    settings = layer.message.exp_param
    return apply("EXP", (layer.x * settings.scale + settings.shift) * _log_of_base(settings))


def _log(layer: Layer) -> Value:
    settings = layer.message.log_param
    return apply("LOG", layer.x * settings.scale + settings.shift) * (1 / _log_of_base(settings))


def _normalize(layer: Layer) -> Value:
    """An SSD's L2 normalization, across the channels of each pixel or across the whole image."""
    settings, x = layer.message.norm_param, layer.image()
    squares = net.reduce("SUM", x * x, (1, 2, 3) if settings.across_spatial else (1,), True)
    scale = layer.blob(0, (1,) if settings.channel_shared else x.shape[1:2])
    return x * apply("RSQRT", squares + settings.eps) * planar.by_channel(scale, x)


def _arg_max(layer: Layer) -> Value:
    """The positions are floats, like all of Caffe's values."""
    settings, x = layer.message.argmax_param, layer.x
    if settings.top_k != 1 or settings.out_max_val:
        raise UnsupportedError("with top_k or out_max_val")
    if settings.HasField("axis"):
        axis = layer.axis(settings.axis)
        found = net.first_position("ARG_MAX", x, axis, np.int32).unsqueeze(axis)
    else:
        found = net.first_position("ARG_MAX", planar.flattened(x, 1), 1, np.int32)
        found = found.reshape((-1, *[1] * max(x.rank - 1, 2)))
    return found.astype(np.float32)


def _dropout(layer: Layer) -> Value:
    settings = layer.message.dropout_param
    return layer.x if settings.scale_train else layer.x * (1 - settings.dropout_ratio)


def _function(name: str, layer: Layer) -> Value:
    return apply(name, layer.x)


def _clip(layer: Layer) -> Value:
    return net.clip(layer.x, layer.message.clip_param.min, layer.message.clip_param.max)


def _threshold(layer: Layer) -> Value:
    return apply("GREATER", layer.x, layer.message.threshold_param.threshold).astype(np.float32)


IMPORTERS: dict[str, Importer] = {
    "AbsVal": partial(_function, "ABS"),
    "ArgMax": _arg_max,
    "BNLL": lambda layer: decompositions.softplus(layer.x),
    "BatchNorm": _batch_norm,
    "Bias": lambda layer: _along(layer, layer.message.bias_param, "ADD"),
    "Clip": _clip,
    "Dropout": _dropout,
    "ELU": lambda layer: decompositions.elu(layer.x, layer.message.elu_param.alpha),
    "Eltwise": _elementwise,
    "Exp": _exp,
    "InnerProduct": _inner_product,
    "Log": _log,
    "Normalize": _normalize,
    "PReLU": _prelu,
    "Power": _power,
    "ReLU": _relu,
    "ReLU6": partial(_function, "RELU6"),
    "Scale": _scale,
    "Sigmoid": partial(_function, "LOGISTIC"),
    "Softmax": lambda layer: net.softmax(layer.x, layer.message.softmax_param.axis),
    "Swish": lambda layer: layer.x * apply("LOGISTIC", layer.x * layer.message.swish_param.beta),
    "TanH": partial(_function, "TANH"),
    "Threshold": _threshold,
}
