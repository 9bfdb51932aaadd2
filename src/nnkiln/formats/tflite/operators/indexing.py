"""GATHER and its kin, and DYNAMIC_UPDATE_SLICE."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.reading import resolve_axis
from nnkiln.formats.tflite.draft import Draft, Exporter
from nnkiln.formats.tflite.layer import MOVABLE, Imported, Importer, Layer, quantized
from nnkiln.formats.tflite.operators.elementwise import same_type
from nnkiln.ir import Node, Operator, Tensor, ops


def _indices(layer: Layer, position: int) -> Tensor:
    indices = layer.input(position)
    if indices.dtype.name not in ("int16", "int32", "int64"):
        raise ValueError(f"its indices cannot be {indices.dtype}")
    return indices


def _checked(op: ops.Gathering, source: Tensor, indices: Tensor) -> Imported:
    lengths = op.selection((source, indices)).lengths
    if indices.data is not None:
        coordinates = indices.data.reshape(-1, len(lengths))
        if ((coordinates < 0) | (coordinates >= lengths)).any():
            raise ValueError(f"one of its indices lies outside shape {source.shape}")
    return op, (source, indices)


def read_gather(layer: Layer) -> Imported:
    source, indices, options = layer.input(0), _indices(layer, 1), layer.options("GatherOptions")
    batch_axes = options.batchDims + len(indices.shape) * (options.batchDims < 0)
    op = ops.Gather(resolve_axis(options.axis, len(source.shape)), batch_axes)
    return _checked(op, source, indices)


def write_gather(draft: Draft, op: ops.Gather, node: Node) -> None:
    draft.add(op.name, node.inputs, node.outputs, schema.GatherOptionsT(op.axis, op.batch_axes))


def read_gather_nd(layer: Layer) -> Imported:
    return _checked(ops.GatherNd(), layer.input(0), _indices(layer, 1))


def read_embedding_lookup(layer: Layer) -> Imported:
    indices = _indices(layer, 0)
    if layer.tensor(layer.input_index(1)).dtype == layer.output.dtype:
        return _checked(ops.Gather(0), layer.input(1), indices)
    table = quantized(layer.constant(1, "quantized embeddings"))
    assert table.quantization is not None
    if table.quantization.axis or not table.size:
        raise ValueError("its table must have one scale, or one for each row")
    # The reference takes the zero point of a hybrid table to be 0, and uint8 to be int8.
    signed = np.asarray(table.data).view(np.int8)
    symmetric = replace(table.quantization, zero_points=(0,) * len(table.quantization.scales))
    table = replace(table, dtype=signed.dtype, quantization=symmetric, data=signed)
    return _checked(ops.Embedding(0), table, indices)


def read_update_slice(layer: Layer) -> Imported:
    same_type(layer.input(0), layer.input(1))
    return ops.UpdateSlice(), (layer.input(0), layer.input(1), _indices(layer, 2))


def write_plain(draft: Draft, op: Operator, node: Node) -> None:
    draft.add(op.name, node.inputs, node.outputs)


def write_embedding(draft: Draft, op: ops.Embedding, node: Node) -> None:
    draft.add(op.name, node.inputs[::-1], node.outputs)


_HYBRID = (("int8", "float32"), ("uint8", "float32"))

IMPORTERS = {
    "DYNAMIC_UPDATE_SLICE": Importer(read_update_slice, MOVABLE),
    "EMBEDDING_LOOKUP": Importer(read_embedding_lookup, MOVABLE + _HYBRID, source=1),
    "GATHER": Importer(read_gather, MOVABLE),
    "GATHER_ND": Importer(read_gather_nd, MOVABLE),
}
EXPORTERS: dict[type[Operator], Exporter] = {
    ops.Embedding: write_embedding,
    ops.Gather: write_gather,
    ops.GatherNd: write_plain,
    ops.UpdateSlice: write_plain,
}
