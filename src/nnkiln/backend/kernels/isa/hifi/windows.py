"""Convolutions and dense layers."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.hifi.input_packing import StagedKernel, aligned
from nnkiln.backend.kernels.isa.hifi.library import (
    ALIGNMENT,
    ASYMMETRIC,
    CHANNELS_LAST,
    SYMMETRIC,
    call,
    check_rounding,
    invocation,
)
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_STANDARD_STATE, _DEPTHWISE_STATE = 61, 32
"""The bytes of the library's own record, with what it allows for alignment."""


class _Weighted(StagedKernel[core.Weighted]):
    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        op = step.op
        assert isinstance(op, core.Weighted)
        scale = op.requantization
        super().__init__(step, target, small_code, (scale.minimum, scale.maximum))
        if not op.plain:
            raise Declined("xa_nnlib takes 8-bit weights whose zero point is 0")
        check_rounding(scale)
        if not scale.rises_over(*op.accumulator_range()).all():
            raise Declined("its sums can overflow, where xa_nnlib would differ")

    def constants(self, unit: Unit, weights: Array) -> tuple[str, str]:
        bias = self.op.bias.astype(np.int32)
        return unit.constant("weights", weights, ALIGNMENT), unit.constant("bias", bias)

    def scales(self, unit: Unit) -> tuple[object, ...]:
        scale = self.op.requantization
        tables = (
            unit.constant(stem, np.broadcast_to(np.array(values, np.int32), self.channels))
            for stem, values in (("multipliers", scale.multipliers), ("shifts", scale.shifts))
        )
        return (-self.op.input_zero_point, *tables, scale.zero_point)

    def shapes(self, rows: int) -> tuple[int, ...]:
        return self.height(rows), self.width, self.depth, self.vertical.taps, self.columns.taps


class Depthwise(_Weighted):
    operator: ClassVar[type[core.CoreOperator]] = core.Depthwise

    def needs(self, rows: int) -> int:
        ring = self.height(rows) * self.columns.taps * aligned(self.channels, 4)
        weights = 4 * self.vertical.taps * self.columns.taps
        return _DEPTHWISE_STATE + aligned(ring) + aligned(weights)

    def query(self, unit: Unit, rows: int) -> str:
        geometry = self._geometry(rows)
        return invocation(
            unit, "xa_nn_conv2d_depthwise_getsize", *geometry, ASYMMETRIC, CHANNELS_LAST
        )

    def compute(self, unit: Unit, rows: int, output: str, image: str, scratch: str) -> list[str]:
        weights, bias = self.constants(unit, self.op.weights.transpose(1, 2, 3, 0))
        return call(
            unit,
            "xa_nn_conv2d_depthwise_per_chan_sym8sxasym8s",
            *(output, weights, image, bias, *self._geometry(rows), *self.scales(unit)),
            *(CHANNELS_LAST, CHANNELS_LAST, scratch),
        )

    def _geometry(self, rows: int) -> tuple[int, ...]:
        return (*self.shapes(rows), self.channels // self.depth, *self.slide(rows))


class MultipliedDepthwise(Depthwise):
    """Several output channels for each input channel."""

    operator = core.Convolution

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if self.op.weights.shape[3] > 1:
            raise Declined("xa_nnlib's kernel has no groups of channels")
        if self.depth == 1:
            # Nobody has timed the two functions, and TFLite Micro calls the standard one.
            raise Declined("it is an ordinary convolution")


class Convolution(_Weighted):
    operator = core.Convolution

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if self.op.weights.shape[3] != self.depth:
            raise Declined("xa_nnlib's kernel has no groups of channels")

    def needs(self, rows: int) -> int:
        """A ring of columns, and a copy of the weights if it must pad their depth."""
        if not self.op.vertical:
            return 0
        columns, depth = self.columns, aligned(self.depth, 4)
        length, line = self.height(rows), columns.taps * depth
        if length == 1:  # The library turns a lone row on its side.
            reach = (self.output_width - 1) * columns.stride + columns.taps
            length, line = max(columns.before + self.width, reach), depth
        ring = aligned(length * line, math.lcm(line, 16))
        padded = self.op.weights.size // self.depth * depth + ALIGNMENT
        return _STANDARD_STATE + ring + padded * (depth != self.depth)

    def query(self, unit: Unit, rows: int) -> str | None:
        if not self.op.vertical:
            return None
        x_stride, y_stride, left, top, *size = self.slide(rows)
        return invocation(
            unit,
            "xa_nn_conv2d_std_getsize",
            *(*self.shapes(rows), self.depth, y_stride, top, x_stride, left, *size, self.channels),
            *(ASYMMETRIC, SYMMETRIC, 1, 1, CHANNELS_LAST),
        )

    def compute(self, unit: Unit, rows: int, output: str, image: str, scratch: str) -> list[str]:
        weights, bias = self.constants(unit, self.op.weights)
        scale = self.op.requantization
        if self.op.vertical:
            return call(
                unit,
                "xa_nn_conv2d_std_per_chan_sym8sxasym8s",
                *(output, image, weights, bias, *self.shapes(rows), self.channels),
                *(*self.slide(rows), *self.scales(unit), CHANNELS_LAST, scratch),
            )
        if self.step.rows * self.width == 1 and not scale.per_channel:
            return call(
                unit,
                "xa_nn_fully_connected_sym8sxasym8s_asym8s",
                *(output, weights, image, bias, self.depth, self.channels),
                *(-self.op.input_zero_point, *scale.multipliers, *scale.shifts, scale.zero_point),
            )
        return call(
            unit,
            "xa_nn_conv2d_pointwise_per_chan_sym8sxasym8s",
            *(output, weights, image, bias, rows, self.width, self.depth, self.channels),
            *(*self.scales(unit), CHANNELS_LAST),
        )


KERNELS = (Convolution, MultipliedDepthwise, Depthwise)
