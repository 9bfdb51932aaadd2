"""Operators that reshape, cut, join, pad or repeat tensors."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.formats.network import (
    Value,
    apply,
    arange,
    broadcast_to,
    concatenate,
    pad,
    split,
    take,
    tile,
    where,
)
from nnkiln.formats.onnx.layer import Importer, Item, Layer
from nnkiln.formats.reading import resolve_axis
from nnkiln.ir import Array, ops


def distinct_axes(axes: list[int] | None, rank: int) -> list[int]:
    """None stands for all."""
    found = [resolve_axis(axis, rank) for axis in (range(rank) if axes is None else axes)]
    if len(set(found)) < len(found):
        raise ValueError(f"its axes {tuple(found)} repeat")
    return found


def read_identity(layer: Layer) -> Item:
    return layer.item(0) or layer.x


def read_reshape(layer: Layer) -> Value:
    lengths, keeps = layer.integers("shape", 1) or [], not layer["allowzero"]
    if keeps and 0 in lengths[layer.x.rank :]:
        raise ValueError(f"shape {layer.x.shape} cannot be reshaped to {tuple(lengths)}")
    return layer.x.reshape(
        [layer.x.shape[i] if keeps and not n else n for i, n in enumerate(lengths)]
    )


def read_flatten(layer: Layer) -> Value:
    shape = layer.x.shape
    axis = layer["axis"] if layer["axis"] == len(shape) else layer.axis()
    return layer.x.reshape((math.prod(shape[:axis]), math.prod(shape[axis:])))


def read_squeeze(layer: Layer) -> Value:
    shape, named = layer.x.shape, layer.integers("axes", 1)
    axes = [axis for axis, length in enumerate(shape) if length == 1]
    if named:
        axes = [resolve_axis(axis, len(shape)) for axis in named]
    if any(shape[axis] != 1 for axis in axes):
        raise ValueError(f"shape {shape} cannot lose the axes {tuple(axes)}")
    return layer.x.reshape([length for axis, length in enumerate(shape) if axis not in axes])


def read_unsqueeze(layer: Layer) -> Value:
    named = layer.integers("axes", 1) or []
    rank, lengths = layer.x.rank + len(named), iter(layer.x.shape)
    axes = set(distinct_axes(named, rank))
    return layer.x.reshape([1 if axis in axes else next(lengths) for axis in range(rank)])


def read_transpose(layer: Layer) -> Value:
    return layer.x.transpose(layer["perm"] or range(layer.x.rank)[::-1])


def read_slice(layer: Layer) -> Value:
    x, starts, ends = layer.x, layer.integers("starts", 1) or [], layer.integers("ends", 2) or []
    axes = distinct_axes(layer.integers("axes", 3) or list(range(len(starts))), x.rank)
    steps = layer.integers("steps", 4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise ValueError("its starts, ends, axes and steps differ in number, or a step is 0")
    key = [slice(None)] * x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX moves a start that lies before the axis onto its first element.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


def read_split(layer: Layer) -> list[Value]:
    length, count = layer.x.shape[layer.axis()], len(layer.wanted)
    size = -(-length // count)
    even = [max(min(size, length - part * size), 0) for part in range(count)]
    return split(layer.x, layer.axis(), layer.integers("split", 1) or even)


def read_expand(layer: Layer) -> Value:
    lengths = layer.integers("shape", 1) or []
    x = layer.x.ranked(len(lengths))
    pairs = zip(x.shape, [1] * (x.rank - len(lengths)) + lengths, strict=True)
    return broadcast_to(x, [own if length == 1 else length for own, length in pairs])


def read_pad(layer: Layer) -> Value:
    x, amounts = layer.x, layer.integers("pads", 1) or []
    axes = distinct_axes(layer.integers("axes", 3), x.rank)
    if len(amounts) != 2 * len(axes):
        raise ValueError(f"paddings {tuple(amounts)} do not suit shape {x.shape}")
    named = {axis: (amounts[n], amounts[n + len(axes)]) for n, axis in enumerate(axes)}
    margins = [named.get(axis, (0, 0)) for axis in range(x.rank)]
    mode = layer.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode == "constant":
        fill = layer.input(2, layer.get("value", 0))
        if fill.data is not None:
            return pad(x, margins, fill.data.item() if fill.size else 0)
        inside = pad(broadcast_to(x.constant(True, bool), x.shape), margins, False)
        return where(inside, pad(x, margins), fill.reshape(()))
    x = pad(x, [(min(before, 0), min(after, 0)) for before, after in margins])
    added = [(max(before, 0), max(after, 0)) for before, after in margins]
    mirrors = all(max(pair) < length for pair, length in zip(added, x.shape, strict=True))
    if mode == "reflect" and mirrors and any(map(any, added)):
        return x.moved(ops.MirrorPad(tuple(added[axis] for axis in x.layout), False))
    for axis, (before, after) in enumerate(added):
        if before or after:
            length = x.shape[axis]
            positions = arange(before + length + after) - before
            x = take(x, _folded_back(positions, length, mode), axis)
    return x


def _folded_back(positions: Array, length: int, mode: str) -> Array:
    if mode == "reflect" and length > 1:
        return np.asarray(length - 1 - np.abs(positions % (2 * length - 2) - (length - 1)))
    return np.asarray(positions % length if mode == "wrap" else positions.clip(0, length - 1))


def _blocks(layer: Layer) -> tuple[Value, int, bool]:
    """The image with channels last, the block's side, and whether a block's cells vary fastest."""
    if layer.x.rank != 4 or layer["blocksize"] < 1:
        raise ValueError(f"blocks of {layer['blocksize']} do not suit shape {layer.x.shape}")
    return layer.x.moveaxis(1, -1), layer["blocksize"], layer.choice("mode", "DCR", "CRD") == "CRD"


def _regrouped(image: Value, first: int, second: int) -> Value:
    return image.reshape((*image.shape[:3], first, second)).moveaxis(3, 4).reshape(image.shape)


def read_depth_to_space(layer: Layer) -> Value:
    image, block, cells_last = _blocks(layer)
    image = _regrouped(image, -1, block**2) if cells_last else image
    return Value.of(image.network, image.laid()).moved(ops.DepthToSpace(block)).moveaxis(-1, 1)


def read_space_to_depth(layer: Layer) -> Value:
    image, block, cells_last = _blocks(layer)
    image = Value.of(image.network, image.laid()).moved(ops.SpaceToDepth(block))
    return (_regrouped(image, block**2, -1) if cells_last else image).moveaxis(-1, 1)


def read_triangle(layer: Layer) -> Value:
    x, diagonal = layer.x, layer.optional(1) or layer.constant(0, np.int64)
    if x.rank < 2:
        raise ValueError("its input must hold matrices")
    offsets = x.constant(arange(x.shape[-1]), np.int64) - arange(x.shape[-2])[:, None]
    kept = apply("GREATER_EQUAL" if layer["upper"] else "LESS_EQUAL", offsets, diagonal.reshape(()))
    return where(kept, x, 0)


IMPORTERS: dict[str, Importer] = {
    "Concat": lambda layer: concatenate(layer.inputs, layer["axis"]),
    "DepthToSpace": read_depth_to_space,
    "Expand": read_expand,
    "Flatten": read_flatten,
    "Identity": read_identity,
    "Pad": read_pad,
    "Reshape": read_reshape,
    "Slice": read_slice,
    "SpaceToDepth": read_space_to_depth,
    "Split": read_split,
    "Squeeze": read_squeeze,
    "Tile": lambda layer: tile(layer.x, layer.integers("repeats", 1) or []),
    "Transpose": read_transpose,
    "Trilu": read_triangle,
    "Unsqueeze": read_unsqueeze,
}
