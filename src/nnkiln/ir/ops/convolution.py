"""Weighted sums: convolutions and dense layers. Each reads an input, weights and a bias."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops.activation import Activation
from nnkiln.ir.ops.requantization import Requantization
from nnkiln.ir.ops.sliding import output_shape, taps
from nnkiln.ir.ops.window import Axis, Window
from nnkiln.ir.traits import COMPUTES


def centred_values(stored: Array, tensor: Tensor, real: bool) -> Array:
    """Take away the zero point, in float64. If `real`, multiply by the scales too."""
    with np.errstate(invalid="ignore"):
        centred = stored.astype(np.float64) - tensor.zero_point
    if real and tensor.quantization:
        later = max(stored.ndim - 1 - tensor.quantization.axis, 0)
        centred *= np.reshape(tensor.quantization.scales, (-1, *[1] * later))
    return centred


class WeightedSum(Operator):
    """Sum products of centred inputs and weights, add the bias, then requantize or clamp.

    A layer with float inputs and integer weights computes with the weights' real values.
    """

    traits = COMPUTES

    channel_axis: ClassVar[int] = 0
    """The weights' axis of output channels."""

    activation: Activation
    requantization: Requantization | None
    weight_bits: int
    """4 if int8 weights need no more, and are to stay packed."""

    @abstractmethod
    def accumulate(self, centred: Array, weights: Array) -> Array:
        """Sum the products, in float64, with the output channel last."""

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        # A float64 holds every sum of integer products exactly, and lets BLAS do the work.
        real = self.requantization is None
        centred, weights = (centred_values(values[i], node.inputs[i], real) for i in (0, 1))
        with np.errstate(all="ignore"):
            result = self.epilogue(self.accumulate(centred, weights) + values[2])
            return (result.astype(node.output.dtype).reshape(node.output.shape),)

    def epilogue(self, sums: Array) -> Array:
        """Give the output's values for these sums, which include the bias."""
        if self.requantization is None:
            return self.activation.apply(sums)
        return self.requantization.apply(sums.astype(np.int64))

    def macs(self, node: Node) -> int:
        return node.output.size * (node.inputs[1].size // node.output.shape[-1])


@dataclass(frozen=True)
class Conv2D(WeightedSum):
    """Weights are (output channel, row, column, input channel within the group)."""

    name = "CONV_2D"

    window: Window
    groups: int
    activation: Activation
    requantization: Requantization | None
    weight_bits: int = 8

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        image, weights, bias = inputs
        _check_kernel(self.window, weights)
        channels = weights.shape[0]
        shape = output_shape(self.window, image.shape, channels)
        if weights.shape[3] * self.groups != image.shape[3] or channels % self.groups:
            raise ValueError(
                f"weights of shape {weights.shape} do not suit {image.shape[3]} input channels"
            )
        _check_bias(bias, channels)
        return (shape,)

    def accumulate(self, centred: Array, weights: Array) -> Array:
        channels, rows, columns, depth = weights.shape
        grouped = weights.reshape(self.groups, -1, rows, columns, depth)
        matrices = np.ascontiguousarray(grouped.transpose(2, 3, 0, 4, 1))
        sums: Array = np.zeros(())
        for row, column, pixels in taps(self.window, centred):
            sums = sums + (
                pixels.reshape(-1, self.groups, depth).swapaxes(0, 1) @ matrices[row, column]
            )
        return sums.swapaxes(0, 1).reshape(output_shape(self.window, centred.shape, channels))


@dataclass(frozen=True)
class DepthwiseConv2D(WeightedSum):
    """Weights are (1, row, column, output channel); output `o` reads input `o // multiplier`."""

    name = "DEPTHWISE_CONV_2D"
    channel_axis = 3

    window: Window
    activation: Activation
    requantization: Requantization | None
    weight_bits: int = 8

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        image, weights, bias = inputs
        _check_kernel(self.window, weights)
        channels = weights.shape[3]
        shape = output_shape(self.window, image.shape, channels)
        if weights.shape[0] != 1 or channels % image.shape[3]:
            raise ValueError(
                f"weights of shape {weights.shape} do not suit {image.shape[3]} input channels"
            )
        _check_bias(bias, channels)
        return (shape,)

    def accumulate(self, centred: Array, weights: Array) -> Array:
        repeated = np.repeat(centred, weights.shape[3] // centred.shape[3], axis=3)
        sums = np.zeros(output_shape(self.window, repeated.shape))
        for row, column, pixels in taps(self.window, repeated):
            sums += pixels * weights[0, row, column]
        return sums


@dataclass(frozen=True)
class FullyConnected(WeightedSum):
    """Weights are (output, input). The input is read as rows of the weights' length."""

    name = "FULLY_CONNECTED"

    keep_dims: bool
    activation: Activation
    requantization: Requantization | None
    weight_bits: int = 8

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        rows, weights, bias = inputs
        if len(weights.shape) != 2:
            raise ValueError(f"its weights must have 2 dimensions, but have shape {weights.shape}")
        units, depth = weights.shape
        if rows.size % depth or (self.keep_dims and rows.shape[-1:] != (depth,)):
            raise ValueError(
                f"weights of shape {weights.shape} do not suit an input of shape {rows.shape}"
            )
        _check_bias(bias, units)
        return ((*rows.shape[:-1], units) if self.keep_dims else (rows.size // depth, units),)

    def accumulate(self, centred: Array, weights: Array) -> Array:
        return centred.reshape(-1, weights.shape[1]) @ weights.T


@dataclass(frozen=True)
class TransposeConv2D(WeightedSum):
    """Each input pixel adds to the output pixels that `window` would read at its position.

    Weights are (output channel, row, column, input channel).
    """

    name = "TRANSPOSE_CONV"

    window: Window
    size: tuple[int, int]
    """The output's height and width."""
    activation: Activation
    requantization: Requantization | None
    weight_bits: int = 8

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        image, weights, bias = inputs
        _check_kernel(self.window, weights)
        if len(image.shape) != 4 or weights.shape[3] != image.shape[3]:
            raise ValueError(
                f"weights of shape {weights.shape} do not suit an input of shape {image.shape}"
            )
        _check_bias(bias, weights.shape[0])
        shape = (image.shape[0], *self.size, weights.shape[0])
        output_shape(self.window, shape)
        return (shape,)

    def accumulate(self, centred: Array, weights: Array) -> Array:
        sums = np.zeros((len(centred), *self.size, len(weights)))
        rows = _landings(self.window.rows, centred.shape[1], self.size[0])
        columns = _landings(self.window.columns, centred.shape[2], self.size[1])
        for (row, from_rows, to_rows), (column, from_columns, to_columns) in product(rows, columns):
            pixels = centred[:, from_rows, from_columns]
            sums[:, to_rows, to_columns] += pixels @ weights[:, row, column].T
        return sums

    def macs(self, node: Node) -> int:
        image, weights, _ = node.inputs
        return image.size // image.shape[3] * weights.size


def _landings(axis: Axis, length: int, outputs: int) -> Iterator[tuple[int, slice, slice]]:
    """For each tap, the inputs that it sends inside the output, and where."""
    for tap in range(axis.taps):
        start = tap - axis.before
        first, end = max(-(start // axis.stride), 0), -((start - outputs) // axis.stride)
        if first < (end := min(end, length)):
            ends = (start + first * axis.stride, start + end * axis.stride)
            yield tap, slice(first, end), slice(*ends, axis.stride)


def _check_kernel(window: Window, weights: Tensor) -> None:
    kernel = (window.rows.taps, window.columns.taps)
    if len(weights.shape) != 4 or weights.shape[1:3] != kernel:
        raise ValueError(f"weights of shape {weights.shape} do not suit a {kernel} kernel")


def _check_bias(bias: Tensor, channels: int) -> None:
    if bias.shape != (channels,):
        raise ValueError(f"a bias of shape {bias.shape} does not suit {channels} output channels")
