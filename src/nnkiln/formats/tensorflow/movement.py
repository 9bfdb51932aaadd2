"""Operators that move values, or only tell of their shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nnkiln.formats import network as net
from nnkiln.formats.network import Value
from nnkiln.formats.reading import UnsupportedError, resolve_axis
from nnkiln.formats.tensorflow.layer import Importer, Layer
from nnkiln.ir import Operator, ops
from nnkiln.ir.ops.movement import Subscript

_MOST_PARTS = 4096
_PASSING = (
    *("CheckNumerics", "CheckNumericsV2", "EnsureShape", "Identity", "PlaceholderWithDefault"),
    *("PreventGradient", "Snapshot", "StopGradient"),
)


def _in_order(value: Value, op: Operator) -> Value:
    """Apply an operator to the value with its axes in their own order."""
    return Value.of(value.network, value.network.add(op, [value.laid()])[0])


def _squeeze(layer: Layer) -> Value:
    shape = layer[0].shape
    named = {resolve_axis(axis, len(shape)) for axis in layer.node.integers("squeeze_dims")}
    axes = named or {axis for axis, length in enumerate(shape) if length == 1}
    return layer[0].reshape([length for axis, length in enumerate(shape) if axis not in axes])


def _split(layer: Layer) -> Sequence[Value]:
    value, count = layer[1], layer.node.integer("num_split")
    axis = resolve_axis(layer.integer(0, "axis"), value.rank)
    if not 0 < count <= _MOST_PARTS:
        raise ValueError(f"it has {count} outputs")
    return net.split(value, axis, [value.shape[axis] // count] * count)


def _split_unevenly(layer: Layer) -> Sequence[Value]:
    value, sizes = layer[0], layer.integers(1, "sizes")
    axis = resolve_axis(layer.integer(2, "axis"), value.rank)
    rest = value.shape[axis] - sum(sizes) - 1
    return net.split(value, axis, [rest if size == -1 else size for size in sizes])


def _unpack(layer: Layer) -> Sequence[Value]:
    axis = resolve_axis(layer.node.integer("axis", 0), layer[0].rank)
    if layer[0].shape[axis] > _MOST_PARTS:
        raise UnsupportedError(f"into more than {_MOST_PARTS:,} parts")
    return [layer[0].along(axis, index) for index in range(layer[0].shape[axis])]


def _slice(layer: Layer) -> Value:
    value = layer[0]
    bounds = (layer.integers(position, "bounds", value.rank) for position in (1, 2))
    keys = []
    for length, begin, size in zip(value.shape, *bounds, strict=True):
        end = length if size == -1 else begin + size
        if not 0 <= begin <= end <= length:
            raise ValueError(f"it takes {size} from {begin} along an axis of {length}")
        keys.append(slice(begin, end))
    return value[tuple(keys)]


def _strided_slice(layer: Layer) -> Value:
    count, subscripts = layer[1].size, list[Subscript]()
    bounds = (layer.integers(position, "bounds", count) for position in (1, 2, 3))
    for position, (begin, end, step) in enumerate(zip(*bounds, strict=True)):
        ellipsis, new, shrinks, from_start, to_end = (
            layer.node.integer(f"{mask}_mask", 0) >> position & 1
            for mask in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        )
        span = slice(None if from_start else begin, None if to_end else end, step)
        subscripts.append(... if ellipsis else None if new else begin if shrinks else span)
    shape = ops.Slice.from_subscripts(layer[0].shape, subscripts).shape
    return layer[0][tuple(each for each in subscripts if each is not None)].reshape(shape)


def _pad(layer: Layer) -> Value:
    fill = layer.constant(2, "padding value").item() if len(layer.values) > 2 else 0
    return net.pad(layer[0], layer.pairs(1, "paddings", layer[0].rank), fill)


def _mirror_pad(layer: Layer) -> Value:
    margins = layer.pairs(1, "paddings", layer[0].rank)
    return _in_order(layer[0], ops.MirrorPad(margins, layer.node.text("mode") == "SYMMETRIC"))


def _gather(layer: Layer) -> Value:
    if layer.node.integer("batch_dims", 0):
        raise UnsupportedError("with batch axes")
    if layer[1].dtype.kind != "i":
        raise ValueError(f"its indices cannot be {layer[1].dtype}")
    return net.take(layer[0], layer[1], layer.integer(2, "axis") if len(layer.values) > 2 else 0)


def _range(layer: Layer) -> Value:
    start, limit, delta = (layer.constant(position, "bounds").item() for position in range(3))
    if not delta or not math.isfinite(count := (limit - start) / delta):
        raise ValueError(f"it counts from {start} to {limit} by {delta}")
    return layer[0].constant(start + delta * net.arange(max(math.ceil(count), 0)))


def _measure(layer: Layer) -> Value:
    value = layer[0]
    measures = {"Shape": value.shape, "Size": value.size, "Rank": value.rank}
    return value.constant(np.array(measures[layer.node.op]), layer.node.dtype("out_type", 3))


def _depth(kind: type[ops.DepthToSpace | ops.SpaceToDepth], layer: Layer) -> Value:
    return layer.restored(_in_order(layer.image(), kind(layer.node.integer("block_size"))))


def _batch(kind: type[ops.SpaceToBatch | ops.BatchToSpace], layer: Layer) -> Value:
    block = tuple(layer.integers(1, "block shape"))
    return _in_order(layer[0], kind(block, layer.pairs(2, "margins", len(block))))


IMPORTERS: dict[str, Importer] = {
    **dict.fromkeys(_PASSING, lambda layer: layer[0]),
    **dict.fromkeys(("Rank", "Shape", "Size"), _measure),
    "BatchToSpaceND": partial(_batch, ops.BatchToSpace),
    "BroadcastTo": lambda layer: net.broadcast_to(layer[0], layer.integers(1, "shape")),
    "Concat": lambda layer: net.concatenate(layer.values[1:], layer.integer(0, "axis")),
    "ConcatV2": lambda layer: net.concatenate(layer.values[:-1], layer.integer(-1, "axis")),
    "DepthToSpace": partial(_depth, ops.DepthToSpace),
    "ExpandDims": lambda layer: layer[0].unsqueeze(layer.integer(1, "axis")),
    "Fill": lambda layer: net.broadcast_to(layer[1], layer.integers(0, "shape")),
    "Gather": _gather,
    "GatherV2": _gather,
    "IdentityN": lambda layer: layer.values,
    "MirrorPad": _mirror_pad,
    "Pack": lambda layer: net.stack(layer.values, layer.node.integer("axis", 0)),
    "Pad": _pad,
    "PadV2": _pad,
    "Range": _range,
    "Reshape": lambda layer: layer[0].reshape(layer.integers(1, "shape")),
    "Slice": _slice,
    "SpaceToBatchND": partial(_batch, ops.SpaceToBatch),
    "SpaceToDepth": partial(_depth, ops.SpaceToDepth),
    "Split": _split,
    "SplitV": _split_unevenly,
    "Squeeze": _squeeze,
    "StridedSlice": _strided_slice,
    "Tile": lambda layer: net.tile(layer[0], layer.integers(1, "multiples")),
    "Transpose": lambda layer: layer[0].transpose(layer.integers(1, "permutation")),
    "Unpack": _unpack,
    "ZerosLike": lambda layer: net.broadcast_to(layer[0].constant(0), layer[0].shape),
}
