"""Formulas for functions of quantized tensors, each rounding where the reference does.

Each takes a `Call`, and raises ValueError for scales that its arithmetic cannot serve.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from nnkiln.ir import Tensor
from nnkiln.ir.ops import fixed_point as fp
from nnkiln.ir.ops.activation import Activation
from nnkiln.ir.ops.arithmetic import activation_range, conversion_requantization, mul_requantization
from nnkiln.ir.ops.conversion import dequantized
from nnkiln.ir.ops.fixed_point import centred, checked_split, rescale, rounding_shift, saturated
from nnkiln.ir.ops.formula import (
    INT32,
    Term,
    apply,
    clamp,
    extremes,
    look_up,
    magnitude,
    maximum,
    minimum,
    operand,
    round_saturating,
    select,
    wrapping,
)
from nnkiln.ir.ops.requantization import Requantization
from nnkiln.ir.ops.sigmoid_table import sigmoid_table


@dataclass(frozen=True)
class Call:
    inputs: tuple[Tensor, ...]
    output: Tensor
    activation: Activation = Activation.NONE
    parameter: float = 0.0

    @property
    def operands(self) -> list[Term]:
        return [operand(index, tensor.dtype) for index, tensor in enumerate(self.inputs)]

    @property
    def steps(self) -> Term:
        """The first input, less its zero point."""
        return centred(0, self.inputs[0]).named("value")

    def ratio(self, factor: float = 1.0) -> tuple[int, int]:
        """Split `factor` times the first input's scale over the output's."""
        return checked_split(self.inputs[0].scale * factor / self.output.scale)


def through_floats(call: Call, function: Callable[[Term], Term]) -> Term:
    """Where there is no integer method, 8 bits take the float function, and 16 interpolate it."""
    (source,), output = call.inputs, call.output
    if source.dtype.itemsize > 1:
        spans = ((tensor.scale, tensor.zero_point) for tensor in (source, output))
        return fp.interpolated(fp.interpolation_table(function, *spans), call.operands[0].to(INT32))
    low, high = (end - output.zero_point for end in extremes(output.dtype))
    reals = function(dequantized(source)) * float(1 / np.float32(output.scale))
    return round_saturating(reals, low, high) + output.zero_point


def clipped(call: Call, low: float, high: float) -> Term:
    bounds = activation_range(Activation((low, high)), call.output)
    return fp.stored(rescale(call.steps, *call.ratio()), call.output.zero_point, *bounds)


def absolute(call: Call) -> Term:
    return saturated(rescale(magnitude(call.steps), *call.ratio()), call.output)


def leaky_relu(call: Call) -> Term:
    x = call.steps
    below = rescale(x, *call.ratio(abs(call.parameter)))
    steps = select(x >= 0, rescale(x, *call.ratio()), -below if call.parameter < 0 else below)
    return saturated(steps, call.output)


def prelu_requantizations(source: Tensor, slopes: Tensor, output: Tensor) -> list[Requantization]:
    """For values from 0 up, and for the products of the others with their slopes."""
    return [
        conversion_requantization(source, output),
        mul_requantization(source, slopes, output, Activation.NONE),
    ]


def prelu(call: Call) -> Term:
    (source, slopes), x = call.inputs, call.steps
    above, below = prelu_requantizations(source, slopes, call.output)
    return select(x >= 0, fp.requantized(x, above), fp.requantized(x * centred(1, slopes), below))


def hard_swish(call: Call) -> Term:
    """In 16 bits: the input with 7 more bits, times a gate that rises from 0 at -3 to 1 at 3."""

    def times(value: Term, multiplier: int) -> Term:
        return (value * min((multiplier + 2**15) >> 16, 2**15 - 1) + 2**14) >> 15

    def raised(value: Term, bits: int) -> Term:
        return clamp(value * 2 ** min(bits, 16), -(2**15), 2**15 - 1) if bits > 0 else value

    fine = call.steps * 128
    multiplier, shift = call.ratio(1 / 128)
    if shift > 0:
        raise ValueError("its output scale is too small for its input's scale")
    slope, bits = checked_split(call.inputs[0].scale / 128 / (3 / 32768))
    gate = raised(times(raised(fine, bits - 1), slope), min(bits, 1))
    gate = (rounding_shift(gate, max(-bits, 0)) + 2**15) >> 1
    return saturated(rounding_shift(gate * times(fine, multiplier) / 2**15, -shift), call.output)


def _is(tensor: Tensor, dtype: str, steps: int, zero_point: int) -> bool:
    """The integer methods for LOGISTIC and TANH each assume one quantization of the output."""
    close = math.isclose(tensor.scale, 1 / steps, rel_tol=1e-3)
    return close and (tensor.dtype.name, tensor.zero_point) == (dtype, zero_point)


def _in_q4(call: Call, activation: Callable[[Term], Term]) -> Term:
    """Apply `activation` to the input in Q4.27. From about 15 on, the output saturates."""
    multiplier, shift = checked_split(min(call.inputs[0].scale * 2**27, 2**30 - 2))
    radius, x = math.floor(math.ldexp(15, 27 - shift)), call.steps
    inside = clamp(activation(rescale(x, multiplier, shift)), -128, 127)
    return select(x <= -min(radius, 256), -128, select(x >= min(radius, 256), 127, inside))


def _from_sigmoid_table(call: Call, doubled: bool) -> tuple[Term, Term]:
    """Give whether the input is negative, and the logistic of its magnitude, or of twice that.

    The result has 25 fraction bits, or 24 if `doubled`, and is interpolated in steps of 1/24.
    """
    scale = call.inputs[0].scale
    power = round(math.log2(scale))
    if abs(math.log2(scale) - power) < 1e-3 and -12 <= power <= -12 + doubled:
        multiplier, shift = 3 << (power + 12), 0
    else:
        shift = next((n for n in range(31) if scale * 12288 * 2**n > 32767 / 2), 31)
        multiplier = int(scale * 12288 * 2**shift)
    if multiplier >= 2**16:
        raise ValueError(f"its input scale {scale:g} is too large")

    table = sigmoid_table()
    x = ((call.steps * multiplier + (1 << shift >> 1)) >> shift).named("scaled")
    size, bits = magnitude(x).named("size"), 9 - doubled
    index = minimum(size >> bits, 254).named("index")
    low = look_up(table, index).to(INT32).named("base")
    between = low * 2**bits + (size & (2**bits - 1)) * (look_up(table, index + 1).to(INT32) - low)
    limit = 0xFFFF << 8 if doubled else 0x7FFF << 10
    return x < 0, select(size >= 255 << bits, limit, between).named("share")


def logistic(call: Call) -> Term:
    def activation(x: Term) -> Term:
        upper = fp.reciprocal(fp.half_of_one_plus(fp.exponential(-magnitude(x), 27)))
        share = select(x.equals(0), 2**30, select(x > 0, upper, fp.ONE - upper))
        return rounding_shift(share, 23) - 128

    if _is(call.output, "int8", 256, -128):
        return _in_q4(call, activation)
    if not _is(call.output, "int16", 2**15, 0):
        return through_floats(call, lambda x: apply("logistic", x))
    negative, share = _from_sigmoid_table(call, doubled=False)
    return select(negative, 2**25 + 511 - share, share + 512) >> 10


def tanh(call: Call) -> Term:
    def activation(x: Term) -> Term:
        # (1 - e) / (1 + e) is 2 / (1 + e) - 1. Reading the input as Q5.26 doubles it.
        half = fp.half_of_one_plus(fp.exponential(-magnitude(x), 26))
        size = rounding_shift(fp.twice_reciprocal(half) - 2**29, 22)
        return select(x < 0, -size, size)

    if _is(call.output, "int8", 128, 0):
        return _in_q4(call, activation)
    if not _is(call.output, "int16", 2**15, 0):
        return through_floats(call, lambda x: apply("tanh", x))
    negative, share = _from_sigmoid_table(call, doubled=True)
    return select(negative, 2**23 + 127 - share, share - (2**23 - 128)) >> 8


def logarithm(call: Call) -> Term:
    """Values of 0 and less give the lowest output."""
    lowest = (extremes(call.output.dtype)[0] - call.output.zero_point) * call.output.scale
    return through_floats(call, lambda x: select(x > 0, apply("log", x), lowest))


def square_root(call: Call) -> Term:
    """The reference truncates, and refuses a negative value. Here that gives 0."""
    steps = apply("floor", apply("sqrt", dequantized(call.inputs[0])) / call.output.scale)
    return saturated(round_saturating(steps, 0, 2**16), call.output)


def inverse_square_root(call: Call) -> Term:
    """The reference refuses a negative value. Here it gives the highest output, as 0 does."""
    multiplier, shift = checked_split(1 / (math.sqrt(call.inputs[0].scale) * call.output.scale))
    if shift < -11:
        raise ValueError("its output scale is too large for its input's scale")
    x = call.steps
    root, bits = fp.inverse_square_root(x)
    steps = rescale(apply("rescale", 1, root, bits + 20), multiplier, shift - 20)
    return select(x <= 0, extremes(call.output.dtype)[1], saturated(steps, call.output))


def divide(call: Call) -> Term:
    """The reference refuses a divisor of 0. Here that saturates, and 0 / 0 is 0."""
    dividend, divisor = (centred(index, tensor) for index, tensor in enumerate(call.inputs))
    above, below, output = (tensor.scale for tensor in (*call.inputs, call.output))
    multiplier, shift = checked_split(above / (below * output))
    if shift > 31 - 8 * call.output.dtype.itemsize:
        raise ValueError("its output scale is too small for its inputs' scales")
    dividend = select(divisor < 0, -dividend, dividend).named("dividend")
    half, places = fp.normalized(maximum(magnitude(divisor), 1))
    spare = (apply("leading_zeros", select(dividend < 0, -1 - dividend, dividend)) - 1).named(
        "spare"
    )
    quotient = rescale(dividend, fp.reciprocal(half), spare)
    steps = fp.rescale_far(quotient, multiplier, places - spare + (shift - 30))
    steps = select(divisor.equals(0), clamp(dividend, -1, 1) * 2**16, steps)
    return fp.stored(steps, call.output.zero_point, *activation_range(call.activation, call.output))


def squared_difference(call: Call) -> Term:
    bits = 7 if call.output.dtype.itemsize == 1 else 0
    common = 2 * max(tensor.scale for tensor in call.inputs)
    left, right = (
        rescale(centred(index, tensor) * 2**bits, *checked_split(tensor.scale / common))
        for index, tensor in enumerate(call.inputs)
    )
    square = wrapping(lambda gap: gap * gap, (left - right).named("difference"))
    scale = common * common / (4**bits * call.output.scale)
    return saturated(rescale(square, *checked_split(scale)), call.output)


def add_all(call: Call) -> Term:
    if len({tensor.quantization for tensor in call.inputs}) > 1:
        raise ValueError("its inputs differ in scale or zero point")
    return rescaled_sum(reduce(add, map(centred, range(len(call.inputs)), call.inputs)), call)


def rescaled_sum(steps: Term, call: Call) -> Term:
    """Store a sum of centred int8 inputs, as ADD_N and CUMSUM do.

    The reference raises the sum by 19 bits, and so overflows from 4,096 steps. Here a larger sum
    is raised by less.
    """
    multiplier, shift = checked_split(call.inputs[0].scale / call.output.scale / 2**19)
    if shift > -12:
        raise ValueError("its output scale is too small for its input's scale")
    steps = steps.named("steps")
    small = magnitude(steps) < 2**12
    fine = rescale(clamp(steps, -(2**12), 2**12 - 1) * 2**19, multiplier, shift)
    coarse = rescale(clamp(steps, -(2**22), 2**22) * 2, multiplier, shift + 18)
    return saturated(select(small, fine, coarse), call.output)


def compared(call: Call, comparison: Callable[[Term, Term], Term]) -> Term:
    """Compare real values that are rounded to 8 fraction bits."""
    return comparison(
        *(
            rescale(centred(index, tensor) * 256, *checked_split(tensor.scale))
            for index, tensor in enumerate(call.inputs)
        )
    )
