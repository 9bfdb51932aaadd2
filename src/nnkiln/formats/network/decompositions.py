"""Functions that TFLite lacks, spelled in those that it has, so that any graph can be written."""

from __future__ import annotations

import math

from nnkiln.formats.network.values import Value, apply, clip, where

_ARCTAN_TERMS = 9
"""Of its series, which then holds to float32's precision up to tan(pi/8)."""


def elu(x: Value, alpha: float) -> Value:
    unit = apply("ELU", x)
    return unit if alpha == 1 else apply("LEAKY_RELU", unit, parameter=alpha)


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return apply("RELU6", x * (6 * alpha) + 6 * beta) * (1 / 6)


def erf(x: Value) -> Value:
    """GELU(u) is u * (1 + erf(u / sqrt(2))) / 2."""
    size = clip(apply("ABS", x) * math.sqrt(2), 1e-20, 10)
    return apply("SIGN", x) * (apply("GELU", size) / size * 2 - 1)


def log1p(x: Value) -> Value:
    return where(apply("ABS", x) < 0.01, ((x / 3 - 0.5) * x + 1) * x, apply("LOG", x + 1))


def expm1(x: Value) -> Value:
    return where(apply("ABS", x) < 0.01, ((x / 6 + 0.5) * x + 1) * x, apply("EXP", x) - 1)


def softplus(x: Value) -> Value:
    return apply("RELU", x) - apply("LOG", apply("LOGISTIC", apply("ABS", x)))


def arcsinh(x: Value) -> Value:
    size = apply("ABS", x)
    near = log1p(size + size * size / (apply("SQRT", size * size + 1) + 1))
    return apply("SIGN", x) * where(size > 1e9, apply("LOG", size) + math.log(2), near)


def arctan(x: Value) -> Value:
    """Reflect into [0, 1], and halve the angle."""
    size = apply("ABS", x)
    ratio = apply("MINIMUM", size, 1 / size)
    half = ratio / (apply("SQRT", ratio * ratio + 1) + 1)
    square, series = half * half, x.constant(0)
    for term in reversed(range(_ARCTAN_TERMS)):
        series = 2 / (2 * term + 1) - series * square
    angle = series * half
    return apply("SIGN", x) * where(size > 1, math.pi / 2 - angle, angle)


def arcsin(x: Value) -> Value:
    return arctan(x / apply("SQRT", (1 - x) * (x + 1)))


def arccos(x: Value) -> Value:
    return arctan(apply("SQRT", (1 - x) / (x + 1))) * 2
