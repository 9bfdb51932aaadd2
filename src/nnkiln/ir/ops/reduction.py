"""Operators that work along whole axes. Their axes are never negative, and ascend."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops import fixed_point
from nnkiln.ir.ops.formula import INT32, Term, evaluate, operand
from nnkiln.ir.ops.requantization import Requantization
from nnkiln.ir.traits import COMPUTES, FLOAT_ONLY, INT8_ONLY, MOVES_INT8, Traits

_POSITION = Traits(INT8_ONLY, ranks=True)
_TRAITS = {
    "ARG_MAX": replace(_POSITION, ignores_lowest=True),
    "ARG_MIN": _POSITION,
    "L2_NORMALIZATION": Traits(INT8_ONLY, fixed_output=(128, 0)),
    "LOG_SOFTMAX": Traits(INT8_ONLY, fixed_output=(16, 127), ranks=True, ignores_lowest=True),
    "REDUCE_MAX": replace(MOVES_INT8, ignores_lowest=True),
    "REDUCE_MIN": MOVES_INT8,
    "SUM": COMPUTES,
}


def reduced_shape(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    if not all(0 <= axis < len(shape) for axis in axes):
        raise ValueError(f"shape {shape} has no axes {axes}")
    return tuple(
        1 if axis in axes else length
        for axis, length in enumerate(shape)
        if keep_dims or axis not in axes
    )


@dataclass(frozen=True)
class Mean(Operator):
    """The requantization also divides by the count. Integers that have no scale are truncated."""

    name = "MEAN"
    traits = COMPUTES

    axes: tuple[int, ...]
    keep_dims: bool
    requantization: Requantization | None

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        return (reduced_shape(source.shape, self.axes, self.keep_dims),)

    def epilogue(self, source: Tensor, total: Term) -> Term:
        """From the sum of the stored values to the output."""
        count = math.prod(source.shape[axis] for axis in self.axes)
        if self.requantization is None:
            return total / count
        steps = (total - count * source.zero_point).to(INT32)
        return fixed_point.requantized(steps, self.requantization)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        wide = np.dtype(np.float64 if node.output.dtype.kind == "f" else np.int64)
        formula = self.epilogue(node.inputs[0], operand(0, wide)).to(node.output.dtype)
        with np.errstate(all="ignore"):
            sums = values[0].sum(self.axes, wide)
        return (evaluate(formula, [sums]).reshape(node.output.shape),)


@dataclass(frozen=True, eq=False)
class AlongAxes(Operator):
    """A row of `reduction_formulas.py`: a formula whose reductions run along `axes`, taken as one.

    If the formula gives one value for all of them, they are reduced.
    """

    name: str  # type: ignore[misc]
    term: Term
    axes: tuple[int, ...]
    keep_dims: bool = False
    reverse: bool = False
    """Whether it runs from the far end."""
    exclusive: bool = False
    """Whether CUMSUM's formula leaves each element out of its own sum."""

    @property
    def traits(self) -> Traits:
        return _TRAITS.get(self.name, FLOAT_ONLY)

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (source,) = inputs
        reduced = reduced_shape(source.shape, self.axes, self.keep_dims)
        return (source.shape if self.term.varies else reduced,)

    def order(self, rank: int) -> list[int]:
        """The permutation that puts `axes` last."""
        return [*(axis for axis in range(rank) if axis not in self.axes), *self.axes]

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        order, step = self.order(values[0].ndim), -1 if self.reverse else 1
        moved = values[0].transpose(order)
        lines = moved.reshape(-1, math.prod(values[0].shape[axis] for axis in self.axes))
        result = evaluate(self.term.to(node.output.dtype), [lines[:, ::step]])[:, ::step]
        if self.term.varies:
            result = result.reshape(moved.shape).transpose(np.argsort(order))
        return (result.reshape(node.output.shape),)
