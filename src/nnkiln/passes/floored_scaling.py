"""Prove that the float steps which follow a sum are a requantization that rounds down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Tensor
from nnkiln.ir.ops import Requantization
from nnkiln.ir.ops.requantization import Rounding, split_scale
from nnkiln.passes.integer_forms import CLAMPS
from nnkiln.passes.layer_fusion import affine_of, constant_by_channel

_MOST_STAIRS = 2**21
"""Over all of a layer's channels."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """`clip(floor((sum + bias) * |scale|), low, high)`, with the sum negated where the scale is."""

    scales: Array
    bias: Array
    multipliers: Array
    shifts: Array
    low: int
    high: int

    def requantization(self, output: Tensor) -> Requantization:
        alike = len({*zip(self.multipliers, self.shifts, strict=True)}) == 1
        pairs = (
            tuple(each[: 1 if alike else None].tolist()) for each in (self.multipliers, self.shifts)
        )
        zero = output.zero_point
        return Requantization(
            next(pairs), next(pairs), zero, self.low + zero, self.high + zero, Rounding.DOWN
        )


@dataclass(frozen=True, eq=False)
class Chain:
    """Steps that each rise or fall throughout, with their constants for each channel."""

    steps: tuple[tuple[Node, Array | None], ...]
    channels: int
    count: int
    """What the sum is divided by before the first step."""

    @classmethod
    def of(cls, nodes: Sequence[Node], channels: int, count: int = 1) -> Chain | None:
        steps = [(n, constant_by_channel(n, channels)) for n in nodes if n.op.name != "RESHAPE"]
        if any(constant is None and len(node.inputs) > 1 for node, constant in steps):
            return None
        return cls(tuple(steps), channels, count)

    def evaluate(self, sums: Array) -> Array:
        """In float32, as the graph does. The last axis is the channel."""
        values = sums.astype(np.float32) / np.float32(self.count)
        for node, constant in self.steps:
            operands = [values if t.data is None else np.asarray(constant) for t in node.inputs]
            (values,) = node.op.evaluate(node, operands)
        return values.astype(np.float64)

    def prove(self, reach: Array) -> Scaling | None:
        """For sums within `reach` of 0.

        Both functions only rise, so agreeing at both ends and on each side of every stair of the
        integer one makes them equal.
        """
        line = self._line()
        if line is None or not reach.max() < 2**30:
            return None
        scales, intercepts = line
        signs, sizes = np.where(scales < 0, -1, 1), np.abs(scales)
        bias = np.floor(intercepts / np.where(sizes, sizes, 1) + 1e-6)
        ends = self.evaluate(np.array([-reach, reach]))
        wide = self.evaluate(np.array([[-(2.0**40)], [2.0**40]]).repeat(self.channels, 1))
        # The clamps' own bounds suit the kernels better, if there are any.
        low, high = (
            w if abs(w) < 2**15 else e
            for w, e in ((wide.min(), ends.min()), (wide.max(), ends.max()))
        )
        fits = np.abs([low, high]).max() < 2**15 and (high - low) * self.channels <= _MOST_STAIRS
        if not (fits and np.abs(bias).max() < 2**30 and sizes.max() < 2**15):
            return None
        bias, reach = bias.astype(np.int64), reach.astype(np.int64)
        multipliers, shifts = np.array([split_scale(size) for size in sizes.tolist()]).T
        levels, places = np.arange(int(low) + 1, int(high) + 1)[:, None], 31 - shifts
        if places.max() + int(max(-low, high) + 1).bit_length() > 62:
            return None
        for _ in range(2):
            stairs = -(-(levels << places) // np.maximum(multipliers, 1))
            sums = np.vstack([stairs - 1, stairs, bias - reach, bias + reach])
            sums = sums.clip(bias - reach, bias + reach)
            expected = self.evaluate((sums - bias) * signs)
            if np.array_equal((sums * multipliers >> places).clip(low, high), expected):
                scales = np.where(sizes, scales, 2.0**-31)
                return Scaling(scales, bias, multipliers, shifts, int(low), int(high))
            multipliers = _nudged(multipliers, places, sums, expected)
        return None

    def _line(self) -> tuple[Array, Array] | None:
        """The slope and intercept for each channel, but for the clamps and the floor."""
        line = np.array([[1 / self.count], [0]]).repeat(self.channels, 1)
        for node, _ in self.steps:
            if affine := affine_of(node, self.channels):
                line = line * affine[0] + np.outer([0, 1], affine[1])
            elif node.op.name == "ROUND":
                line = np.where(np.abs(line - line.round()) < 1e-6, line.round(), line)
            elif node.op.name not in ("FLOOR", *CLAMPS):
                return None
        return (line[0], line[1]) if np.isfinite(line).all() else None


def _nudged(multipliers: Array, places: Array, sums: Array, expected: Array) -> Array:
    """Float32 rounds a product that is just short of a stair up onto it. Follow it there."""
    short = (sums * multipliers >> places) == expected - 1
    needed = np.ldexp(expected, places) / np.where(sums, sums, 1)
    least = np.ceil(needed).max(0, where=short & (sums > 0), initial=0)
    most = np.floor(needed).min(0, where=short & (sums < 0), initial=2**31 - 1)
    return np.asarray(np.clip(multipliers, least, most), np.int64)
