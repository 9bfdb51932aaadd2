"""QUANTIZE and DEQUANTIZE."""

from __future__ import annotations

from itertools import product

import numpy as np

from nnkiln.formats.tflite.draft import Draft, Exporter
from nnkiln.formats.tflite.layer import Imported, Importer, Layer, quantized
from nnkiln.ir import Node, Operator
from nnkiln.ir.ops import Constant, Dequantize, Quantize, dequantize_constant
from nnkiln.ir.ops.arithmetic import conversion_requantization
from nnkiln.ir.ops.functions import SCALED, SIGNED


def read_quantize(layer: Layer) -> Imported:
    source, output = layer.input(0), quantized(layer.output)
    if source.dtype.kind == "f":
        return Quantize(None), (source,)
    return Quantize(conversion_requantization(quantized(source), output)), (source,)


def read_dequantize(layer: Layer) -> Imported:
    source = layer.tensor(layer.input_index(0))
    if source.dtype == np.float16:
        return Constant(dequantize_constant(layer.constant(0, "float16 values"))), ()
    if source.data is not None:
        return Constant(dequantize_constant(quantized(source))), ()
    return Dequantize(), (quantized(layer.input(0)),)


def write_conversion(draft: Draft, op: Quantize | Dequantize, node: Node) -> None:
    draft.add(op.name, node.inputs, node.outputs)


_QUANTIZED = (
    *product(["float32", "int8", "uint8"], SCALED),
    *product(["int16", "int32"], SIGNED),
    *product(SIGNED, ["int32"]),
)

IMPORTERS = {
    "QUANTIZE": Importer(read_quantize, _QUANTIZED),
    "DEQUANTIZE": Importer(
        read_dequantize, tuple(product((*SCALED, "int4", "float16"), ["float32"]))
    ),
}
EXPORTERS: dict[type[Operator], Exporter] = {
    Quantize: write_conversion,
    Dequantize: write_conversion,
}
