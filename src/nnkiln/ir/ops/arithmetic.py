"""Derive an operator's integer arithmetic from its tensors' scales, as TFLite Micro does.

Scales are float32 values. Where a product is rounded decides the last bits of a multiplier, and
so now and then an output; each function rounds where the reference does. Each raises ValueError
for scales that 32-bit arithmetic cannot serve.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkiln.ir import Tensor
from nnkiln.ir.ops.activation import Activation
from nnkiln.ir.ops.conversion import quantize_values
from nnkiln.ir.ops.elementwise import AddArithmetic
from nnkiln.ir.ops.requantization import MOST_WIDE_SHIFT, Requantization, Rounding, split_scale
from nnkiln.ir.ops.softmax import DIFFERENCE_FRACTION_BITS, Softmax

_ADD_LEFT_SHIFTS = {1: 20, 2: 15}
"""By the bytes in an element."""


def activation_range(activation: Activation, output: Tensor) -> tuple[int, int]:
    """Give the lowest and highest stored value that `activation` lets through."""
    lowest, highest = quantize_values(np.array(activation.bounds), output)
    return int(lowest), int(highest)


def weighted_rounding(source: Tensor, bias: Tensor, dense: bool) -> Rounding:
    """TFLite Micro has no uint8 layers, so those follow LiteRT, whose dense layer rounds once."""
    if source.dtype == np.int16 and bias.dtype != np.int32:
        return Rounding.WIDE
    return Rounding.ONCE if dense and source.dtype == np.uint8 else Rounding.TWICE


def convolution_requantization(
    source: Tensor,
    weights: Tensor,
    output: Tensor,
    activation: Activation,
    rounding: Rounding = Rounding.TWICE,
) -> Requantization:
    """For dense layers too.

    Some TFLite Micro releases round a dense layer's lone weight scale times its input scale to
    float32. The wheel that we agree with keeps the product in double, as it does for convolutions.
    """
    scales = weights.quantization.scales if weights.quantization else (1.0,)
    found = _requantization([source.scale * scale for scale in scales], output, activation)
    if rounding is Rounding.WIDE and max(found.shifts) > MOST_WIDE_SHIFT:
        raise ValueError(f"its output scale {output.scale:g} is too small for its inputs' scales")
    return replace(found, rounding=rounding)


def add_arithmetic(
    left: Tensor, right: Tensor, output: Tensor, activation: Activation, subtracts: bool = False
) -> AddArithmetic:
    common, bits = 2 * max(left.scale, right.scale), _ADD_LEFT_SHIFTS[output.dtype.itemsize]
    multipliers, shifts = zip(*(split_scale(t.scale / common) for t in (left, right)), strict=True)
    requantization = _requantization([common / 2**bits], output, activation)
    if requantization.shifts[0] > 0:
        raise ValueError(f"its output scale {output.scale:g} is too small for its inputs' scales")
    return AddArithmetic(bits, multipliers, shifts, requantization, subtracts)


def mul_requantization(
    left: Tensor, right: Tensor, output: Tensor, activation: Activation
) -> Requantization:
    return _requantization([left.scale * right.scale], output, activation)


def conversion_requantization(source: Tensor, output: Tensor) -> Requantization:
    """From one integer tensor's centred values to another's stored ones."""
    return _requantization([source.scale], output, Activation.NONE)


def mean_requantization(source: Tensor, output: Tensor, axes: Sequence[int]) -> Requantization:
    """Fold the division by the count into the multiplier, which may then fall below 2**30."""
    count = math.prod(source.shape[axis] for axis in axes)
    undivided = conversion_requantization(source, output)
    (multiplier,), (shift,) = undivided.multipliers, undivided.shifts
    bits = min(count.bit_length() - 1, 31 + shift)
    return replace(undivided, multipliers=((multiplier << bits) // count,), shifts=(shift - bits,))


def integer_softmax(source: Tensor, beta: float) -> Softmax:
    scale = beta * source.scale * 2**DIFFERENCE_FRACTION_BITS
    if not scale > 1:
        raise ValueError(f"beta {beta:g} times its input scale {source.scale:g} is too small")
    return Softmax(beta, *split_scale(min(scale, 2**31 - 1)))


def _requantization(
    accumulator_scales: Sequence[float], output: Tensor, activation: Activation
) -> Requantization:
    scales = [scale / output.scale for scale in accumulator_scales]
    if max(map(abs, scales)) >= 2**30 - 1:
        raise ValueError(f"its output scale {output.scale:g} is too small for its inputs' scales")
    return Requantization.from_scales(
        scales, output.zero_point, *activation_range(activation, output)
    )
