"""Convolutions, pools and local normalization."""

from __future__ import annotations

from functools import partial
from typing import Any

from nnkiln.formats import network as net
from nnkiln.formats.caffe.layer import Importer, Layer
from nnkiln.formats.caffe.schema import member
from nnkiln.formats.network import Value, planar
from nnkiln.formats.network.windows import unfold
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir.ops import Axis


def _each_axis(settings: Any, field: str, default: int, count: int) -> list[int]:
    """A setting is given once, or for each axis in turn, or as NAME_h and NAME_w."""
    sides = [f"{field.removesuffix('_size')}_{side}" for side in "hw"]
    if field != "dilation" and any(map(settings.HasField, sides)):
        numbers = [getattr(settings, s) if settings.HasField(s) else default for s in sides]
    else:
        given = getattr(settings, field)
        numbers = [given] if isinstance(given, int) else [*given] or [default]
    if len(numbers) not in (1, count) or min(numbers) < (field != "pad"):
        raise ValueError(f"its {field} cannot be {', '.join(map(str, numbers[:8]))}")
    return numbers * (count // len(numbers))


def _convolution(layer: Layer, transposed: bool = False, depthwise: bool = False) -> list[Value]:
    """Every input is convolved with the same weights."""
    settings, x = layer.message.convolution_param, layer.x
    if layer.axis(settings.axis) != 1 or x.rank < 3:
        raise UnsupportedError("whose channels are not axis 1 of an image")
    kernel, strides, dilations, pads = (
        _each_axis(settings, *field, x.rank - 2)
        for field in (("kernel_size", 0), ("stride", 1), ("dilation", 1), ("pad", 0))
    )
    axes = list(map(Axis, kernel, strides, dilations, pads, pads))
    channels, depth = settings.num_output, x.shape[1]
    groups = depth if depthwise else settings.group
    if groups < 1 or channels % groups or depth % groups:
        raise ValueError(f"{depth} inputs and {channels} outputs do not make {groups} groups")
    if transposed:
        stored = layer.blob(0, (depth, channels // groups, *kernel))
        grouped = stored.reshape(groups, depth // groups, channels // groups, *kernel)
        weights = grouped.swapaxes(1, 2).reshape(channels, depth // groups, *kernel)
    else:
        weights = layer.blob(0, (channels, depth // groups, *kernel))
    results = [planar.convolution(each, weights, axes, groups, transposed) for each in layer.inputs]
    if not settings.bias_term:
        return results
    return [each + planar.by_channel(layer.blob(1, (channels,)), each) for each in results]


def _pool(layer: Layer) -> Value:
    """Lengths round up, but the last window must start before the padding that ends the image."""
    settings, x = layer.message.pooling_param, layer.image()
    if member(settings, "pool") == "STOCHASTIC" or len(layer.message.top) > 1:
        raise UnsupportedError("that is stochastic, or gives its positions")
    averages = member(settings, "pool") == "AVE"
    if settings.global_pooling:
        return planar.global_pool(x, averages)
    kernel, strides, pads = (
        _each_axis(settings, *field, 2) for field in (("kernel_size", 0), ("stride", 1), ("pad", 0))
    )
    rounds_up = settings.ceil_mode and member(settings, "round_mode") == "CEIL"
    lengths = []
    for length, taps, stride, pad in zip(x.shape[2:], kernel, strides, pads, strict=True):
        count = (length + 2 * pad - taps + (stride - 1) * rounds_up) // stride + 1
        lengths.append(count - (any(pads) and (count - 1) * stride >= length + pad))
        if pad >= taps or lengths[-1] < 1:
            raise ValueError(f"a window of {taps}, padded by {pad}, does not suit {x.shape}")
    return planar.pool(x, list(map(Axis, kernel, strides, (1, 1), pads, pads)), lengths, averages)


def _local_response(layer: Layer) -> Value:
    settings, x = layer.message.lrn_param, layer.image()
    size, half = settings.local_size, settings.local_size // 2
    if size < 1 or not size % 2:
        raise ValueError(f"its local_size is {size}, and must be odd")
    window = Axis(size, 1, 1, half, half)
    if member(settings, "norm_region") == "WITHIN_CHANNEL":
        base = planar.pool(x * x, [window] * 2, x.shape[2:], True) * settings.alpha + 1
    else:
        base = net.reduce("MEAN", unfold(x * x, 1, window, 0), [2]) * settings.alpha + settings.k
    return x * net.apply("POW", base, -settings.beta)


IMPORTERS: dict[str, Importer] = {
    "Convolution": _convolution,
    "ConvolutionDepthwise": partial(_convolution, depthwise=True),
    "Deconvolution": partial(_convolution, transposed=True),
    "DepthwiseConvolution": _convolution,
    "LRN": _local_response,
    "Pooling": _pool,
}
