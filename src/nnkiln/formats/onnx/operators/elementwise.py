"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from nnkiln.formats.network import Value, apply, clip, decompositions, where
from nnkiln.formats.onnx.container import computing_type, type_name
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir.ops import functions
from nnkiln.ir.ops.formula import extremes

_ROWS = {
    "Abs": "ABS",
    "Add": "ADD",
    "And": "LOGICAL_AND",
    "Ceil": "CEIL",
    "Cos": "COS",
    "Div": "DIV",
    "Equal": "EQUAL",
    "Exp": "EXP",
    "Floor": "FLOOR",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "HardSwish": "HARD_SWISH",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
    "Log": "LOG",
    "Mul": "MUL",
    "Neg": "NEG",
    "Not": "LOGICAL_NOT",
    "Or": "LOGICAL_OR",
    "Round": "ROUND",
    "Sigmoid": "LOGISTIC",
    "Sign": "SIGN",
    "Sin": "SIN",
    "Sqrt": "SQRT",
    "Sub": "SUB",
    "Tanh": "TANH",
    "Xor": "NOT_EQUAL",
}

_DECOMPOSITIONS: dict[str, Callable[[Value], Value]] = {
    "Acos": decompositions.arccos,
    "Acosh": lambda x: apply("LOG", x + apply("SQRT", x - 1) * apply("SQRT", x + 1)),
    "Asin": decompositions.arcsin,
    "Asinh": decompositions.arcsinh,
    "Atan": decompositions.arctan,
    "Atanh": lambda x: (decompositions.log1p(x) - decompositions.log1p(-x)) * 0.5,
    "Cosh": lambda x: (apply("EXP", x) + apply("EXP", -x)) * 0.5,
    "Erf": lambda x: decompositions.erf(x.astype(np.float32)).astype(x.dtype),
    "Expm1": decompositions.expm1,
    "IsNaN": lambda x: apply("NOT_EQUAL", x, x),
    "Log1p": decompositions.log1p,
    "Mish": lambda x: x * apply("TANH", decompositions.softplus(x)),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: clip(x, 0, math.inf),
    "Sinh": lambda x: (decompositions.expm1(x) - decompositions.expm1(-x)) * 0.5,
    "Softplus": decompositions.softplus,
    "Softsign": lambda x: x / (apply("ABS", x) + 1),
    "Tan": lambda x: apply("SIN", x) / apply("COS", x),
}


def _row(name: str, layer: Layer) -> Value:
    return apply(name, *layer.inputs)


def _decomposed(function: Callable[[Value], Value], layer: Layer) -> Value:
    return function(layer.x)


def _across(name: str, layer: Layer) -> Value:
    return reduce(partial(apply, name), layer.inputs)


def read_cast(layer: Layer) -> Value:
    """A narrow float is rounded to its own precision, and then held in a float32."""
    x, kind = layer.x.astype(computing_type(layer["to"])), type_name(layer["to"])
    return x.moved(functions.round_to_float(kind)) if kind in functions.ROUNDINGS else x


def read_clip(layer: Layer) -> Value:
    x, (lowest, highest) = layer.x, extremes(layer.x.dtype)
    low = layer.input(1, layer.get("min", lowest)).reshape(())
    high = layer.input(2, layer.get("max", highest)).reshape(())
    if low.data is None or high.data is None:
        return apply("MINIMUM", apply("MAXIMUM", x, low), high)
    first, last, largest = low.data.item(), high.data.item(), float(np.finfo(np.float32).max)
    return clip(
        x,
        first if first > max(lowest, -largest) else -math.inf,
        last if last < min(highest, largest) else math.inf,
    )


def read_power(layer: Layer) -> Value:
    base, exponent = layer.inputs
    if base.dtype.kind != "f":
        if exponent.dtype.kind != "f":
            return _whole_power(base, exponent.astype(np.int64))
        power = apply("POW", base.astype(np.float32), exponent)
        nearest = apply("ROUND", power)
        whole = apply("ABS", power - nearest) < apply("ABS", power) * 2.0**-21
        return where(whole, nearest, power).astype(base.dtype)
    if exponent.data is not None and exponent.size == 1:
        x = base.ranked(max(base.rank, exponent.rank))
        match exponent.data.item():
            case 1:
                return x
            case 2:
                return x * x
            case 3:
                return x * x * x
            case 0.5:
                return apply("SQRT", x)
            case -0.5:
                return apply("RSQRT", x)
            case -1:
                return 1 / x
    return apply("POW", base, exponent.astype(np.float32))


def _whole_power(base: Value, exponent: Value) -> Value:
    """By repeated squaring. Past 63 only the sign of a base of -1 is left to decide."""
    size = apply("ABS", exponent)
    size = where(size > 63, apply("FLOOR_MOD", size, 2) + 62, size)
    power, square = base.constant(1), base
    for bit in range(6):
        taken = apply("FLOOR_MOD", size / 2**bit, 2) > 0
        power, square = where(taken, power * square, power), square * square
    return where(exponent < 0, 1 / where(apply("ABS", base) > 1, 2, power), power)


def read_modulo(layer: Layer) -> Value:
    a, b = layer.inputs
    if not layer["fmod"]:
        return apply("FLOOR_MOD", a, b)
    if a.dtype.kind != "f":
        return a - a / b * b
    rest = apply("FLOOR_MOD", apply("ABS", a), apply("ABS", b))
    return where(a < 0, -rest, rest)


def read_prelu(layer: Layer) -> Value:
    x, slope = layer.inputs
    return apply("PRELU", x, slope) if x.dtype.kind == "f" else where(x < 0, x * slope, x)


def read_infinite(layer: Layer) -> Value:
    above, below = (
        layer.x.equals(sign * math.inf if layer[name] else math.nan)
        for name, sign in (("detect_positive", 1), ("detect_negative", -1))
    )
    return apply("LOGICAL_OR", above, below)


def read_dropout(layer: Layer) -> list[Value]:
    training = layer.item(2) is not None and layer.array(2, "training mode").any()
    if training and (layer.item(1) is None or layer.array(1, "ratio").any()):
        raise UnsupportedError("in training mode")
    kept = np.broadcast_to(True, layer.x.shape if layer.wants(1) else ())
    return [layer.x, layer.constant(kept, bool if layer.version >= 10 else layer.x.dtype)]


def read_gelu(layer: Layer) -> Value:
    return apply("GELU", layer.x, parameter=layer.choice("approximate", "none", "tanh") == "tanh")


IMPORTERS: dict[str, Importer] = {
    **{name: partial(_row, row) for name, row in _ROWS.items()},
    **{name: partial(_decomposed, function) for name, function in _DECOMPOSITIONS.items()},
    "Cast": read_cast,
    "CastLike": lambda layer: layer.x.astype(layer.input(1).dtype),
    "Celu": lambda layer: apply("ELU", layer.x / layer["alpha"]) * layer["alpha"],
    "Clip": read_clip,
    "Dropout": read_dropout,
    "Elu": lambda layer: decompositions.elu(layer.x, layer["alpha"]),
    "Gelu": read_gelu,
    "HardSigmoid": lambda layer: decompositions.hard_sigmoid(
        layer.x, layer["alpha"], layer["beta"]
    ),
    "IsInf": read_infinite,
    "LeakyRelu": lambda layer: apply("LEAKY_RELU", layer.x, parameter=layer["alpha"]),
    "Max": partial(_across, "MAXIMUM"),
    "Mean": lambda layer: _across("ADD", layer) / len(layer.items),
    "Min": partial(_across, "MINIMUM"),
    "Mod": read_modulo,
    "PRelu": read_prelu,
    "Pow": read_power,
    "Selu": lambda layer: decompositions.elu(layer.x, layer["alpha"]) * layer["gamma"],
    "Sum": partial(_across, "ADD"),
    "Swish": lambda layer: layer.x * apply("LOGISTIC", layer.x * layer["alpha"]),
    "ThresholdedRelu": lambda layer: where(layer.x > layer["alpha"], layer.x, 0),
    "Where": lambda layer: where(*layer.inputs),
}
