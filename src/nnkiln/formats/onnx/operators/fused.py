"""The operators that onnxruntime's optimizer leaves in a file, as the standard ones they fuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkiln.formats.network import Value, apply, clip, matmul
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.reading import UnsupportedError

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
"""With the names of their parameters."""


def _real(layer: Layer, name: str, default: float) -> float:
    if not isinstance(value := layer.get(name, default), float | int):
        raise ValueError(f"its attribute {name!r} has the wrong type")
    return float(value)


def _unfused(layer: Layer, operator: str, inputs: int) -> Value:
    own = {k: v for k, v in layer.attributes.items() if not k.startswith("activation")}
    return layer.scope.call(operator, layer.items[:inputs], own)


def _activated(layer: Layer, value: Value, parameters: dict[str, Any]) -> Value:
    if layer["activation"] is None:
        return value
    if (name := str(layer["activation"])) not in _ACTIVATIONS:
        raise UnsupportedError(f"with the activation {name[:40]!r}")
    return layer.scope.call(name, [value], parameters)


def read_conv(layer: Layer) -> Value:
    value, addend = _unfused(layer, "Conv", 3), layer.optional(3)
    value = value if addend is None else value + addend
    given = np.ravel(layer.get("activation_params", ())).astype(float).tolist()
    if layer["activation"] == "Clip":
        return clip(value, given[0], given[1])
    names: Sequence[str] = _ACTIVATIONS.get(str(layer["activation"]), ())
    return _activated(layer, value, dict(zip(names, given, strict=False)))


def read_gemm(layer: Layer) -> Value:
    names = _ACTIVATIONS.get(str(layer["activation"]), ())
    given = {name: layer[f"activation_{name}"] for name in names}
    parameters = {name: value for name, value in given.items() if value is not None}
    return _activated(layer, _unfused(layer, "Gemm", 3), parameters)


def read_matmul(layer: Layer) -> Value:
    def operand(position: int, letter: str) -> Value:
        value = layer.input(position)
        value = value.moveaxis(0, -2) if layer[f"transBatch{letter}"] else value
        return value.moveaxis(-2, -1) if layer[f"trans{letter}"] and value.rank > 1 else value

    return matmul(operand(0, "A"), operand(1, "B")) * _real(layer, "alpha", 1)


def _gelu(layer: Layer, approximate: bool = False) -> Value:
    return apply("GELU", layer.x + layer.input(1, 0), parameter=approximate)


def read_skip_normalization(layer: Layer, operator: str, factors: int) -> list[Value]:
    """Its second and third outputs are for training, and no runtime's optimizer names them."""
    if layer.wants(1) or layer.wants(2):
        raise UnsupportedError("whose statistics are read")
    total = layer.x + layer.input(1) + layer.input(2 + factors, 0)
    epsilon = {"epsilon": _real(layer, "epsilon", 1e-12)}
    result = layer.scope.call(operator, [total, *layer.items[2 : 2 + factors]], epsilon)
    return [result, result, result, total]


_IMPORTERS: dict[str, Importer] = {
    "BiasGelu": _gelu,
    "FastGelu": lambda layer: _gelu(layer, approximate=True),
    "FusedConv": read_conv,
    "FusedGemm": read_gemm,
    "FusedMatMul": read_matmul,
    "Gelu": _gelu,
    "QuickGelu": lambda layer: layer.x * apply("LOGISTIC", layer.x * _real(layer, "alpha", 1.702)),
    "SkipLayerNormalization": lambda layer: read_skip_normalization(layer, "LayerNormalization", 2),
    "SkipSimplifiedLayerNormalization": lambda layer: read_skip_normalization(
        layer, "RMSNormalization", 1
    ),
}
IMPORTERS = {f"com.microsoft.{name}": importer for name, importer in _IMPORTERS.items()}
IMPORTERS["SimplifiedLayerNormalization"] = lambda layer: _unfused(layer, "RMSNormalization", 2)
