"""C expressions for sums, and for what takes them to stored values."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.syntax import linear, literal
from nnkiln.backend.kernels.unit import Unit
from nnkiln.ir.ops import Activation, Requantization
from nnkiln.ir.ops.requantization import Rounding, shorten

_RESCALERS = {
    Rounding.TWICE: "rescale",
    Rounding.ONCE: "rescale_once",
    Rounding.DOWN: "rescale_down",
    Rounding.WIDE: "rescale_wide",
}


@dataclass(frozen=True)
class Accumulator:
    """The C types of a sum of products. A 32-bit one is unsigned, so that it may wrap."""

    total: str
    factor: str

    @classmethod
    def of(cls, requantization: Requantization | None) -> Accumulator:
        if requantization is None:
            return cls("float", "float")
        return cls("int64_t" if requantization.rounding is Rounding.WIDE else "uint32_t", "int32_t")

    def start(self, name: str, bias: str) -> str:
        return f"{self.total} {name} = {bias if bias == '0' else self._converted(bias)};"

    def add(self, name: str, product: str) -> str:
        return f"{name} += {self._converted(product)};"

    def value(self, name: str) -> str:
        return f"(int32_t){name}" if self.total == "uint32_t" else name

    def _converted(self, value: str) -> str:
        return f"(uint32_t)({value})" if self.total == "uint32_t" else value


def activated(unit: Unit, value: str, activation: Activation) -> str:
    """Clamp a float."""
    if activation is Activation.RELU:
        return f"{unit.library('relu_f32')}({value})"
    return (
        clamped(unit, value, *activation.bounds) if math.isfinite(activation.bounds[1]) else value
    )


def clamped(unit: Unit, value: str, minimum: float, maximum: float) -> str:
    """Clamp a float if the bounds are floats, and else an integer."""
    name = unit.library("bound_f32" if isinstance(minimum, float) else "clamp")
    return f"{name}({value}, {literal(minimum)}, {literal(maximum)})"


def requantized(unit: Unit, requantization: Requantization, value: str, channel: str = "0") -> str:
    factors = np.array(requantization.multipliers, np.int32)
    if requantization.rounding is Rounding.WIDE:
        factors = shorten(factors.astype(np.int64)).astype(np.int16)
    multiplier, shift = str(factors[0]), str(requantization.shifts[0])
    if requantization.per_channel:
        multipliers = unit.constant("multipliers", factors)
        shifts = unit.constant("shifts", np.array(requantization.shifts, np.int8))
        multiplier, shift = f"{multipliers}[{channel}]", f"{shifts}[{channel}]"
    scaled = f"{unit.library(_RESCALERS[requantization.rounding])}({value}, {multiplier}, {shift})"
    # Clamping first keeps the addition from overflowing.
    zero_point = requantization.zero_point
    bounds = (requantization.minimum - zero_point, requantization.maximum - zero_point)
    return linear(clamped(unit, scaled, *bounds), zero_point)
