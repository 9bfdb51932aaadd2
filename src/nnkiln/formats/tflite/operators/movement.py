"""RESHAPE and its kin, TRANSPOSE, CONCATENATION and the splits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.limits import MAX_RANK
from nnkiln.formats.reading import UnsupportedError, resolve_axis
from nnkiln.formats.tflite.draft import Draft, Exporter, integers
from nnkiln.formats.tflite.layer import MOVABLE, Imported, Importer, Layer, alike, quantized
from nnkiln.formats.tflite.operators.options import read_activation
from nnkiln.ir import Node, Operator, Tensor
from nnkiln.ir.ops import Activation, Concatenation, Reshape, Split, Transpose

_RESHAPED = (*MOVABLE, ("complex64", "complex64"))
_OPEN = -1
"""The one length in a list that is left to be worked out from the others."""


def read_reshape(layer: Layer) -> Imported:
    source = layer.input(0)
    lengths = layer.tensor(layer.input_index(1)) if layer.has_input(1) else None
    if lengths and lengths.data is None:
        shape = layer.output.shape
    elif lengths and len(lengths.shape) == 1:
        shape = layer.integers(1, "shape")
    else:
        shape = _listed(layer.options("ReshapeOptions").newShape) or layer.output.shape
    # Older converters wrote a scalar's shape as [0].
    shape = () if shape == (0,) else shape
    known = math.prod(length for length in shape if length != _OPEN)
    return Reshape(_closed(shape, source.size // max(known, 1))), (source,)


def read_squeeze(layer: Layer) -> Imported:
    source = layer.input(0)
    named = _listed(layer.options("SqueezeOptions").squeezeDims)
    ones = {axis for axis, length in enumerate(source.shape) if length == 1}
    axes = {resolve_axis(axis, len(source.shape)) for axis in named} or ones
    shape = tuple(length for axis, length in enumerate(source.shape) if axis not in axes)
    return Reshape(shape), (source,)


def read_expand_dims(layer: Layer) -> Imported:
    source = layer.input(0)
    axis = resolve_axis(layer.integer(1, "axis"), len(source.shape) + 1)
    return Reshape((*source.shape[:axis], 1, *source.shape[axis:])), (source,)


def write_reshape(draft: Draft, op: Reshape, node: Node) -> None:
    write_reshaping(draft, node.inputs[0], node.output)


def write_reshaping(draft: Draft, source: Tensor, output: Tensor) -> None:
    inputs = (source, integers(f"{output.name}/shape", output.shape))
    draft.add("RESHAPE", inputs, (output,), schema.ReshapeOptionsT(newShape=list(output.shape)))


def read_transpose(layer: Layer) -> Imported:
    source = layer.input(0)
    axes = layer.integers(1, "permutation")
    return Transpose(tuple(resolve_axis(axis, len(source.shape)) for axis in axes)), (source,)


def write_transpose(draft: Draft, op: Transpose, node: Node) -> None:
    inputs = (*node.inputs, integers(f"{node.name}/permutation", op.permutation))
    draft.add(op.name, inputs, node.outputs, schema.TransposeOptionsT())


def read_concatenation(layer: Layer) -> Imported:
    parts = tuple(map(layer.input, range(len(layer.stored.inputs))))
    output = layer.output
    options = layer.options("ConcatenationOptions")
    if read_activation(options) is not Activation.NONE:
        raise UnsupportedError("with a fused activation")
    for part in parts:
        if part.dtype != output.dtype:
            raise ValueError(f"it joins {part.dtype} to {output.dtype}")
        if part.dtype.itemsize == 1 and part.quantization:
            quantized(output)
        elif part.dtype.itemsize == 2 and part.quantization != output.quantization:
            raise UnsupportedError("that changes the scale or zero point of 16-bit values")
    return Concatenation(resolve_axis(options.axis, len(parts[0].shape))), parts


def write_concatenation(draft: Draft, op: Concatenation, node: Node) -> None:
    draft.add(op.name, node.inputs, node.outputs, schema.ConcatenationOptionsT(axis=op.axis))


def read_split(layer: Layer) -> Imported:
    source, count = layer.input(1), len(layer.stored.outputs)
    axis = resolve_axis(layer.integer(0, "axis"), len(source.shape))
    return Split(axis, (source.shape[axis] // count,) * count), (source,)


def read_split_v(layer: Layer) -> Imported:
    source = layer.input(0)
    sizes = layer.integers(1, "sizes", len(layer.stored.outputs))
    axis = resolve_axis(layer.integer(2, "axis"), len(source.shape))
    known = sum(size for size in sizes if size != _OPEN)
    return Split(axis, _closed(sizes, source.shape[axis] - known)), (source,)


def write_split(draft: Draft, op: Split, node: Node) -> None:
    (source,) = node.inputs
    axis, count = integers(f"{node.name}/axis", op.axis), len(op.sizes)
    if len(set(op.sizes)) == 1:
        draft.add("SPLIT", (axis, source), node.outputs, schema.SplitOptionsT(numSplits=count))
    else:
        inputs = (source, integers(f"{node.name}/sizes", op.sizes), axis)
        draft.add("SPLIT_V", inputs, node.outputs, schema.SplitVOptionsT(numSplits=count))


def _listed(vector: Any) -> tuple[int, ...]:
    """Give an options table's list of axes or lengths."""
    if vector is not None and len(vector) > MAX_RANK:
        raise ValueError(f"its options list {len(vector):,} dimensions")
    return () if vector is None else tuple(map(int, vector))


def _closed(lengths: Sequence[int], rest: int) -> tuple[int, ...]:
    if lengths.count(_OPEN) > 1:
        raise ValueError("it leaves more than one length open")
    return tuple(rest if length == _OPEN else length for length in lengths)


def read_densify(layer: Layer) -> Imported:
    """A sparse constant is expanded when it is first read."""
    source = layer.constant(0, "values")
    return Reshape(source.shape), (source,)


IMPORTERS = {
    "DENSIFY": Importer(read_densify, alike("float32", "float16", "int8")),
    "RESHAPE": Importer(read_reshape, _RESHAPED),
    "SQUEEZE": Importer(read_squeeze, _RESHAPED),
    "EXPAND_DIMS": Importer(read_expand_dims, _RESHAPED),
    "TRANSPOSE": Importer(read_transpose, MOVABLE),
    "CONCATENATION": Importer(read_concatenation, MOVABLE),
    "SPLIT": Importer(read_split, MOVABLE, source=1),
    "SPLIT_V": Importer(read_split_v, MOVABLE),
}
EXPORTERS: dict[type[Operator], Exporter] = {
    Reshape: write_reshape,
    Transpose: write_transpose,
    Concatenation: write_concatenation,
    Split: write_split,
}
