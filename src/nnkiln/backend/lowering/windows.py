"""Lower convolutions and pools."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.filters import Filter
from nnkiln.backend.lowering.reductions import lower_global_pool
from nnkiln.backend.lowering.views import View
from nnkiln.ir import Array, Node, ops
from nnkiln.ir.ops import Axis, Window

MOST_EDGE_COLUMNS = 8
"""Kernels have code for each column that meets padding; past this many the input is padded."""

_SWAP = (0, 2, 1, 3)

_POOLS: dict[type[ops.Pool2D], type[core.Pool]] = {
    ops.AveragePool2D: core.AveragePool,
    ops.L2Pool2D: core.L2Pool,
    ops.MaxPool2D: core.MaxPool,
}


def filter_of(node: Node, op: ops.WeightedSum) -> Filter:
    source, weights, bias = node.inputs
    arithmetic = (op.activation, op.requantization, op.weight_bits)
    return Filter(source, weights, np.asarray(bias.data), *arithmetic)


@lowers(ops.Conv2D, ops.DepthwiseConv2D)
def lower_convolution(builder: Builder, node: Node, op: ops.Conv2D | ops.DepthwiseConv2D) -> None:
    image, output = builder.view(node.inputs[0]), builder.view(node.output)
    taps = np.asarray(node.inputs[1].data).swapaxes(0, op.channel_axis)
    groups = image.shape[3] // taps.shape[3]
    convolve(builder, node, image, output, op.window, filter_of(node, op), taps, groups)


@lowers(*_POOLS)
def lower_pool(builder: Builder, node: Node, op: ops.Pool2D) -> None:
    image, output = builder.view(node.inputs[0]), builder.view(node.output)
    axes = zip((op.window.rows, op.window.columns), image.shape[1:3], strict=True)
    whole = output.shape[1:3] == (1, 1) and all(a.span - a.before >= length for a, length in axes)
    if whole and image.dtype.kind != "f":
        lower_global_pool(builder, node, op)
        return
    window = op.window
    if _transposes(window, image, output):
        window, image, output = _transposed(window), image.transpose(_SWAP), output.transpose(_SWAP)
    minimum, maximum = op.minimum, op.maximum
    if image.dtype.kind == "f":
        limits = np.finfo(image.dtype)
        minimum, maximum = np.clip(op.activation.bounds, limits.min, limits.max).tolist()
    builder.step(node, _POOLS[type(op)](window, minimum, maximum), [image], output)


def convolve(
    builder: Builder,
    node: Node,
    image: View,
    output: View,
    window: Window,
    weights: Filter,
    taps: Array,
    groups: int,
) -> None:
    """`taps` is the filter's stored weights, or some of them, arranged as the core has them."""
    rows, live_rows = _trimmed(window.rows, image.shape[1], output.shape[1])
    columns, live_columns = _trimmed(window.columns, image.shape[2], output.shape[2])
    window, taps = Window(rows, columns), taps[:, live_rows, live_columns]
    if _transposes(window, image, output):
        window, image, output = _transposed(window), image.transpose(_SWAP), output.transpose(_SWAP)
        taps = taps.transpose(_SWAP)
    columns = window.columns
    if (columns.before + columns.after) // columns.stride > MOST_EDGE_COLUMNS:
        batches, height, width, depth = image.shape
        shape = (batches, height, columns.before + width + columns.after, depth)
        padded = builder.temporary(node, shape, image.dtype)
        builder.pad(node, image, padded, (0, 0, columns.before, 0), weights.source.zero_point)
        image, window = padded, replace(window, columns=replace(columns, before=0, after=0))
    if taps.shape[1:3] == (1, 1) and not window.padded:
        image = image.slice(1, 0, output.shape[1], window.rows.stride)
        image = image.slice(2, 0, output.shape[2], window.columns.stride)
        window = Window()
    builder.step(node, weights.operator(window, taps, groups), [image], output)


def _trimmed(axis: Axis, length: int, outputs: int) -> tuple[Axis, slice]:
    """Drop the taps at either end that only ever read padding, as on an image smaller than them."""
    leading = sum(position < 0 for position in axis.positions(outputs - 1))
    trailing = sum(position >= length for position in axis.positions(0))
    first = min(leading, axis.before // axis.dilation, axis.taps - 1)
    dropped = min(trailing, axis.after // axis.dilation, axis.taps - first - 1)
    trimmed = replace(
        axis,
        taps=axis.taps - first - dropped,
        before=axis.before - first * axis.dilation,
        after=axis.after - dropped * axis.dilation,
    )
    return trimmed, slice(first, axis.taps - dropped)


def _transposes(window: Window, image: View, output: View) -> bool:
    """Whether to exchange rows and columns, which moves nothing in a 1-D signal.

    Time steps are best as rows, since rows can overlap and fuse. But each row of a window costs a
    pointer, so a long window over few channels is better read as one run along a row.
    """
    _, rows, width, depth = image.shape
    long_and_thin = max(window.rows.taps, window.columns.taps) > 16 and depth < 8
    if rows == output.shape[1] == 1 and width > 1:
        return not long_and_thin
    return width == output.shape[2] == 1 and long_and_thin


def _transposed(window: Window) -> Window:
    return Window(rows=window.columns, columns=window.rows)
