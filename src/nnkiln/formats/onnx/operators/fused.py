"""The operators that onnxruntime's optimizer leaves in a file, as the standard ones they fuse."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network import (
    Value,
    apply,
    arange,
    broadcast_to,
    clip,
    matmul,
    reduce,
    softmax,
    take,
    where,
)
from nnkiln.formats.onnx.layer import Importer, Item, Layer, as_value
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


def _keys_seen(layer: Layer, mask: Value, steps: int) -> Value:
    """A mask holds each row's length, or else a flag for each key, perhaps for each query too."""
    if mask.shape == layer.x.shape[:1]:
        return mask.reshape((-1, 1, 1, 1)) > arange(steps)
    if mask.rank not in (2, 3) or mask.shape[-1] != steps:
        raise UnsupportedError(f"with a mask of shape {mask.shape}")
    return mask.reshape((mask.shape[0], 1, -1, steps)) > 0


def read_attention(layer: Layer) -> Value:
    """Self-attention, with the three projections side by side in one matrix."""
    if layer.item(4) is not None or layer.wants(1) or layer["do_rotary"]:
        raise UnsupportedError("with a past or a rotary embedding")
    x, weights, heads = layer.x, layer.input(1), int(_real(layer, "num_heads", 1))
    batch, steps, _ = x.shape
    widths = layer.get("qkv_hidden_sizes", [weights.shape[-1] // 3] * 3)
    if not isinstance(widths, list) or list(map(type, widths)) != [int] * 3:
        raise ValueError("its qkv_hidden_sizes must be three integers")
    bias = broadcast_to(layer.input(2, 0), weights.shape[-1:])
    query, key, value = (
        (matmul(x, weights[:, start:end]) + bias[start:end])
        .reshape((batch, steps, heads, -1))
        .transpose((0, 2, 1, 3))
        for start, end in pairwise(accumulate(widths, initial=0))
    )
    scale = _real(layer, "scale", 0) or query.shape[-1] ** -0.5
    scores = matmul(query, key.moveaxis(-2, -1)) * scale + layer.input(5, 0)
    if (mask := layer.optional(3)) is not None:
        hidden = _real(layer, "mask_filter_value", -10000)
        scores = scores + where(_keys_seen(layer, mask, steps), scores.constant(0), hidden)
    if layer["unidirectional"]:
        check_shape((steps, steps), "a causal mask")
        scores = scores + np.triu(np.full((steps, steps), np.finfo(np.float32).min), 1)
    mixed = matmul(softmax(scores, -1), value)
    return mixed.transpose((0, 2, 1, 3)).reshape((batch, steps, -1))


def read_embedding(layer: Layer) -> list[Value]:
    """BERT's first layer. Its second output is each row's length, which Attention takes."""
    words, places = layer.x, layer.input(8, arange(layer.x.shape[-1]))
    total = take(layer.input(2), words, 0) + take(layer.input(3), places, 0)
    if (segments := layer.optional(1)) is not None:
        total = total + take(layer.input(4), segments, 0)
    epsilon = {"epsilon": _real(layer, "epsilon", 1e-12)}
    result = layer.scope.call("LayerNormalization", [total, *layer.items[5:7]], epsilon)
    mask = layer.input(7, np.zeros(words.shape))
    return [result, reduce("SUM", mask.equals(1).astype(np.int32), [-1]), total]


def _integer_product(layer: Layer, operands: Sequence[Item | None], bias: int) -> Value:
    """The operands are both matrices, then their scales, then their zero points."""
    a, b, a_scale, b_scale, *zero_points = operands
    if a_scale is None or b_scale is None:
        raise ValueError("it lacks a scale")
    sums = layer.scope.call("MatMulInteger", [a, b, *zero_points], {}).astype(np.float32)
    product, addend = sums * (as_value(a_scale) * as_value(b_scale)), layer.optional(bias)
    return product if addend is None else product + addend


def read_dynamic_product(layer: Layer) -> Value:
    a, scale, zero_point = layer.scope.call_all("DynamicQuantizeLinear", [layer.x], {}, 3)
    return _integer_product(
        layer, [a, layer.item(1), scale, layer.item(2), zero_point, layer.item(3)], 4
    )


_IMPORTERS: dict[str, Importer] = {
    "Attention": read_attention,
    "BiasGelu": _gelu,
    "DynamicQuantizeMatMul": read_dynamic_product,
    "EmbedLayerNormalization": read_embedding,
    "FastGelu": lambda layer: _gelu(layer, approximate=True),
    "FusedConv": read_conv,
    "FusedGemm": read_gemm,
    "FusedMatMul": read_matmul,
    "Gelu": _gelu,
    "MatMulIntegerToFloat": lambda layer: _integer_product(layer, layer.items[:6], 6),
    "QuickGelu": lambda layer: layer.x * apply("LOGISTIC", layer.x * _real(layer, "alpha", 1.702)),
    "SkipLayerNormalization": lambda layer: read_skip_normalization(layer, "LayerNormalization", 2),
    "SkipSimplifiedLayerNormalization": lambda layer: read_skip_normalization(
        layer, "RMSNormalization", 1
    ),
}
IMPORTERS = {f"com.microsoft.{name}": importer for name, importer in _IMPORTERS.items()}
IMPORTERS["SimplifiedLayerNormalization"] = lambda layer: _unfused(layer, "RMSNormalization", 2)
