"""Operators that keep recent time steps from one run to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor


@dataclass(frozen=True)
class Shift(Operator):
    """From a window and new time steps: the window less its oldest steps, then the new ones."""

    name = "SHIFT"

    axis: int
    length: int
    """Time steps in the window. Each may be several elements of `axis`."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (inputs[0].shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        joined = np.concatenate(values, self.axis)
        return (np.delete(joined, range(values[1].shape[self.axis]), self.axis),)


@dataclass(frozen=True)
class Slide(Operator):
    """Move the rows of a state up by `hop`, then store its other inputs at `starts`.

    Each tensor is (1, rows, 1, elements). The state's rows may be longer than the others'.
    """

    name = "SLIDE"

    hop: int
    starts: tuple[int, ...]

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (inputs[0].shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        rows = np.roll(values[0], -self.hop, 1)
        for start, part in zip(self.starts, values[1:], strict=True):
            rows[:, start : start + part.shape[1], :, : part.shape[3]] = part
        return (rows,)
