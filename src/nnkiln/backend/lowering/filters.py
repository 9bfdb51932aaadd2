"""A layer's constant weights and arithmetic, from which its core operators are made."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.ir import Array, Tensor
from nnkiln.ir.ops import Activation, Requantization, Window

_FEWEST_HALVED = 256
"""Fewer float weights than this would not repay the code that widens them."""


@dataclass(frozen=True, eq=False)
class Filter:
    source: Tensor
    weights: Tensor
    bias: Array
    activation: Activation
    requantization: Requantization | None
    weight_bits: int = 8

    def operator(self, window: Window, weights: Array, groups: int) -> core.Windowed:
        """`weights` is any of the stored ones, arranged as the core has them."""
        depthwise = groups == len(weights) > 1 and weights.shape[3] == 1
        if self.requantization is None:
            scales = None
            if quantization := self.weights.quantization:
                scales = np.resize(np.array(quantization.scales, np.float32), len(weights))
            kind = core.FloatDepthwise if depthwise else core.FloatConvolution
            arithmetic = (self.bias, scales, self.activation, self.weight_bits)
            # Depthwise weights are few, and each would be widened anew for every product.
            return kind(window, weights if depthwise else _narrowest(weights), *arithmetic, groups)

        # Moving uint8 weights and their zero point down alike changes no product.
        lowered = 128 if weights.dtype == np.uint8 else 0
        signed = (weights.astype(np.int16) - lowered).astype(np.int8)
        fields = (window, signed, self.bias, self.source.zero_point, self.requantization)
        dtype, bits = self.source.dtype, self.weight_bits
        zero = self.weights.zero_point - lowered
        if depthwise:
            return core.Depthwise(*fields, dtype=dtype, weight_zero_point=zero, weight_bits=bits)
        return core.Convolution(
            *fields, groups, dtype=dtype, weight_zero_point=zero, weight_bits=bits
        )


def _narrowest(weights: Array) -> Array:
    """Weights that were exported as float16 go back to it, which loses nothing."""
    if weights.dtype.kind != "f" or weights.size < _FEWEST_HALVED:
        return weights
    with np.errstate(all="ignore"):
        halved = weights.astype(np.float16)
    return halved if np.isfinite(halved).all() and np.array_equal(halved, weights) else weights
