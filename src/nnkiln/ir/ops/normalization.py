"""The first layer of a network that was trained in integers: from measurements to whole numbers."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.ir import Node
from nnkiln.ir.ops.elementwise import Pointwise
from nnkiln.ir.ops.formula import FLOAT32, INT32, Term, apply, minimum, operand, select


@dataclass(frozen=True)
class Normalize(Pointwise):
    """`clip(floor((x + bias) * scale), low, high)` in float32, of its three inputs in that order.

    The output has a scale of 1. NaN gives `low`.
    """

    name = "NORMALIZE"

    low: int
    high: int

    def formula(self, node: Node) -> Term:
        x, bias, scale = (operand(index, FLOAT32) for index in range(3))
        scaled = ((x + bias) * scale).named("scaled")
        inside = select(scaled > self.low, minimum(scaled, self.high), self.low)
        return apply("floor", inside).to(INT32) + node.output.zero_point
