"""Expand a sparse constant, which the file stores as nested levels of indices."""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.limits import MAX_RANK
from nnkiln.formats.tflite.container import following_offsets
from nnkiln.ir import Array, Shape


def densified(values: Array, shape: Shape, table: Any, what: str) -> Array:
    """Each level is an axis, or a block's part of one, and is dense or lists what it holds."""
    wrong = ValueError(f"the indices of sparse {what} do not suit it")
    with following_offsets():
        level_count = table.DimMetadataLength()
    if not shape or level_count > 2 * MAX_RANK:
        raise wrong
    with following_offsets():
        sparsity = schema.SparsityParametersT.InitFromObj(table)
    order, blocked = (
        _listed(each).tolist() for each in (sparsity.traversalOrder, sparsity.blockMap)
    )
    levels, axes = sparsity.dimMetadata or [], [*range(len(shape)), *blocked]
    if sorted(order) != list(range(len(axes))) or len(levels) != len(axes):
        raise wrong
    if not set(blocked) <= set(range(len(shape))):
        raise wrong
    places = np.zeros((len(shape), 1), np.int64)
    for number, level in zip(order, levels, strict=True):
        count, dense = places.shape[1], level.format == schema.DimensionType.DENSE
        if dense and 0 < count * level.denseSize <= np.prod(shape):
            lengths = np.full(count, level.denseSize)
            indices = np.tile(np.arange(level.denseSize), count)
        else:
            segments, indices = (
                _listed(getattr(each, "values", None))
                for each in (level.arraySegments, level.arrayIndices)
            )
            lengths = np.diff(segments)
        if lengths.size != count or (lengths < 0).any() or lengths.sum() != indices.size:
            raise wrong
        places = np.repeat(places, lengths, 1)
        places[axes[number]] *= level.denseSize if number >= len(shape) else 1
        places[axes[number]] += indices
    if places.shape[1] != values.size or ((places < 0) | (shape <= places.T).T).any():
        raise wrong
    whole = np.zeros(shape, values.dtype)
    whole[tuple(places)] = values
    return whole


def _listed(numbers: Any) -> Array:
    return np.asarray(() if numbers is None else numbers, np.int64)
