"""Conversions between real values and stored ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Tensor
from nnkiln.ir.ops.elementwise import Pointwise
from nnkiln.ir.ops.fixed_point import centred, requantized
from nnkiln.ir.ops.formula import (
    FLOAT32,
    INT32,
    Term,
    apply,
    extremes,
    minimum,
    operand,
    round_saturating,
    select,
)
from nnkiln.ir.ops.requantization import Requantization


def quantize_values(reals: Array, tensor: Tensor) -> Array:
    """Store real values as `tensor` does: divide in float32 and round halves away from zero.

    Values out of range saturate, and NaN becomes the zero point.
    """
    with np.errstate(all="ignore"):
        steps = (reals.astype(np.float32) / np.float32(tensor.scale)).astype(np.float64)
    rounded = np.nan_to_num(np.trunc(steps + np.copysign(0.5, steps)))
    limits = np.iinfo(tensor.dtype)
    stored = np.clip(rounded + tensor.zero_point, limits.min, limits.max)
    return np.asarray(stored).astype(tensor.dtype)


def dequantize_values(stored: Array, tensor: Tensor) -> Array:
    """Give the float32 values that `tensor`'s stored values stand for."""
    with np.errstate(over="ignore"):
        reals = tensor.scale * (stored.astype(np.float64) - tensor.zero_point)
        return np.asarray(reals).astype(np.float32)


def dequantize_constant(tensor: Tensor) -> Array:
    """Give the float32 values of a float16 constant, or of one that has any number of scales."""
    values = np.asarray(tensor.data).astype(np.float32)
    if (quantization := tensor.quantization) is None:
        return values
    shape = [-1 if axis == quantization.axis else 1 for axis in range(values.ndim)]
    pairs = np.array([quantization.scales, quantization.zero_points], np.float32)
    with np.errstate(over="ignore"):
        return np.asarray((values - pairs[1].reshape(shape)) * pairs[0].reshape(shape))


def dequantized(tensor: Tensor) -> Term:
    """The real value of the first operand."""
    return centred(0, tensor).to(FLOAT32) * tensor.scale


@dataclass(frozen=True)
class Quantize(Pointwise):
    """From floats, where `requantization` is None, or from integers of another scale or type."""

    name = "QUANTIZE"

    requantization: Requantization | None
    to_even: bool = False
    """Whether a float halfway between two steps takes the even one, as in ONNX."""

    def formula(self, node: Node) -> Term:
        (source,), output = node.inputs, node.output
        if self.requantization is not None:
            return requantized(centred(0, source), self.requantization)
        low, high = (end - output.zero_point for end in extremes(output.dtype))
        steps = operand(0, FLOAT32) / output.scale
        if not self.to_even:
            return round_saturating(steps, low, high) + output.zero_point
        steps = steps.named("steps")
        inside = select(steps > low, minimum(steps, high), low)
        return apply("round", inside).to(INT32) + output.zero_point


@dataclass(frozen=True)
class Dequantize(Pointwise):
    name = "DEQUANTIZE"

    def formula(self, node: Node) -> Term:
        return dequantized(node.inputs[0])
