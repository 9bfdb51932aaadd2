"""Layers that only move values."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from nnkiln.formats import network as net
from nnkiln.formats.caffe.layer import Importer, Layer
from nnkiln.formats.network import Value, planar
from nnkiln.formats.reading import resolve_axis


def _axis(layer: Layer, settings: Any, older_name: str) -> int:
    return layer.axis(getattr(settings, older_name if settings.HasField(older_name) else "axis"))


def _concatenate(layer: Layer) -> Value:
    return net.concatenate(layer.inputs, _axis(layer, layer.message.concat_param, "concat_dim"))


def _slice(layer: Layer) -> list[Value]:
    settings, count = layer.message.slice_param, max(len(layer.message.top), 1)
    axis = _axis(layer, settings, "slice_dim")
    length = layer.x.shape[axis]
    sizes = [end - start for start, end in pairwise((0, *settings.slice_point, length))]
    return net.split(layer.x, axis, sizes if settings.slice_point else [length // count] * count)


def _flatten(layer: Layer) -> Value:
    settings, shape = layer.message.flatten_param, layer.x.shape
    start, end = layer.axis(settings.axis), layer.axis(settings.end_axis) + 1
    return layer.x.reshape((*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def _reshape(layer: Layer) -> Value:
    """A length of 0 is the input's own."""
    settings, shape = layer.message.reshape_param, layer.x.shape
    start = resolve_axis(settings.axis, len(shape) + 1)
    end = len(shape) if settings.num_axes < 0 else start + settings.num_axes
    lengths = [n or math.prod(shape[k : k + 1]) for k, n in enumerate(settings.shape.dim, start)]
    return layer.x.reshape((*shape[:start], *lengths, *shape[end:]))


def _permute(layer: Layer) -> Value:
    order = [*layer.message.permute_param.order]
    return layer.x.transpose(order + [n for n in range(layer.x.rank) if n not in order])


def _crop(layer: Layer) -> Value:
    settings, x, like = layer.message.crop_param, layer.x, layer.input(1)
    axis, offsets = layer.axis(settings.axis), [*settings.offset] or [0]
    if like.rank != x.rank or len(offsets) not in (1, x.rank - axis):
        raise ValueError(f"its offsets do not suit the shapes {x.shape} and {like.shape}")
    starts = [0] * axis + offsets * ((x.rank - axis) // len(offsets))
    return planar.crop(x, starts, (*x.shape[:axis], *like.shape[axis:]))


def _tile(layer: Layer) -> Value:
    settings = layer.message.tile_param
    axis = layer.axis(settings.axis)
    return net.tile(layer.x, [settings.tiles if n == axis else 1 for n in range(layer.x.rank)])


def _shuffle(layer: Layer) -> Value:
    x, groups = layer.image(), layer.message.shuffle_channel_param.group
    return x.reshape((x.shape[0], groups, -1, *x.shape[2:])).moveaxis(1, 2).reshape(x.shape)


IMPORTERS: dict[str, Importer] = {
    "Concat": _concatenate,
    "Crop": _crop,
    "Flatten": _flatten,
    "Permute": _permute,
    "Reshape": _reshape,
    "ShuffleChannel": _shuffle,
    "Slice": _slice,
    "Split": lambda layer: [layer.x] * len(layer.message.top),
    "Tile": _tile,
}
