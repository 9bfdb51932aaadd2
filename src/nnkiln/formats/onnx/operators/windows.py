"""Convolutions and pools. ONNX has the channels second, and a network has them last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnkiln.formats.network import (
    Value,
    apply,
    arange,
    average_pool,
    broadcast_to,
    convolve,
    convolve_transposed,
    first_position,
    max_pool,
    pad,
    reduce,
)
from nnkiln.formats.network.scattering import scatter
from nnkiln.formats.network.windows import taps_inside, unfold
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.onnx.operators.indexing import gather_elements
from nnkiln.ir import Shape
from nnkiln.ir.ops import Axis
from nnkiln.ir.ops.formula import extremes
from nnkiln.ir.ops.sliding import same_padding


def _auto_pad(layer: Layer) -> str:
    modes = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    return layer.choice("auto_pad", *modes) if layer["auto_pad"] else modes[0]


def _given_axes(layer: Layer, kernel: Sequence[int]) -> list[Axis]:
    count = layer.x.rank - 2
    strides, dilations = (layer[name] or [1] * count for name in ("strides", "dilations"))
    pads = (layer["pads"] if _auto_pad(layer) == "NOTSET" else None) or [0] * 2 * count
    if not 0 < count == len(kernel) == len(strides) == len(dilations) == len(pads) / 2:
        raise ValueError(f"its kernel, strides or padding do not suit shape {layer.x.shape}")
    if min(*kernel, *strides, *dilations) < 1:
        raise ValueError("its kernel, strides and dilations must be positive")
    if list(layer["kernel_shape"] or kernel) != list(kernel):
        raise ValueError(f"its weights do not suit a {tuple(layer['kernel_shape'])} kernel")
    return list(map(Axis, kernel, strides, dilations, pads[:count], pads[count:]))


def _sliding_axes(layer: Layer, kernel: Sequence[int]) -> list[Axis]:
    axes, mode = _given_axes(layer, kernel), _auto_pad(layer)
    if mode.startswith("SAME"):
        pairs = zip(layer.x.shape[2:], axes, strict=True)
        axes = [same_padding(length, a.taps, a.stride, a.dilation) for length, a in pairs]
    return [replace(a, before=a.after, after=a.before) for a in axes] if "LOWER" in mode else axes


def _biased(image: Value, bias: Value | None) -> Value:
    if bias is not None and bias.shape != image.shape[-1:]:
        raise ValueError(f"a bias of shape {bias.shape} does not suit {image.shape[-1]} channels")
    return (image if bias is None else image + bias).moveaxis(-1, 1)


def read_conv(layer: Layer) -> Value:
    weights = layer.input(1).settled()
    axes = _sliding_axes(layer, weights.shape[2:])
    image = convolve(layer.x.moveaxis(1, -1), weights.moveaxis(1, -1), axes, layer["group"])
    return _biased(image, layer.optional(2))


def read_conv_transpose(layer: Layer) -> Value:
    x, weights, groups, mode = layer.x, layer.input(1).settled(), layer["group"], _auto_pad(layer)
    axes = _given_axes(layer, weights.shape[2:])
    extras = layer["output_padding"] or [0] * len(axes)
    sizes = (layer["output_shape"] or [None] * len(axes))[-len(axes) :]
    if not len(axes) == len(extras) == len(sizes) or weights.shape[0] != x.shape[1]:
        raise ValueError(f"its weights or its output's shape do not suit shape {x.shape}")
    for number, (axis, length, size) in enumerate(zip(axes, x.shape[2:], sizes, strict=True)):
        if size is not None or mode.startswith("SAME"):
            whole = (length - 1) * axis.stride + axis.span + extras[number]
            total = whole - (length * axis.stride if size is None else size)
            before = max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            axis = replace(axis, before=before, after=total - before)
        axes[number] = replace(axis, after=axis.after - extras[number])
    grouped = weights.reshape((groups, -1, *weights.shape[1:])).moveaxis(1, -1)
    weights = grouped.reshape((-1, *grouped.shape[2:]))
    return _biased(convolve_transposed(x.moveaxis(1, -1), weights, axes, groups), layer.optional(2))


def _pool_axes(layer: Layer) -> tuple[list[Axis], list[Axis]]:
    """As given, and with the padding that ceil_mode adds. No window starts in the last padding."""
    given = _sliding_axes(layer, layer["kernel_shape"])
    if not layer["ceil_mode"] or _auto_pad(layer).startswith("SAME"):
        return given, given
    reaching = []
    for axis, length in zip(given, layer.x.shape[2:], strict=True):
        last = -((axis.span - length - axis.before - axis.after) // axis.stride)
        last -= last * axis.stride >= length + axis.before
        after = last * axis.stride + axis.span - length - axis.before
        reaching.append(replace(axis, after=max(after, 0)))
    return given, reaching


def read_max_pool(layer: Layer) -> list[Value]:
    _, axes = _pool_axes(layer)
    pooled = max_pool(layer.x.moveaxis(1, -1), axes).moveaxis(-1, 1)
    if not layer.wants(1):
        return [pooled]
    x, numbers = layer.x, arange(layer.x.size).reshape(layer.x.shape)
    if layer["storage_order"]:
        turned = numbers.reshape(*x.shape[:2], *x.shape[:1:-1])
        numbers = turned.transpose(0, 1, *range(x.rank - 1, 1, -1))
    values = _windows(x, axes, extremes(x.dtype)[0], pooled.shape)
    positions = _windows(x.constant(numbers, np.int32), axes, -1, pooled.shape)
    found = apply("LOGICAL_AND", values.equals(pooled.reshape((-1, 1))), positions > -1)
    taps = first_position("ARG_MAX", found.astype(np.int8), 1).unsqueeze(1)
    return [pooled, gather_elements(positions, taps, 1).astype(np.int64).reshape(pooled.shape)]


def _windows(x: Value, axes: Sequence[Axis], fill: float, pooled: Shape) -> Value:
    """A row of taps for each element of the output."""
    for number, axis in enumerate(axes, start=2):
        x = unfold(x, number, axis, fill).moveaxis(number + 1, -1)
    return x.reshape((math.prod(pooled), -1))


def read_max_unpool(layer: Layer) -> Value:
    x, axes = layer.x, _given_axes(layer, layer["kernel_shape"])
    pairs = zip(axes, x.shape[2:], strict=True)
    shape = (*x.shape[:2], *((n - 1) * a.stride + a.taps - a.before - a.after for a, n in pairs))
    zeros = broadcast_to(x.constant(0), layer.integers("output shape", 2) or shape)
    if layer.shape(1) != x.shape:
        raise ValueError(f"indices of shape {layer.shape(1)} do not suit shape {x.shape}")
    return scatter(zeros, zeros.rank, layer.input(1).astype(np.int32), x, None)


def read_average_pool(layer: Layer) -> Value:
    image, (given, axes) = layer.x.moveaxis(1, -1), _pool_axes(layer)
    if layer["count_include_pad"]:
        # The definition leaves open whether what ceil_mode adds counts too. PyTorch's windows,
        # which are never dilated, leave it out. ONNX's own tests of dilated ones count it.
        given = axes if any(axis.dilation > 1 for axis in axes) else given
        pairs = list(zip(given, axes, strict=True))
        image = pad(image, [(0, 0), *((a.before, min(a.after, b.after)) for a, b in pairs), (0, 0)])
        axes = [replace(b, before=0, after=max(b.after - a.after, 0)) for a, b in pairs]
    return average_pool(image, axes).moveaxis(-1, 1)


def _powers(x: Value, exponent: float) -> Value:
    if exponent in (1, 2, 0.5):
        return x * x if exponent == 2 else apply("ABS" if exponent == 1 else "SQRT", x)
    return apply("POW", apply("ABS", x), exponent)


def read_lp_pool(layer: Layer) -> Value:
    _, axes = _pool_axes(layer)
    image = average_pool(_powers(layer.x, layer["p"]).moveaxis(1, -1), axes)
    for number, axis in enumerate(axes, start=1):
        counts = taps_inside(axis, layer.x.shape[number + 1])
        image = image * counts.reshape(-1, *[1] * (image.rank - 1 - number))
    return _powers(image, 1 / layer["p"]).moveaxis(-1, 1)


def read_global_pool(name: str, layer: Layer) -> Value:
    return reduce(name, layer.x, range(2, layer.x.rank), keep_dims=True)


def read_global_lp_pool(layer: Layer) -> Value:
    total = reduce("SUM", _powers(layer.x, layer["p"]), range(2, layer.x.rank), keep_dims=True)
    return _powers(total, 1 / layer["p"])


IMPORTERS: dict[str, Importer] = {
    "AveragePool": read_average_pool,
    "Conv": read_conv,
    "ConvTranspose": read_conv_transpose,
    "GlobalAveragePool": partial(read_global_pool, "MEAN"),
    "GlobalLpPool": read_global_lp_pool,
    "GlobalMaxPool": partial(read_global_pool, "REDUCE_MAX"),
    "LpPool": read_lp_pool,
    "MaxPool": read_max_pool,
    "MaxUnpool": read_max_unpool,
}
