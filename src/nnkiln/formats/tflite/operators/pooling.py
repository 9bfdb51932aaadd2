"""AVERAGE_POOL_2D, L2_POOL_2D and MAX_POOL_2D."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.draft import Draft, Exporter
from nnkiln.formats.tflite.layer import Imported, Importer, Layer, alike, quantized
from nnkiln.formats.tflite.operators.options import (
    activation_code,
    read_activation,
    read_window,
    write_window,
)
from nnkiln.ir import Node, Operator
from nnkiln.ir.ops import AveragePool2D, L2Pool2D, MaxPool2D, Pool2D
from nnkiln.ir.ops.arithmetic import activation_range

_SCALE_TOLERANCE = 1e-6
"""TFLite Micro treats scales this close as equal."""


def read_pool(kind: type[AveragePool2D | L2Pool2D | MaxPool2D], layer: Layer) -> Imported:
    image, output = layer.input(0), layer.output
    if abs(image.scale - output.scale) > _SCALE_TOLERANCE or image.zero_point != output.zero_point:
        raise UnsupportedError("that changes the scale or zero point")
    options = layer.options("Pool2DOptions")
    window = read_window(options, image, (options.filterHeight, options.filterWidth))
    activation = read_activation(options)
    if image.dtype.kind == "f":
        return kind(window, activation, 0, 0), (image,)
    summed = min(window.rows.taps, image.shape[1]) * min(window.columns.taps, image.shape[2])
    if kind is AveragePool2D and summed * (np.iinfo(image.dtype).max + 2) >= 2**31:
        raise UnsupportedError("with a window whose sum can overflow 32 bits")
    bounds = activation_range(activation, quantized(output))
    return kind(window, activation, *bounds), (quantized(image),)


def write_pool(draft: Draft, op: Pool2D, node: Node) -> None:
    (image,) = node.inputs
    lowest = -math.inf if image.dtype.kind == "f" else np.iinfo(image.dtype).min
    # No padding value would leave an average unchanged.
    fill = lowest if isinstance(op, MaxPool2D) else None
    image, fields = write_window(draft, op.window, image, fill)
    options = schema.Pool2DOptionsT(
        filterHeight=op.window.rows.taps,
        filterWidth=op.window.columns.taps,
        fusedActivationFunction=activation_code(op.activation),
        **fields,
    )
    draft.add(op.name, (image,), node.outputs, options)


_TYPES = alike("int8", "uint8", "int16", "float32")

IMPORTERS = {
    "AVERAGE_POOL_2D": Importer(partial(read_pool, AveragePool2D), _TYPES),
    "L2_POOL_2D": Importer(partial(read_pool, L2Pool2D), alike("float32")),
    "MAX_POOL_2D": Importer(partial(read_pool, MaxPool2D), _TYPES),
}
EXPORTERS: dict[type[Operator], Exporter] = dict.fromkeys(
    (AveragePool2D, L2Pool2D, MaxPool2D), write_pool
)
