"""Options that several operators share: fused activations and windows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.limits import MAX_WINDOW, check_limit, check_shape
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.container import enum_names
from nnkiln.formats.tflite.draft import Draft
from nnkiln.formats.tflite.operators.padding import write_padding
from nnkiln.ir import Tensor
from nnkiln.ir.ops import Activation, Axis, Pad, Window
from nnkiln.ir.ops.sliding import same_padding

_ACTIVATION_NAMES = enum_names(schema.ActivationFunctionType)

Pair = tuple[int, int]
"""A value for the rows and one for the columns."""


def read_activation(options: Any) -> Activation:
    name = _ACTIVATION_NAMES.get(options.fusedActivationFunction)
    if name is None:
        raise ValueError(f"its activation code {options.fusedActivationFunction} is unknown")
    if name not in Activation.__members__:
        raise UnsupportedError(f"with a fused {name}")
    return Activation[name]


def activation_code(activation: Activation) -> int:
    return int(getattr(schema.ActivationFunctionType, activation.name))


def read_window(options: Any, image: Tensor, kernel: Pair, dilation: Pair = (1, 1)) -> Window:
    if len(image.shape) != 4:
        raise ValueError(f"its input must have 4 dimensions, but has shape {image.shape}")
    stride = (options.strideH, options.strideW)
    if min(*kernel, *stride, *dilation) < 1:
        raise ValueError(
            f"kernel {kernel}, stride {stride} and dilation {dilation} must be positive"
        )
    if options.padding not in (schema.Padding.SAME, schema.Padding.VALID):
        raise ValueError(f"its padding code {options.padding} is unknown")
    window = Window(*map(Axis, kernel, stride, dilation))
    widest = max(window.rows.span, window.columns.span, *stride)
    check_limit(widest, MAX_WINDOW, "cells in a window's span or stride")
    if options.padding == schema.Padding.SAME:
        window = _same(window, image)
        check_shape(_pad(window, 0).shapes([image])[0], "a padded input")
    return window


def write_window(
    draft: Draft, window: Window, image: Tensor, fill: float | None
) -> tuple[Tensor, dict[str, int]]:
    """Give the tensor for a windowed layer to read, and its padding and stride options.

    Padding that is neither SAME nor VALID becomes a layer of its own, which pads with `fill`.
    """
    same = window.padded and window == _same(window, image)
    if window.padded and not same:
        if fill is None:
            raise ValueError("TFLite cannot express this layer's uneven padding")
        pad = _pad(window, fill)
        padded = replace(
            image, name=f"{image.name}/padded", shape=pad.shapes([image])[0], data=None
        )
        write_padding(draft, pad, image, padded)
        image = padded
    return image, {
        "padding": schema.Padding.SAME if same else schema.Padding.VALID,
        "strideH": window.rows.stride,
        "strideW": window.columns.stride,
    }


def _same(window: Window, image: Tensor) -> Window:
    axes = zip(image.shape[1:3], (window.rows, window.columns), strict=True)
    return Window(*(same_padding(length, a.taps, a.stride, a.dilation) for length, a in axes))


def _pad(window: Window, fill: float) -> Pad:
    margins = ((axis.before, axis.after) for axis in (window.rows, window.columns))
    return Pad(((0, 0), *margins, (0, 0)), fill)
