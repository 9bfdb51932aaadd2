"""Pools. They work on stored values, so the input and output share one scale and zero point."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops.activation import Activation
from nnkiln.ir.ops.sliding import output_shape, taps
from nnkiln.ir.ops.window import Window
from nnkiln.ir.traits import INT8_OR_INT16, Scaling, Traits


@dataclass(frozen=True)
class Pool2D(Operator):
    """Padding takes no part in the result. An integer result is clamped to `minimum` and
    `maximum`, which are `activation` as stored values; a float one to `activation` itself."""

    window: Window
    activation: Activation
    minimum: int
    maximum: int

    @abstractmethod
    def pool(self, image: Array, integer: bool) -> Array:
        """Reduce each window of a float64 image."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (image,) = inputs
        return (output_shape(self.window, image.shape),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        integer = node.output.dtype.kind != "f"
        bounds = (self.minimum, self.maximum) if integer else self.activation.bounds
        pooled = self.pool(values[0].astype(np.float64), integer)
        return (np.clip(pooled, *bounds).astype(node.output.dtype),)

    def _counts(self, image: Array) -> Array:
        """How many taps of each window lie inside the image."""
        return self._reduce(np.add, np.ones_like(image[:1, :, :, :1]), 0)

    def _reduce(self, combine: np.ufunc, image: Array, fill: float) -> Array:
        for window in (Window(rows=self.window.rows), Window(columns=self.window.columns)):
            image = reduce(combine, (pixels for _, _, pixels in taps(window, image, fill)))
        return image


@dataclass(frozen=True)
class AveragePool2D(Pool2D):
    """Integer halves round away from zero."""

    name = "AVERAGE_POOL_2D"
    traits = Traits(INT8_OR_INT16, Scaling.AVERAGED)

    def pool(self, image: Array, integer: bool) -> Array:
        sums = self._reduce(np.add, image, 0)
        counts = self._counts(image)
        averages: Array = (
            np.sign(sums) * ((np.abs(sums) + counts // 2) // counts) if integer else sums / counts
        )
        return averages


@dataclass(frozen=True)
class L2Pool2D(Pool2D):
    """The root of the mean square, of floats."""

    name = "L2_POOL_2D"

    def pool(self, image: Array, integer: bool) -> Array:
        roots: Array = np.sqrt(self._reduce(np.add, image * image, 0) / self._counts(image))
        return roots


@dataclass(frozen=True)
class MaxPool2D(Pool2D):
    name = "MAX_POOL_2D"
    traits = Traits(INT8_OR_INT16, Scaling.MOVED, ignores_lowest=True)

    def pool(self, image: Array, integer: bool) -> Array:
        return self._reduce(np.maximum, image, -np.inf)
