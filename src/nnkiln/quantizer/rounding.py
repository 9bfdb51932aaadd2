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


class Moments:
    """For each group of channels, the sums of products of the inputs that meet two weights."""

    def __init__(self, groups: int, depth: int) -> None:
        self._products, self._rows = np.zeros((groups, depth, depth)), 0

    @classmethod
    def of(cls, node: Node, bits: int) -> Moments | None:
        (source, weights, bias), op = node.inputs, node.op
        depth = weights.size // bias.size
        if isinstance(op, ops.TransposeConv2D) or not 1 < depth <= _DEEPEST[bits]:
            return None
        alone = isinstance(op, ops.DepthwiseConv2D)
        return cls(source.shape[3] if alone else getattr(op, "groups", 1), depth)

    def add(self, node: Node, value: Array) -> None:
        groups, depth, _ = self._products.shape
        count = node.output.size // node.inputs[2].size
        chosen = np.linspace(0, count - 1, min(count, _MOST_PIXELS)).astype(int)
        if isinstance(node.op, ops.Conv2D | ops.DepthwiseConv2D):
            places = np.unravel_index(chosen, node.output.shape[:3])
            read = (pixels[places] for *_, pixels in taps(node.op.window, value))
            rows = np.concatenate([each.reshape(len(chosen), groups, -1) for each in read], 2)
        else:
            rows = value.reshape(count, 1, depth)[chosen]
        rows = np.ascontiguousarray(rows.swapaxes(0, 1), np.float64)
        self._products += rows.swapaxes(1, 2) @ rows
        self._rows += len(chosen)

    def compensated(self, steps: Array, most: int) -> Array:
        """Round a row of weights for each channel, given in steps, to within `most` of 0."""
        groups, depth, _ = self._products.shape
        strengths = self._products.diagonal(0, 1, 2)
        order = np.argsort(-strengths, kind="stable")[..., None]
        products = np.take_along_axis(self._products, order, 1)
        products = np.take_along_axis(products, order.swapaxes(1, 2), 2)
        # Few rows say little about many inputs, and so are trusted less.
        damping = max(depth / self._rows, _LEAST_DAMPING) * np.eye(depth)
        means = strengths.mean(1)[:, None, None]
        factor = np.linalg.cholesky(np.linalg.inv(products / np.where(means, means, 1) + damping))
        columns = np.take_along_axis(steps.reshape(groups, -1, depth).swapaxes(1, 2), order, 1)
        errors = np.zeros_like(columns)
        for n in range(depth):
            wanted = columns[:, n] - (factor[:, n, None, :n] @ errors[:, :n])[:, 0]
            columns[:, n] = np.clip(np.rint(wanted), -most, most)
            errors[:, n] = (wanted - columns[:, n]) / factor[:, n, n, None]
        columns = np.take_along_axis(columns, np.argsort(order, 1), 1)
        return columns.swapaxes(1, 2).reshape(steps.shape)
