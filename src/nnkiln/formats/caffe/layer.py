"""One Caffe layer, as its importer sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nnkiln.formats.caffe.weights import Weights
from nnkiln.formats.network import Value
from nnkiln.formats.reading import resolve_axis
from nnkiln.ir import Array, Shape


@dataclass(frozen=True)
class Layer:
    message: Any
    inputs: Sequence[Value]
    weights: Weights

    @property
    def x(self) -> Value:
        return self.input(0)

    def input(self, position: int) -> Value:
        if position >= len(self.inputs):
            raise ValueError(f"it needs {position + 1} input(s), and has {len(self.inputs)}")
        return self.inputs[position]

    def image(self, position: int = 0) -> Value:
        if (x := self.input(position)).rank != 4:
            raise ValueError(f"it needs an image with four axes, and gets the shape {x.shape}")
        return x

    def axis(self, axis: int) -> int:
        return resolve_axis(axis, self.x.rank)

    def blob(self, index: int, shape: Shape) -> Array:
        if min(shape, default=1) < 1:
            raise ValueError(f"its settings ask for weights of shape {shape}")
        return self.weights.take(self.message.name, index, shape)


Importer = Callable[[Layer], Value | Sequence[Value]]
