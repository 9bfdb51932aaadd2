"""Round weights so that their errors cancel on inputs like the samples.

This is GPTQ (Frantar and others, 2022). One input's weights are rounded at a time, strongest input
first, and those still to come make up for the error, by least squares.
"""

from __future__ import annotations

import numpy as np

from nnkiln.ir import Array, Node, ops
from nnkiln.ir.ops.sliding import taps

_DEEPEST = {8: 3 * 3 * 64, 4: 3 * 3 * 256}
"""By the weights' bits, the longest sum that is worth the time, which grows with its square."""
_MOST_PIXELS = 256
"""Of each sample."""
_LEAST_DAMPING = 0.01


def sum_shape(node: Node) -> tuple[int, int]:
    """The groups of channels that read inputs of their own, and the length of each sum."""
    source, weights, bias = node.inputs
    alone = isinstance(node.op, ops.DepthwiseConv2D)
    return source.shape[3] if alone else getattr(node.op, "groups", 1), weights.size // bias.size


def im2col(node: Node, values: Array, pixels: Array) -> Array:
    """The inputs of the sums for these output pixels, as (group, pixel, weight).

    `values` may hold several samples along its first axis. The pixels then count through them all.
    """
    groups, depth = sum_shape(node)
    if isinstance(node.op, ops.Conv2D | ops.DepthwiseConv2D):
        places = np.unravel_index(pixels, (len(values), *node.output.shape[1:3]))
        read = (each[places] for *_, each in taps(node.op.window, values))
        rows = np.concatenate([each.reshape(len(pixels), groups, -1) for each in read], 2)
    else:
        rows = values.reshape(-1, 1, depth)[pixels]
    return np.ascontiguousarray(rows.swapaxes(0, 1), np.float64)


class Moments:
    """For each group of channels, the sums of products of the inputs that meet two weights."""

    def __init__(self, groups: int, depth: int) -> None:
        self.products, self.count = np.zeros((groups, depth, depth)), 0

    @classmethod
    def of(cls, node: Node, bits: int) -> Moments | None:
        groups, depth = sum_shape(node)
        if isinstance(node.op, ops.TransposeConv2D) or not 1 < depth <= _DEEPEST[bits]:
            return None
        return cls(groups, depth)

    def add(self, node: Node, value: Array) -> None:
        count = node.output.size // node.inputs[2].size
        self.add_rows(
            im2col(node, value, np.linspace(0, count - 1, min(count, _MOST_PIXELS), dtype=int))
        )

    def add_rows(self, rows: Array) -> None:
        self.products += rows.swapaxes(1, 2) @ rows
        self.count += rows.shape[1]

    def damped(self) -> Array:
        """Few rows say little about many inputs, and so are trusted less."""
        depth = self.products.shape[1]
        means = self.products.diagonal(0, 1, 2).mean(1)[:, None, None]
        damping = max(depth / self.count, _LEAST_DAMPING) * np.eye(depth)
        return np.asarray(self.products + np.where(means, means, 1) * damping)

    def compensated(self, steps: Array, least: int, most: int) -> Array:
        """Round rows of weights, given in steps: as many for each group, in the groups' order."""
        groups, depth, _ = self.products.shape
        order = np.argsort(-self.products.diagonal(0, 1, 2), kind="stable")[..., None]
        products = np.take_along_axis(self.damped(), order, 1)
        products = np.take_along_axis(products, order.swapaxes(1, 2), 2)
        factor = np.linalg.cholesky(np.linalg.inv(products))
        columns = np.take_along_axis(steps.reshape(groups, -1, depth).swapaxes(1, 2), order, 1)
        errors = np.zeros_like(columns)
        for n in range(depth):
            wanted = columns[:, n] - (factor[:, n, None, :n] @ errors[:, :n])[:, 0]
            columns[:, n] = np.clip(np.rint(wanted), least, most)
            errors[:, n] = (wanted - columns[:, n]) / factor[:, n, n, None]
        columns = np.take_along_axis(columns, np.argsort(order, 1), 1)
        return columns.swapaxes(1, 2).reshape(steps.shape)
