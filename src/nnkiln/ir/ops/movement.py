"""Operators that move stored values without changing them. Their axes are never negative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import EllipsisType

import numpy as np

from nnkiln.ir import Array, Node, Operator, Quantization, Shape, Tensor
from nnkiln.ir.ops.conversion import quantize_values
from nnkiln.ir.traits import JOINS, MOVES

Subscript = int | slice | EllipsisType | None
"""One item between NumPy's square brackets."""


@dataclass(frozen=True)
class Pad(Operator):
    """`paddings` has a (before, after) pair for each axis; `value` is a stored value."""

    name = "PAD"
    traits = MOVES

    paddings: tuple[tuple[int, int], ...]
    value: int | float

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        if len(self.paddings) != len(source.shape) or any(min(pair) < 0 for pair in self.paddings):
            raise ValueError(f"paddings {self.paddings} do not suit shape {source.shape}")
        pairs = zip(source.shape, self.paddings, strict=True)
        return (tuple(length + sum(margins) for length, margins in pairs),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if not self.paddings:
            return (values[0],)
        return (np.pad(values[0], self.paddings, constant_values=self.value),)


@dataclass(frozen=True)
class Reshape(Operator):
    name = "RESHAPE"
    traits = MOVES

    shape: Shape

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        if math.prod(self.shape) != source.size or min(self.shape, default=0) < 0:
            raise ValueError(f"shape {source.shape} cannot be reshaped to {self.shape}")
        return (self.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (values[0].reshape(self.shape),)


@dataclass(frozen=True)
class Transpose(Operator):
    """Output axis `k` is input axis `permutation[k]`."""

    name = "TRANSPOSE"
    traits = MOVES

    permutation: tuple[int, ...]

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        if sorted(self.permutation) != list(range(len(source.shape))):
            raise ValueError(f"{self.permutation} is no permutation of the axes of {source.shape}")
        return (tuple(source.shape[axis] for axis in self.permutation),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (values[0].transpose(self.permutation),)


@dataclass(frozen=True)
class Slice(Operator):
    """On each input axis take `size` elements, `step` apart, from `begin`; then reshape.

    `shape` differs from `size` only by axes of length 1.
    """

    name = "SLICE"
    traits = MOVES

    begin: tuple[int, ...]
    size: tuple[int, ...]
    step: tuple[int, ...]
    shape: Shape

    @classmethod
    def from_subscripts(cls, source: Shape, subscripts: Sequence[Subscript]) -> Slice:
        """Take from shape `source` what NumPy's basic indexing would, or raise ValueError."""
        items = [*subscripts] if ... in subscripts else [*subscripts, ...]
        unnamed = len(source) - sum(item not in (None, ...) for item in items)
        if unnamed < 0 or items.count(...) > 1:
            raise ValueError(f"its subscripts do not suit shape {source}")
        items[items.index(...) : items.index(...) + 1] = [slice(None)] * unnamed
        taken: list[range] = []
        shape = []
        for item in items:
            if isinstance(item, slice):
                taken.append(range(source[len(taken)])[item])
                shape.append(len(taken[-1]))
            elif item is not None and item is not ...:
                first = item + source[len(taken)] if item < 0 else item
                taken.append(range(first, first + 1))
            else:
                shape.append(1)
        return cls(
            tuple(positions.start for positions in taken),
            tuple(len(positions) for positions in taken),
            tuple(positions.step if len(positions) > 1 else 1 for positions in taken),
            tuple(shape),
        )

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        suits = len(source.shape) == len(self.begin) == len(self.size) == len(self.step) and all(
            size > 0 and step != 0 and 0 <= begin < length > begin + (size - 1) * step >= 0
            for length, begin, size, step in zip(
                source.shape, self.begin, self.size, self.step, strict=True
            )
        )
        if not suits:
            raise ValueError(
                f"a slice of {self.size} from {self.begin} is empty or leaves shape {source.shape}"
            )
        if [n for n in self.shape if n != 1] != [n for n in self.size if n != 1]:
            raise ValueError(f"a slice of {self.size} cannot have shape {self.shape}")
        return (self.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        strides = tuple(slice(b, None, s) for b, s in zip(self.begin, self.step, strict=True))
        taken = values[0][strides][tuple(slice(size) for size in self.size)]
        return (np.reshape(taken, self.shape),)


@dataclass(frozen=True)
class Split(Operator):
    name = "SPLIT"
    traits = MOVES

    axis: int
    sizes: tuple[int, ...]

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        length = _length(source.shape, self.axis)
        if sum(self.sizes) != length or min(self.sizes) < 1:
            raise ValueError(f"an axis of length {length} cannot be split into {self.sizes}")
        return tuple(_resized(source.shape, self.axis, size) for size in self.sizes)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(np.split(values[0], np.cumsum(self.sizes)[:-1], self.axis))


@dataclass(frozen=True)
class Concatenation(Operator):
    name = "CONCATENATION"
    traits = JOINS

    axis: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        first = inputs[0].shape
        length = sum(_length(part.shape, self.axis) for part in inputs)
        for part in inputs:
            if _resized(part.shape, self.axis, first[self.axis]) != first:
                raise ValueError(
                    f"shapes {first} and {part.shape} cannot be joined on axis {self.axis}"
                )
        return (_resized(first, self.axis, length),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        tables = (self.rescaling(part, node.output) for part in node.inputs)
        pairs = zip(tables, values, strict=True)
        parts = [part if table is None else table[part.astype(np.uint8)] for table, part in pairs]
        return (np.concatenate(parts, self.axis),)

    @staticmethod
    def rescaling(part: Tensor, output: Tensor) -> Array | None:
        """The table, indexed by bits, for an 8-bit part whose scale or zero point changes.

        LiteRT does this for uint8, in float32. int8 is treated as uint8 less 128.
        """
        if part.dtype.itemsize > 1 or part.quantization in (None, output.quantization):
            return None
        lowest = np.iinfo(part.dtype).min
        unsigned = np.arange(256).astype(part.dtype).astype(np.float32) - lowest
        with np.errstate(all="ignore"):
            ratio = np.float32(part.scale) * (1 / np.float32(output.scale))
            steps = unsigned * ratio + (lowest - part.zero_point) * ratio
        return quantize_values(
            steps, replace(output, quantization=Quantization((1.0,), (output.zero_point,)))
        )


def _length(shape: Shape, axis: int) -> int:
    if not 0 <= axis < len(shape):
        raise ValueError(f"shape {shape} has no axis {axis}")
    return shape[axis]


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
