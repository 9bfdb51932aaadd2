"""Operators that compute each element from the same element of their inputs, with broadcasting."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import add, mul, sub

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops import fixed_point
from nnkiln.ir.ops.activation import Activation
from nnkiln.ir.ops.formula import Term, clamp, evaluate, operand, table_formula, wrapping
from nnkiln.ir.ops.requantization import Requantization, rescale
from nnkiln.ir.traits import COMPUTES, FLOAT_ONLY, Traits


class Pointwise(Operator):
    """Its formula is its meaning, and the source of its C unless a tuned kernel has it."""

    @abstractmethod
    def formula(self, node: Node) -> Term:
        """One output element, before it is converted to the output's type."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shapes = list(dict.fromkeys(tensor.shape for tensor in inputs))
        try:
            return (np.broadcast_shapes(*shapes),)
        except ValueError:
            listed = " and ".join(map(str, shapes))
            raise ValueError(f"shapes {listed} cannot be broadcast together") from None

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (evaluate(self.formula(node).to(node.output.dtype), values),)

    def tabulate(self, node: Node, tables: Mapping[Tensor, Array]) -> Array:
        """Evaluate for each entry of some inputs' tables. Every other input must be uniform."""
        values = [tables[t] if t in tables else np.asarray(t.data).flat[:1] for t in node.inputs]
        return self.evaluate(node, values)[0]


def is_uniform(tensor: Tensor) -> bool:
    """Whether it is a constant that holds one value throughout."""
    return tensor.data is not None and bool((tensor.data == tensor.data.flat[0]).all())


@dataclass(frozen=True, eq=False)
class Elementwise(Pointwise):
    """A row of `functions.FUNCTIONS`, worked out for its tensors' types and scales."""

    name: str  # type: ignore[misc]
    term: Term
    activation: Activation = Activation.NONE
    parameter: float = 0.0
    """LEAKY_RELU's slope, or whether GELU is approximate."""
    traits: Traits = FLOAT_ONLY

    def formula(self, node: Node) -> Term:
        return self.term


@dataclass(frozen=True, eq=False)
class Table(Pointwise):
    """Any function of one 8-bit tensor. The table is indexed by the value's bits."""

    name = "TABLE"

    table: Array

    def formula(self, node: Node) -> Term:
        return table_formula(self.table, operand(0, node.inputs[0].dtype))


@dataclass(frozen=True)
class AddArithmetic:
    """How two operands are brought to one fine scale, and their sum to the output's."""

    left_shift: int
    multipliers: tuple[int, int]
    shifts: tuple[int, int]
    requantization: Requantization
    subtracts: bool = False

    def operand(self, index: int, centred_values: Array) -> Array:
        """What operand 0 or 1 adds to the sum. Its zero point has already been subtracted."""
        raised = centred_values.astype(np.int64) << self.left_shift
        scaled = rescale(raised, self.multipliers[index], self.shifts[index])
        return -scaled if index and self.subtracts else scaled

    def formula(self, *centred_terms: Term) -> Term:
        scaled = []
        for term, multiplier, shift in zip(
            centred_terms, self.multipliers, self.shifts, strict=True
        ):
            # A power of two rounds nothing while there are bits to spare.
            exact = multiplier == 2**30 and self.left_shift + shift > 0
            scaled.append(
                term * 2 ** (self.left_shift + shift - 1)
                if exact
                else fixed_point.rescale(term * 2**self.left_shift, multiplier, shift)
            )
        return fixed_point.requantized(
            (sub if self.subtracts else add)(*scaled), self.requantization
        )


def _centred(node: Node) -> list[Term]:
    return [fixed_point.centred(index, tensor) for index, tensor in enumerate(node.inputs)]


def _unscaled(node: Node, function: Callable[..., Term], activation: Activation) -> Term:
    terms = (operand(index, tensor.dtype) for index, tensor in enumerate(node.inputs))
    return clamp(wrapping(function, *terms), *activation.bounds)


@dataclass(frozen=True)
class AddOrSub(Pointwise):
    """There is no `arithmetic` for floats, or for integers that have no scale, which wrap."""

    activation: Activation
    arithmetic: AddArithmetic | None

    def formula(self, node: Node) -> Term:
        if self.arithmetic is None:
            return _unscaled(node, sub if isinstance(self, Sub) else add, self.activation)
        return self.arithmetic.formula(*_centred(node))


@dataclass(frozen=True)
class Add(AddOrSub):
    name = "ADD"
    traits = COMPUTES


@dataclass(frozen=True)
class Sub(AddOrSub):
    name = "SUB"
    traits = COMPUTES


@dataclass(frozen=True)
class Mul(Pointwise):
    name = "MUL"
    traits = COMPUTES

    activation: Activation
    requantization: Requantization | None

    def formula(self, node: Node) -> Term:
        if self.requantization is None:
            return _unscaled(node, mul, self.activation)
        return fixed_point.requantized(mul(*_centred(node)), self.requantization)
