"""Resizing images. Positions are worked out in float32 or fixed point, as in the reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.traits import INT8_ONLY, MOVES, Scaling, Traits

WEIGHT_BITS = 10
"""The fraction bits of a position in a signed integer image."""


@dataclass(frozen=True)
class Resize(Operator):
    size: tuple[int, int]
    align_corners: bool = False
    half_pixel_centers: bool = False

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (image,) = inputs
        if len(image.shape) != 4:
            raise ValueError(f"its input must have 4 dimensions, but has shape {image.shape}")
        return ((image.shape[0], *self.size, image.shape[3]),)

    def _ratio(self, length: int, count: int) -> tuple[int, int]:
        return (length - 1, count - 1) if self.align_corners and count > 1 else (length, count)

    def _positions(self, length: int, count: int) -> Array:
        """Where each output's corner, or with `half_pixel_centers` its centre, is in the input."""
        above, below = np.array(self._ratio(length, count), np.float32)
        positions: Array = np.arange(count, dtype=np.float32) + 0.5 * self.half_pixel_centers
        positions *= above / below
        return positions


@dataclass(frozen=True)
class ResizeNearest(Resize):
    name = "RESIZE_NEAREST_NEIGHBOR"
    traits = MOVES

    def sources(self, shape: Shape) -> list[Array]:
        """The input row of each output row, and likewise for columns."""
        found = []
        for length, count in zip(shape[1:3], self.size, strict=True):
            positions = self._positions(length, count).astype(np.float64)
            nearest = np.floor(positions + 0.5 * self.align_corners)
            found.append(np.minimum(nearest, length - 1).astype(np.int32))
        return found

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        rows, columns = self.sources(values[0].shape)
        return (values[0][:, rows][:, :, columns],)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For each output position on one axis: two input positions, and the second one's weight."""

    first: Array
    second: Array
    weights: Array


@dataclass(frozen=True)
class ResizeBilinear(Resize):
    """Signed integers are weighted in fixed point. Floats and uint8 are weighted in float32."""

    name = "RESIZE_BILINEAR"
    traits = Traits(INT8_ONLY, Scaling.AVERAGED)

    def neighbours(self, image: Tensor) -> list[Neighbours]:
        axes = zip(image.shape[1:3], self.size, strict=True)
        return [self._neighbours(length, count, image.dtype) for length, count in axes]

    def _neighbours(self, length: int, count: int, dtype: np.dtype[Any]) -> Neighbours:
        one = 2**WEIGHT_BITS if dtype.kind == "i" else 1
        if dtype.kind == "i":
            above, below = self._ratio(length, count)
            step = (one * above + below // 2) // below
            positions = np.arange(count) * step + (step // 2 - one // 2) * self.half_pixel_centers
        else:
            positions = self._positions(length, count) - 0.5 * self.half_pixel_centers
        first, second = (
            np.clip(n, 0, length - 1) for n in (positions // one, -(-positions // one))
        )
        weights = positions - first * one
        if dtype.kind == "i":
            weights = np.where(first == second, 0, weights)
        return Neighbours(first.astype(np.int32), second.astype(np.int32), weights)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        dtype = node.output.dtype
        one = 2**WEIGHT_BITS if dtype.kind == "i" else 1
        rows, columns = self.neighbours(node.inputs[0])
        down, across = rows.weights[:, None, None], columns.weights[:, None]
        with np.errstate(all="ignore"):
            total = sum(
                values[0][:, y][:, :, x] * y_weight * x_weight
                for x, x_weight in ((columns.first, one - across), (columns.second, across))
                for y, y_weight in ((rows.first, one - down), (rows.second, down))
            )
        if dtype.kind == "i":
            total = np.sign(total) * ((np.abs(total) + one**2 // 2) // one**2)
        return (np.asarray(total + 0.5 if dtype.kind == "u" else total).astype(dtype),)
