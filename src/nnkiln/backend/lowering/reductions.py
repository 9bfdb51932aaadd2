"""Lower reductions. Means and global pools keep sums, so their input need not exist whole."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.elementwise import reduce_channels
from nnkiln.backend.lowering.filters import Filter
from nnkiln.backend.lowering.views import View, fit_view
from nnkiln.ir import Node, Tensor, ops
from nnkiln.ir.ops.formula import Term, clamp, minimum, operand, select

_MOST_ONES = 512
"""Sums run across channels. A mean along them is quicker as a dense layer, which costs flash."""


@lowers(ops.Mean)
def lower_mean(builder: Builder, node: Node, op: ops.Mean) -> None:
    shape = node.inputs[0].shape
    last = op.axes == (len(shape) - 1,) and 1 < shape[-1] <= _MOST_ONES and node.output.size > 1
    if last and op.requantization and node.output.dtype == np.int8:
        _sum_rows(builder, node, op)
        return
    image = _grouped(builder, node, builder.view(node.inputs[0]), op.axes)
    _average(builder, node, image, lambda total: op.epilogue(node.inputs[0], total))


def _sum_rows(builder: Builder, node: Node, op: ops.Mean) -> None:
    """A dense layer whose weights are all 1 has a mean's arithmetic."""
    source, rows = node.inputs[0], node.output.size
    ones = np.ones((1, 1, 1, source.shape[-1]), np.int8)
    weights = Tensor(node.name, ones.shape, ones.dtype, data=ones)
    scaling = Filter(source, weights, np.zeros(1, np.int32), ops.Activation.NONE, op.requantization)
    image, output = (
        builder.view(t).reshape((1, rows, 1, t.size // rows)) for t in (source, node.output)
    )
    builder.step(node, scaling.operator(ops.Window(), ones, groups=1), [image], output)


def lower_global_pool(builder: Builder, node: Node, op: ops.Pool2D) -> None:
    """For integers."""
    image = _grouped(builder, node, builder.view(node.inputs[0]), (1, 2))
    if isinstance(op, ops.AveragePool2D):
        count = image.shape[1] * image.shape[2]

        def average(total: Term) -> Term:
            nudged = select(total > 0, total + count // 2, total - count // 2)
            return clamp(nudged / count, op.minimum, op.maximum)

        _average(builder, node, image, average)
        return
    output = builder.view(node.output)
    if op.maximum >= np.iinfo(output.dtype).max:
        _accumulate(builder, node, core.ReduceMax(op.minimum), image, output)
        return
    maxima = builder.temporary(node, output.shape, output.dtype)
    _accumulate(builder, node, core.ReduceMax(op.minimum), image, maxima)
    capped = minimum(operand(0, output.dtype), op.maximum)
    builder.map(node, core.Formula("clamp", capped), [maxima], output)


@lowers(ops.AlongAxes)
def lower_along_axes(builder: Builder, node: Node, op: ops.AlongAxes) -> None:
    source, output = builder.view(node.inputs[0]), builder.view(node.output)
    if op.name == "L2_NORMALIZATION" and output.dtype == np.int8:
        term, zero_point = op.term.to(output.dtype), node.inputs[0].zero_point
        builder.map(
            node, core.UnitLength(op.name.lower(), term, True, zero_point), [source], output
        )
        return
    order, kept = op.order(len(source.shape)), len(source.shape) - len(op.axes)
    moved = source.transpose(order)
    shape = (*moved.shape[:kept], math.prod(moved.shape[kept:]))
    lines = fit_view(moved.buffer, moved.addresses().reshape(shape))
    lines = lines or builder.packed(node, moved).reshape(shape)
    results = output.transpose(order) if op.term.varies else output.reshape((*shape[:-1], 1))
    if op.reverse:
        lines, results = (v.slice(kept, shape[-1] - 1, shape[-1], -1) for v in (lines, results))
    reduce_channels(builder, node, op.term, lines, results)


def _grouped(builder: Builder, node: Node, source: View, axes: tuple[int, ...]) -> View:
    """Arrange `source` as an image whose rows and pixels are the axes to reduce."""
    reduced = [axis for axis in axes if source.shape[axis] > 1] or [-1]
    outer = list(range(reduced[0]))
    inner = [axis for axis in range(reduced[0] + 1, len(source.shape)) if axis not in reduced]
    if reduced == [-1]:
        return source.reshape((1, 1, 1, source.size))
    lengths = [math.prod(source.shape[axis] for axis in part) for part in (outer, reduced, inner)]
    rows = source.shape[reduced[0]]
    dense = builder.packed(node, source.transpose([*outer, *reduced, *inner]))
    return dense.reshape((lengths[0], rows, lengths[1] // rows, lengths[2]))


def _average(builder: Builder, node: Node, image: View, epilogue: Callable[[Term], Term]) -> None:
    batches, rows, width, depth = image.shape
    dtype = image.dtype
    if dtype.kind != "f":
        dtype = np.dtype(np.int32 if rows * width * 256**dtype.itemsize < 2**31 else np.int64)
    sums = builder.temporary(node, (batches, depth), dtype)
    _accumulate(builder, node, core.Sum(), image, sums)
    formula = core.Formula("average", epilogue(operand(0, dtype)).to(image.dtype))
    builder.map(node, formula, [sums], builder.view(node.output).reshape(sums.shape))


def _accumulate(
    builder: Builder, node: Node, op: core.CoreOperator, image: View, results: View
) -> None:
    batches, rows, _, depth = image.shape
    every_row = View(
        results.buffer, results.offset, (batches, rows, 1, depth), (depth, 0, depth, 1)
    )
    builder.step(node, op, [image], every_row)
