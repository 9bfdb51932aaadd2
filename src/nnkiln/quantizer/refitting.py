"""Give one integer layer fewer bits, so that its sums stay as near as they can to what they were.

The weights are first refitted by least squares, from the inputs that the layer now gets to the sums
that it used to make. That undoes part of the error of the layers before it. They are then rounded
with error compensation, for several clippings, and the bias takes up the mean of what is left.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, Node, Quantization, Tensor, ops
from nnkiln.ir.ops.arithmetic import convolution_requantization
from nnkiln.quantizer.rounding import Moments, im2col, sum_shape

WIDTHS = (2, 3, 4, 5, 6)
"""The compiler packs weights whose values need only so many bits."""
FULL_WIDTH = 8

_CLIPPINGS = np.array([0.8, 0.9, 1, 1.1, 1.25])
"""The steps to try, as multiples of the best for plain rounding."""
_MOST_ROWS, _MOST_INPUTS = 16384, 2**23
_MOST_BIAS = 2**30

Use = tuple[Node, Array, Array]
"""A node, and for each sample the stored values that it used to read and that it reads now."""


def can_narrow(node: Node) -> bool:
    if not isinstance(node.op, ops.Conv2D | ops.DepthwiseConv2D | ops.FullyConnected):
        return False
    source, weights, _ = node.inputs
    constant = source.data is None and weights.data is not None
    return (
        constant
        and bool(node.op.requantization)
        and weights.dtype == np.int8
        and not weights.zero_point
    )


def width_of(weights: Tensor) -> int:
    """The bits that its values need."""
    data = np.asarray(weights.data).astype(int)
    return next((bits for bits in WIDTHS if np.ptp(np.append(data, 0)) < 2**bits), FULL_WIDTH)


class Refit:
    """For one node, or several that share their weights, as the steps of an unrolled loop do."""

    def __init__(self, uses: Sequence[Use]) -> None:
        self._node = node = uses[0][0]
        self._groups, depth = sum_shape(node)
        exact = _rows(node, ops.dequantize_constant(node.inputs[1]))
        self._moments = Moments.of(node, 4)
        self._strengths = np.zeros((self._groups, 1, depth))
        self._means = {}
        pull = np.zeros((self._groups, depth, len(exact) // self._groups))
        for each, before, now in uses:
            old, new = (_inputs(each, values, len(uses)) for values in (before, now))
            means = [rows.mean(1, keepdims=True) for rows in (old, new)]
            self._means[each] = means
            old, new = old - means[0], new - means[1]
            self._strengths += np.square(new).mean(1, keepdims=True)
            if self._moments:
                self._moments.add_rows(new)
                if before is not now:
                    pull += new.swapaxes(1, 2) @ ((old - new) @ self._grouped(exact).swapaxes(1, 2))
        self._exact = self._fitted = exact
        if self._moments and pull.any():
            change = np.linalg.solve(self._moments.damped(), pull)
            self._fitted = exact + change.swapaxes(1, 2).reshape(exact.shape)

    def plain_error(self, bits: int) -> float:
        """Roughly the squared error of the sums with plain rounding, to compare widths by."""
        return float(self._best_steps(bits)[1].sum())

    def nodes(self, bits: int, quickly: bool = False) -> dict[Node, Node]:
        """What becomes of each use. A width that the weights have already keeps their scales."""
        node, weights = self._node, self._node.inputs[1]
        assert isinstance(node.op, ops.WeightedSum) and weights.quantization
        axis, data = node.op.channel_axis, np.asarray(weights.data)
        if bits >= width_of(weights):
            scales = np.broadcast_to(weights.quantization.scales, len(self._exact))
            steps, _ = self._rounded(scales[:, None], min(data.min(), 0), max(data.max(), 0))
        else:
            tried = self._best_steps(bits)[0][:, None] * (np.ones(1) if quickly else _CLIPPINGS)
            tried = np.maximum(tried, self._least_steps()[:, None]).astype(np.float32)
            steps, scales = self._rounded(tried, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
            quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)
            weights = Tensor(weights.name, weights.shape, weights.dtype, quantization)
        laid = steps.astype(np.int8).reshape(np.moveaxis(data, axis, 0).shape)
        weights = replace(weights, data=np.moveaxis(laid, 0, axis))
        return {each: self._with(each, weights, steps, scales) for each in self._means}

    def _with(self, node: Node, weights: Tensor, steps: Array, scales: Array) -> Node:
        op, (source, _, bias), (old, new) = node.op, node.inputs, self._means[node]
        assert isinstance(op, ops.Conv2D | ops.DepthwiseConv2D | ops.FullyConnected)
        assert op.requantization
        drift = old * self._grouped(self._exact) - new * self._grouped(steps * scales[:, None])
        sums = np.rint((_real_bias(node) + drift.sum(2).ravel()) / source.scale / scales)
        most = np.iinfo(bias.dtype).max
        bias = replace(bias, data=np.clip(sums, -most, most).astype(bias.dtype))
        requantization = convolution_requantization(
            source, weights, node.output, op.activation, op.requantization.rounding
        )
        return replace(
            node, op=replace(op, requantization=requantization), inputs=(source, weights, bias)
        )

    def _grouped(self, rows: Array) -> Array:
        return rows.reshape(self._groups, -1, rows.shape[-1])

    def _least_steps(self) -> Array:
        """With finer ones a bias would overflow, or a channel of zeros would have no scale."""
        biases = [abs(_real_bias(node)) / node.inputs[0].scale for node in self._means]
        return np.asarray(np.maximum(np.max(biases, 0) / _MOST_BIAS, 1e-30))

    def _best_steps(self, bits: int) -> tuple[Array, Array]:
        """For each channel, the step of least error with plain rounding, and that error."""
        rows, half = self._fitted, 2 ** (bits - 1)
        widest = np.maximum(rows.max(1) / (half - 1), -rows.min(1) / half)
        widest = np.maximum(widest, (widest.max() or 1) * 2**-20)
        tried = widest * np.geomspace(1, 1 / (2 + 2 * (bits < 4)), 12)[:, None]
        strengths = self._strengths + self._strengths.mean(2, keepdims=True) / 100 + 1e-30
        errors = []
        for step in tried[..., None]:
            missed = np.clip(np.rint(rows / step), -half, half - 1) * step - rows
            errors.append((self._grouped(missed) ** 2 * strengths).sum(2).ravel())
        return tried[np.argmin(errors, 0), np.arange(len(rows))], np.min(errors, 0)

    def _rounded(self, tried: Array, least: int, most: int) -> tuple[Array, Array]:
        """Give the weights, and for each channel the best of the scales in its row of `tried`."""
        wanted = self._fitted[:, None] / tried[..., None]
        if self._moments:
            steps = self._moments.compensated(wanted, least, most)
            missed = self._grouped(steps - wanted)
            errors = (missed @ self._moments.damped() * missed).sum(2)
        else:
            steps = np.clip(np.rint(wanted), least, most)
            errors = (self._grouped(steps - wanted) ** 2 * self._strengths).sum(2)
        best = (
            np.arange(len(tried)),
            (errors.reshape(tried.shape) * np.float64(tried) ** 2).argmin(1),
        )
        return steps[best], tried[best].astype(np.float64)


def _rows(node: Node, weights: Array) -> Array:
    assert isinstance(node.op, ops.WeightedSum)
    channels = np.moveaxis(weights, node.op.channel_axis, 0)
    return channels.reshape(len(channels), -1).astype(np.float64)


def _real_bias(node: Node) -> Array:
    source, weights, bias = node.inputs
    assert weights.quantization
    return np.asarray(np.asarray(bias.data) * source.scale * np.array(weights.quantization.scales))


def _inputs(node: Node, stored: Array, uses: int) -> Array:
    """The real inputs of some of the node's sums: the same ones on every call."""
    source, (groups, depth) = node.inputs[0], sum_shape(node)
    count = len(stored) * node.output.size // node.inputs[2].size
    most = max(min(_MOST_ROWS // uses, _MOST_INPUTS // (groups * depth)), 256)
    pixels = np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
    centred = stored.reshape(-1, *source.shape[1:]).astype(np.int16) - np.int16(source.zero_point)
    return im2col(node, centred, pixels) * source.scale
