"""Compute a node at compile time, where that is quick and does not swell the flash."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Node, Tensor
from nnkiln.ir.ops.pooling import Pool2D

_SMALL_ELEMENTS = 2**16
_MOST_WORK = 2**28
_TAP_OVERHEAD = 5000


def effort(node: Node) -> float:
    """A pool multiplies nothing, yet takes a pass over its output for each tap."""
    if isinstance(node.op, Pool2D):
        taps = node.op.window.rows.taps * node.op.window.columns.taps
        return taps * (node.output.size + _TAP_OVERHEAD)
    return node.op.effort(node)


def fold(node: Node) -> tuple[Tensor, ...] | None:
    """Give a node's outputs as constants, or None if it is to be left for run time.

    A large result is folded only if it has no more elements than the inputs that it replaces.
    """
    values = [tensor.data for tensor in node.inputs if tensor.data is not None]
    if len(values) < len(node.inputs):
        return None
    made = sum(tensor.size for tensor in node.outputs)
    if made > max(_SMALL_ELEMENTS, sum(value.size for value in values)):
        return None
    if effort(node) > _MOST_WORK:
        return None
    results = zip(node.outputs, node.op.evaluate(node, values), strict=True)
    return tuple(replace(tensor, data=np.asarray(value)) for tensor, value in results)
