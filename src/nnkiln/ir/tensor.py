"""Tensors and their quantization."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (stored - zero_point)`, with one pair in all or one for each of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Tensors compare by identity, since names need not be unique."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: Array | None = None
    """A constant's value, in `shape` and `dtype`."""
    origin: tuple[Tensor, tuple[int, ...]] | None = None
    """After channels are pruned: the imported tensor, and which of its channels remain."""
    part_of: tuple[Tensor, int] | None = None
    """For some time steps of a tensor: that tensor, and how many of its elements come first."""
    labels: tuple[str, ...] = ()
    """For an output that is a class's index in place of its name: the names."""
    bgr: bool = field(default=False, kw_only=True)
    """For an input that takes pictures: its channels are blue, green and red."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def scale(self) -> float:
        """The scale of a tensor that is quantized as a whole; 1 if it is not quantized."""
        return self.quantization.scales[0] if self.quantization else 1.0

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_points[0] if self.quantization else 0


@dataclass(frozen=True, eq=False)
class Dequantized(Tensor):
    """A float constant that the file stores as integers, so that a layer may go back to those."""

    scales: Array = field(kw_only=True)
    """For each element, the step of which it is a whole multiple."""
    bits: int = field(kw_only=True)
