"""BATCH_MATMUL."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.draft import Draft, Exporter
from nnkiln.formats.tflite.layer import Imported, Importer, Layer, alike
from nnkiln.formats.tflite.operators.weights import read_requantization, read_weights
from nnkiln.ir import Node, Operator
from nnkiln.ir.ops import Activation, BatchMatMul
from nnkiln.ir.ops.requantization import Rounding


def read_matmul(layer: Layer) -> Imported:
    options = layer.options("BatchMatMulOptions")
    left, axis = layer.input(0), -2 if options.adjY else -1
    right = read_weights(layer, left, axis, general=True)
    if left.dtype.kind != "f" and right.quantization and len(right.quantization.scales) > 1:
        raise UnsupportedError("with per-channel scales")
    rounding = Rounding.WIDE if left.dtype.name == "int16" else Rounding.TWICE
    requantization = read_requantization(layer, left, right, Activation.NONE, rounding)
    return BatchMatMul((bool(options.adjX), bool(options.adjY)), requantization), (left, right)


def write_matmul(draft: Draft, op: BatchMatMul, node: Node) -> None:
    options = schema.BatchMatMulOptionsT(adjX=op.transposed[0], adjY=op.transposed[1])
    draft.add(op.name, node.inputs, node.outputs, options)


IMPORTERS = {"BATCH_MATMUL": Importer(read_matmul, alike("int8", "int16", "float32"))}
EXPORTERS: dict[type[Operator], Exporter] = {BatchMatMul: write_matmul}
