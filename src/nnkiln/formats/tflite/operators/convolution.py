"""CONV_2D, DEPTHWISE_CONV_2D, FULLY_CONNECTED and TRANSPOSE_CONV."""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.limits import check_limit, check_shape
from nnkiln.formats.reading import FourBitTensor, UnsupportedError
from nnkiln.formats.tflite.container import custom
from nnkiln.formats.tflite.draft import Draft, Exporter, integers
from nnkiln.formats.tflite.layer import Imported, Importer, Layer, alike
from nnkiln.formats.tflite.operators.custom import option_bytes
from nnkiln.formats.tflite.operators.options import (
    activation_code,
    read_activation,
    read_window,
    write_window,
)
from nnkiln.formats.tflite.operators.weights import (
    read_bias,
    read_requantization,
    read_weights,
    scaled_bias,
)
from nnkiln.ir import Node, Operator, Tensor
from nnkiln.ir.ops import (
    Axis,
    Conv2D,
    DepthwiseConv2D,
    FullyConnected,
    TransposeConv2D,
    WeightedSum,
    Window,
)
from nnkiln.ir.ops.arithmetic import weighted_rounding
from nnkiln.ir.ops.sliding import same_padding

Operands = tuple[Tensor, Tensor, Tensor]

_INT32 = schema.TensorType.INT32
_C_SAME, _C_VALID = 1, 2
"""As TFLite's C interface numbers them, which is not as its schema does."""
_MOST_PHASES = 1024
"""Each phase of a transposed convolution becomes a convolution of its own."""


def read_conv(layer: Layer) -> Imported:
    options = layer.options("Conv2DOptions")
    operands, arithmetic = _read_weighted(layer, Conv2D, options)
    window = _read_dilated(options, operands)
    groups = max(operands[0].shape[3] // operands[1].shape[3], 1)
    return Conv2D(window, groups, **arithmetic), operands


def read_depthwise(layer: Layer) -> Imported:
    # The shapes decide the depth multiplier: converters have written the option wrongly.
    options = layer.options("DepthwiseConv2DOptions")
    operands, arithmetic = _read_weighted(layer, DepthwiseConv2D, options)
    return DepthwiseConv2D(_read_dilated(options, operands), **arithmetic), operands


def read_dense(layer: Layer) -> Imported:
    options = layer.options("FullyConnectedOptions")
    if options.weightsFormat != schema.FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise UnsupportedError("with shuffled weights")
    operands, arithmetic = _read_weighted(layer, FullyConnected, options)
    return FullyConnected(bool(options.keepNumDims), **arithmetic), operands


def read_transposed(layer: Layer) -> Imported:
    options = layer.options("TransposeConvOptions")
    operands, arithmetic = _read_weighted(layer, TransposeConv2D, options, positions=(2, 3))
    computed = layer.tensor(layer.input_index(0)).data is None
    shape = layer.output.shape if computed else layer.integers(0, "output shape")
    if len(shape) != 4 or min(shape) < 1:
        raise ValueError(f"its output cannot have shape {shape}")
    check_shape(shape, "a transposed convolution's output")
    _, height, width, _ = operands[1].shape
    window = read_window(options, replace(layer.output, shape=shape), (height, width))
    phases = window.rows.stride * window.columns.stride
    check_limit(phases, _MOST_PHASES, "cells in a transposed convolution's stride")
    return TransposeConv2D(window, (shape[1], shape[2]), **arithmetic), operands


def read_mediapipe_transposed(layer: Layer) -> Imported:
    """Its options are a C structure: the padding, and the strides across and down."""
    if len(words := option_bytes(layer)) < 12:
        raise ValueError("its options are damaged")
    padding, *strides = struct.unpack_from("<3i", words)
    if padding not in (_C_SAME, _C_VALID) or min(strides) < 1:
        raise ValueError("its options are damaged")
    check_limit(strides[0] * strides[1], _MOST_PHASES, "cells in a transposed convolution's stride")
    operands, arithmetic = _read_weighted(layer, TransposeConv2D, schema.TransposeConvOptionsT())
    image, weights, _ = (tensor.shape for tensor in operands)
    if len(image) != 4:
        raise ValueError(f"its input must have 4 dimensions, but has shape {image}")
    axes, size = [], []
    for length, taps, stride in zip(image[1:3], weights[1:3], strides[::-1], strict=True):
        cropped = max(taps - (length - 1) % stride - 1, 0) if padding == _C_SAME else 0
        axes.append(Axis(taps, stride, 1, cropped // 2, cropped - cropped // 2))
        size.append((length - 1) * stride + taps - cropped)
    return TransposeConv2D(Window(*axes), (size[0], size[1]), **arithmetic), operands


def _read_weighted(
    layer: Layer, kind: type[WeightedSum], options: Any, positions: tuple[int, int] = (0, 2)
) -> tuple[Operands, dict[str, Any]]:
    """Give the operands, and the fields that all these operators have.

    `positions` are those of the input and the bias.
    """
    dense, source = kind is FullyConnected, layer.input(positions[0])
    weights = read_weights(layer, source, kind.channel_axis, general=dense)
    if len(weights.shape) != (2 if dense else 4):
        raise ValueError(f"its weights cannot have shape {weights.shape}")
    # Without a bias, this option says how wide the sums are. The other two kinds ignore it.
    narrow = kind in (Conv2D, FullyConnected) and options.quantizedBiasType == _INT32
    channels = weights.shape[kind.channel_axis]
    bias = read_bias(layer, positions[1], source, weights, channels, narrow)
    activation, rounding = read_activation(options), weighted_rounding(source, bias, dense)
    return (source, weights, bias), {
        "activation": activation,
        "requantization": read_requantization(layer, source, weights, activation, rounding),
        "weight_bits": 4 if isinstance(weights, FourBitTensor) else 8,
    }


def _read_dilated(options: Any, operands: Operands) -> Window:
    image, weights, _ = operands
    dilation = (options.dilationHFactor, options.dilationWFactor)
    return read_window(options, image, (weights.shape[1], weights.shape[2]), dilation)


def write_conv(draft: Draft, op: Conv2D, node: Node) -> None:
    operands, fields = _write_convolution(draft, op, node)
    draft.add(op.name, operands, node.outputs, schema.Conv2DOptionsT(**fields))


def write_depthwise(draft: Draft, op: DepthwiseConv2D, node: Node) -> None:
    operands, fields = _write_convolution(draft, op, node)
    multiplier = node.output.shape[3] // node.inputs[0].shape[3]
    options = schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier, **fields)
    draft.add(op.name, operands, node.outputs, options)


def write_dense(draft: Draft, op: FullyConnected, node: Node) -> None:
    options = schema.FullyConnectedOptionsT(
        fusedActivationFunction=activation_code(op.activation), keepNumDims=op.keep_dims
    )
    draft.add(op.name, (*node.inputs[:2], scaled_bias(*node.inputs)), node.outputs, options)


def write_transposed(draft: Draft, op: TransposeConv2D, node: Node) -> None:
    """Padding that is neither SAME nor VALID is cropped from the whole result afterwards."""
    image, weights, _ = node.inputs
    axes = (op.window.rows, op.window.columns)
    same = [same_padding(n, a.taps, a.stride) for n, a in zip(op.size, axes, strict=True)]
    if op.window.padded and list(axes) != same:
        rows, columns = (
            max(axis.before + size, (length - 1) * axis.stride + axis.taps)
            for axis, size, length in zip(axes, op.size, image.shape[1:3], strict=True)
        )
        shape, window = node.output.shape, Window(*(Axis(a.taps, a.stride) for a in axes))
        whole = replace(
            node.output, name=f"{node.name}/whole", shape=(shape[0], rows, columns, shape[3])
        )
        uncropped = replace(op, window=window, size=(rows, columns))
        write_transposed(draft, uncropped, replace(node, outputs=(whole,)))
        begin = integers(f"{node.name}/begin", (0, axes[0].before, axes[1].before, 0))
        draft.add("SLICE", (whole, begin, integers(f"{node.name}/size", shape)), node.outputs)
        return
    _, fields = write_window(draft, op.window, node.output, None)
    options = schema.TransposeConvOptionsT(
        fusedActivationFunction=activation_code(op.activation), **fields
    )
    lengths = integers(f"{node.name}/shape", node.output.shape)
    draft.add(op.name, (lengths, weights, image, scaled_bias(*node.inputs)), node.outputs, options)


def _write_convolution(
    draft: Draft, op: Conv2D | DepthwiseConv2D, node: Node
) -> tuple[Operands, dict[str, Any]]:
    image, weights, _ = node.inputs
    image, fields = write_window(draft, op.window, image, image.zero_point)
    return (image, weights, scaled_bias(*node.inputs)), fields | {
        "dilationHFactor": op.window.rows.dilation,
        "dilationWFactor": op.window.columns.dilation,
        "fusedActivationFunction": activation_code(op.activation),
    }


_TYPES = alike("int8", "uint8", "int16", "float32")

IMPORTERS = {
    "CONV_2D": Importer(read_conv, _TYPES),
    "DEPTHWISE_CONV_2D": Importer(read_depthwise, _TYPES),
    "FULLY_CONNECTED": Importer(read_dense, _TYPES),
    "TRANSPOSE_CONV": Importer(read_transposed, _TYPES, source=2),
    custom("Convolution2DTransposeBias"): Importer(read_mediapipe_transposed, alike("float32")),
}
EXPORTERS: dict[type[Operator], Exporter] = {
    Conv2D: write_conv,
    DepthwiseConv2D: write_depthwise,
    FullyConnected: write_dense,
    TransposeConv2D: write_transposed,
}
