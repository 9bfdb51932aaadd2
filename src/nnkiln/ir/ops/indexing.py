"""Operators that take positions from a tensor. One that is out of range is clamped."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops.conversion import dequantize_constant
from nnkiln.ir.traits import JOINS, MOVES_INT8


@dataclass(frozen=True)
class Selection:
    """From (batches, outer, *lengths, inner) and (batches, count, len(lengths)) coordinates."""

    batches: int
    outer: int
    lengths: Shape
    inner: int
    count: int
    shape: Shape

    def apply(self, values: Array, coordinates: Array) -> Array:
        columns = coordinates.reshape(-1, len(self.lengths)).T.astype(np.int64)
        inside = np.clip(columns, 0, np.array(self.lengths)[:, None] - 1)
        positions = np.ravel_multi_index(tuple(inside), self.lengths)
        slices = values.reshape(self.batches, self.outer, -1, self.inner)
        taken = np.take_along_axis(slices, positions.reshape(self.batches, 1, -1, 1), 2)
        return taken.reshape(self.shape)


class Gathering(Operator):
    """Takes slices of its first input at the positions in its second."""

    @abstractmethod
    def selection(self, inputs: Sequence[Tensor]) -> Selection:
        """Raise ValueError if the shapes do not suit."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (self.selection(inputs).shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (self.selection(node.inputs).apply(*values),)


@dataclass(frozen=True)
class Gather(Gathering):
    name = "GATHER"
    traits = MOVES_INT8

    axis: int
    batch_axes: int = 0

    def selection(self, inputs: Sequence[Tensor]) -> Selection:
        source, positions = (tensor.shape for tensor in inputs)
        axis, shared = self.axis, self.batch_axes
        if not 0 <= shared <= axis < len(source) or source[:shared] != positions[:shared]:
            raise ValueError(f"indices of shape {positions} do not suit axis {axis} of {source}")
        return Selection(
            math.prod(source[:shared]),
            math.prod(source[shared:axis]),
            (source[axis],),
            math.prod(source[axis + 1 :]),
            math.prod(positions[shared:]),
            (*source[:axis], *positions[shared:], *source[axis + 1 :]),
        )


@dataclass(frozen=True)
class Embedding(Gather):
    """Gives rows of a constant int8 table as floats. It has one scale, or one for each row."""

    name = "EMBEDDING_LOOKUP"

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return super().evaluate(node, [dequantize_constant(node.inputs[0]), values[1]])


@dataclass(frozen=True)
class GatherNd(Gathering):
    name = "GATHER_ND"
    traits = MOVES_INT8

    def selection(self, inputs: Sequence[Tensor]) -> Selection:
        source, coordinates = (tensor.shape for tensor in inputs)
        if not coordinates or coordinates[-1] > len(source):
            raise ValueError(f"indices of shape {coordinates} do not suit shape {source}")
        *points, axes = coordinates
        rest = source[axes:]
        return Selection(1, 1, source[:axes], math.prod(rest), math.prod(points), (*points, *rest))


@dataclass(frozen=True)
class UpdateSlice(Operator):
    """Gives the first input with the second laid over it, at the position in the third."""

    name = "DYNAMIC_UPDATE_SLICE"
    traits = JOINS

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        source, update, start = (tensor.shape for tensor in inputs)
        if (
            not source
            or start != (len(source),)
            or start != (len(update),)
            or any(np.greater(update, source))
        ):
            raise ValueError(f"an update of {update} at {start} indices does not suit {source}")
        return (source,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        source, update, start = values
        first = np.clip(start, 0, np.subtract(source.shape, update.shape))
        result = source.copy()
        result[tuple(map(slice, first, first + update.shape))] = update
        return (result,)
