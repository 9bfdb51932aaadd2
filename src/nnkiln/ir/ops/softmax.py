"""Softmax along the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops import fixed_point as fp
from nnkiln.ir.ops.formula import (
    INT32,
    Term,
    apply,
    clamp,
    evaluate,
    look_up,
    minimum,
    operand,
    select,
)
from nnkiln.ir.traits import INT8_OR_INT16, Traits

DIFFERENCE_FRACTION_BITS = 26
"""Scaled 8-bit differences from the row's maximum are Q5.26."""

INT16_DIFFERENCE_SCALE = 10 / 65535
"""Scaled 16-bit differences reach down to -10."""


def below_greatest(logits: Term) -> Term:
    return (apply("reduce_max", logits) - logits).named("below")


def total_of_powers(powers: Term, count: int) -> Term:
    """Add Q0.31 values up in Q12.19. The reference overflows where this saturates."""
    return _saturating_total(((powers >> 11) + 1) >> 1, count * 2**19)


def _saturating_total(values: Term, most: int) -> Term:
    if most <= fp.ONE:
        return apply("reduce_sum", values)
    return minimum(apply("reduce_sum", values.to(np.int64)), fp.ONE).to(INT32)


@dataclass(frozen=True)
class Softmax(Operator):
    """`multiplier` and `shift` scale an integer difference; float layers use `beta`.

    From 8 bits, the output's whole range stands for [0, 1). From int16, its upper half does.
    """

    name = "SOFTMAX"
    traits = Traits(
        INT8_OR_INT16, fixed_output=(256, -128), bounded=True, ranks=True, ignores_lowest=True
    )

    beta: float
    multiplier: int
    shift: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        (logits,) = inputs
        if not logits.shape:
            raise ValueError("its input must have at least one dimension")
        return (logits.shape,)

    @property
    def radius(self) -> int:
        """An 8-bit value that is further below the maximum than this counts for nothing."""
        return min((31 << DIFFERENCE_FRACTION_BITS) >> self.shift, 255)

    def exponentials(self) -> Array:
        """Give exp, in Q0.31, of each value 0 to 255 steps below the row's maximum."""
        below = operand(0, INT32)
        scaled = fp.rescale(-minimum(below, self.radius), self.multiplier, self.shift)
        power = select(below > self.radius, 0, fp.exponential(scaled, DIFFERENCE_FRACTION_BITS))
        return evaluate(power, [np.arange(256)])

    def powers(self, below: Term) -> Term:
        return look_up(self.exponentials(), below).named("power")

    def formula(self, node: Node) -> Term:
        (source,), dtype = node.inputs, node.output.dtype
        logits, count = operand(0, source.dtype), source.shape[-1]
        if dtype.kind == "f":
            powers = apply("exp", below_greatest(logits) * -self.beta).named("power")
            return powers / fp.reduce_sum(powers)
        below = below_greatest(logits.to(INT32))
        if source.dtype.itemsize > 1:
            return self._from_int16(below, count)
        powers, limits = self.powers(below), np.iinfo(dtype)
        half, places = fp.normalized(total_of_powers(powers, count))
        shares = fp.rescale_far(powers, fp.reciprocal(half), places + (limits.bits - 42))
        return minimum(shares, 2**limits.bits - 1) + limits.min

    def _from_int16(self, below: Term, count: int) -> Term:
        exponentials, reciprocals = int16_tables()
        # A difference that would overflow is far past the table's end.
        scaled = fp.rescale(
            -minimum(below, 2 ** min(30 - self.shift, 16)), self.multiplier, self.shift
        )
        powers = fp.interpolated(exponentials, clamp(scaled + 32767, -32768, 32767)).named("power")
        half, places = fp.normalized(_saturating_total(powers, count * 2**15))
        fraction = clamp((((half >> 13) + 1) >> 1) - 3 * 2**15, -32768, 32767)
        reciprocal = fp.interpolated(reciprocals, fraction).named("reciprocal")
        return clamp(((powers * reciprocal >> 29 - places) + 1) >> 1, 0, 32767)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (evaluate(self.formula(node).to(node.output.dtype), values),)


@cache
def int16_tables() -> tuple[Array, Array]:
    """exp over [-10, 0], and 1 / (1 + x) over [0, 1], in Q0.15."""
    result = (2 / 65535, 0)
    return (
        fp.interpolation_table(partial(apply, "exp"), (INT16_DIFFERENCE_SCALE, 32767), result),
        fp.interpolation_table(lambda x: 1 / (x + 1), (1 / 65535, -32768), result),
    )
