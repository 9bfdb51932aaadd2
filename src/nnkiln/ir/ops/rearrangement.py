"""Operators that regroup, repeat or mirror stored values. Their axes are never negative."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.traits import JOINS, MOVES, MOVES_INT8

Margins = tuple[tuple[int, int], ...]
"""A (before, after) pair for each axis."""


@dataclass(frozen=True)
class Regrouping:
    """Split a tensor's axes into `parts`, reorder those, and join them again into `shape`."""

    parts: Shape
    permutation: tuple[int, ...]
    shape: Shape

    def apply(self, values: Array) -> Array:
        return values.reshape(self.parts).transpose(self.permutation).reshape(self.shape)


class Regroup(Operator):
    @abstractmethod
    def regrouping(self, shape: Shape) -> Regrouping:
        """Raise ValueError if the shape does not suit."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        return (self.regrouping(source.shape).shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (self.regrouping(values[0].shape).apply(values[0]),)


@dataclass(frozen=True)
class DepthToSpace(Regroup):
    name = "DEPTH_TO_SPACE"
    traits = MOVES_INT8

    block: int

    def regrouping(self, shape: Shape) -> Regrouping:
        block = self.block
        if len(shape) != 4 or block < 1 or shape[3] % block**2:
            raise ValueError(f"blocks of {block} do not suit shape {shape}")
        batches, rows, columns, depth = *shape[:3], shape[3] // block**2
        parts = (batches, rows, columns, block, block, depth)
        return Regrouping(
            parts, (0, 1, 3, 2, 4, 5), (batches, rows * block, columns * block, depth)
        )


@dataclass(frozen=True)
class SpaceToDepth(Regroup):
    name = "SPACE_TO_DEPTH"
    traits = MOVES_INT8

    block: int

    def regrouping(self, shape: Shape) -> Regrouping:
        block = self.block
        if len(shape) != 4 or block < 1 or shape[1] % block or shape[2] % block:
            raise ValueError(f"blocks of {block} do not suit shape {shape}")
        batches, rows, columns, depth = shape[0], shape[1] // block, shape[2] // block, shape[3]
        parts = (batches, rows, block, columns, block, depth)
        return Regrouping(parts, (0, 1, 3, 2, 4, 5), (batches, rows, columns, depth * block**2))


@dataclass(frozen=True)
class SpaceToBatch(Operator):
    """`block` and `paddings` are for the axes after the batch. It pads with the zero point."""

    name = "SPACE_TO_BATCH_ND"
    traits = MOVES_INT8

    block: tuple[int, ...]
    paddings: Margins

    def padded(self, shape: Shape) -> Shape:
        margins = _spatial(shape, self.block, self.paddings)
        return tuple(length + sum(pair) for length, pair in zip(shape, margins, strict=True))

    def regrouping(self, shape: Shape) -> Regrouping:
        """From the padded input to the output."""
        padded, end = self.padded(shape), len(self.block) + 1
        pairs = list(zip(padded[1:end], self.block, strict=True))
        if any(length % block for length, block in pairs):
            raise ValueError(f"blocks of {self.block} do not divide the padded shape {padded}")
        split = [part for length, block in pairs for part in (length // block, block)]
        return Regrouping(
            (shape[0], *split, math.prod(shape[end:])),
            (*range(2, 2 * end, 2), 0, *range(1, 2 * end, 2)),
            (shape[0] * math.prod(self.block), *split[::2], *shape[end:]),
        )

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        return (self.regrouping(source.shape).shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        shape = values[0].shape
        margins = _spatial(shape, self.block, self.paddings)
        padded = np.pad(values[0], margins, constant_values=node.output.zero_point)
        return (self.regrouping(shape).apply(padded),)


@dataclass(frozen=True)
class BatchToSpace(Operator):
    """`block` and `crops` are for the axes that follow the batch."""

    name = "BATCH_TO_SPACE_ND"
    traits = MOVES_INT8

    block: tuple[int, ...]
    crops: Margins

    def regrouping(self, shape: Shape) -> Regrouping:
        """From the input to the output before it is cropped."""
        _spatial(shape, self.block, self.crops)
        count = len(self.block)
        batches, rest = divmod(shape[0], math.prod(self.block))
        if rest:
            raise ValueError(f"blocks of {self.block} do not divide a batch of {shape[0]}")
        spatial, tail = shape[1 : count + 1], shape[count + 1 :]
        interleaved = (axis for index in range(count) for axis in (count + 1 + index, index))
        return Regrouping(
            (*self.block, batches, *spatial, math.prod(tail)),
            (count, *interleaved, 2 * count + 1),
            (batches, *(n * block for n, block in zip(spatial, self.block, strict=True)), *tail),
        )

    def kept(self, shape: Shape) -> list[range]:
        """The positions that cropping leaves on each axis."""
        pairs = zip(
            self.regrouping(shape).shape, _spatial(shape, self.block, self.crops), strict=True
        )
        return [range(before, length - after) for length, (before, after) in pairs]

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        return (tuple(map(len, self.kept(source.shape))),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        whole = self.regrouping(values[0].shape).apply(values[0])
        return (whole[tuple(slice(kept.start, kept.stop) for kept in self.kept(values[0].shape))],)


def _spatial(shape: Shape, block: tuple[int, ...], margins: Margins) -> Margins:
    """Give margins for every axis, from those of the axes that have blocks."""
    fits = 0 < len(block) == len(margins) < len(shape)
    if (
        not fits
        or min(block) < 1
        or not 0 <= min(map(min, margins)) <= max(map(max, margins)) < 2**31
    ):
        raise ValueError(f"blocks of {block} with margins {margins} do not suit shape {shape}")
    return ((0, 0), *margins, *[(0, 0)] * (len(shape) - len(block) - 1))


@dataclass(frozen=True)
class Pack(Operator):
    name = "PACK"
    traits = JOINS

    axis: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        for part in inputs:
            if part.shape != shape or not 0 <= self.axis <= len(shape):
                raise ValueError(f"{shape} and {part.shape} cannot be packed on axis {self.axis}")
        return ((*shape[: self.axis], len(inputs), *shape[self.axis :]),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.stack(values, self.axis),)


@dataclass(frozen=True)
class Unpack(Operator):
    name = "UNPACK"
    traits = MOVES

    axis: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        return ((*shape[: self.axis], *shape[self.axis + 1 :]),) * shape[self.axis]

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(map(np.asarray, np.moveaxis(values[0], self.axis, 0)))


@dataclass(frozen=True)
class Broadcast(Operator):
    name = "BROADCAST_TO"
    traits = MOVES

    shape: Shape

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        pairs = zip(source.shape[::-1], self.shape[::-1], strict=False)
        if len(source.shape) > len(self.shape) or any(own not in (1, to) for own, to in pairs):
            raise ValueError(f"shape {source.shape} cannot be broadcast to {self.shape}")
        return (self.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.broadcast_to(values[0], self.shape),)


@dataclass(frozen=True)
class Tile(Operator):
    name = "TILE"

    multiples: tuple[int, ...]

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        if len(self.multiples) != len(source.shape):
            raise ValueError(f"multiples {self.multiples} do not suit shape {source.shape}")
        return (tuple(n * times for n, times in zip(source.shape, self.multiples, strict=True)),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.tile(values[0], self.multiples),)


@dataclass(frozen=True)
class MirrorPad(Operator):
    name = "MIRROR_PAD"
    traits = MOVES_INT8

    paddings: Margins
    repeats_edge: bool

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        pairs = list(zip(source.shape, self.paddings, strict=False))
        fit = (0 <= min(pair) <= max(pair) < length + self.repeats_edge for length, pair in pairs)
        if not 0 < len(self.paddings) == len(source.shape) or not all(fit):
            raise ValueError(f"paddings {self.paddings} do not suit shape {source.shape}")
        return (tuple(length + sum(pair) for length, pair in pairs),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.pad(values[0], self.paddings, "symmetric" if self.repeats_edge else "reflect"),)


@dataclass(frozen=True, eq=False)
class Constant(Operator):
    """A value that follows from shapes alone. It reads nothing, and so is always folded."""

    name = "CONSTANT"

    value: Array

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (self.value.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (self.value.astype(node.output.dtype, copy=False),)
