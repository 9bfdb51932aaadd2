"""Rewrite layers that have more axes than TFLite's kernels take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from nnkiln.formats.network import Value, broadcast_to, pad_axis
from nnkiln.formats.tflite import micro
from nnkiln.ir import Node, Shape, ops


def with_fewer_axes(node: Node, values: Sequence[Value]) -> Value | None:
    """The node's output, up to its shape, or None if the node is to stay."""
    op, x, shape = node.op, values[0], node.outputs[0].shape
    if max(x.rank, len(shape)) <= (most := micro.most_axes(node)):
        return None
    match op:
        case ops.Transpose():
            return _transposed(x, op.permutation, most)
        case ops.Slice():
            for axis, (first, size, step) in enumerate(
                zip(op.begin, op.size, op.step, strict=True)
            ):
                x = _restored(_round(x, axis)[:, first::step][:, :size], x.shape, axis)
            return x
        case ops.Pad():
            for axis, margins in enumerate(op.paddings):
                x = _restored(pad_axis(_round(x, axis), 1, *margins, op.value), x.shape, axis)
            return x
        case ops.Broadcast():
            return _broadcast(x, shape)
        case ops.BatchMatMul():
            whole = (_broadcast(v, (*shape[:-2], *v.shape[-2:])) for v in values)
            return _applied(node, [v.reshape((-1, *v.shape[-2:])) for v in whole])
        case ops.Pointwise():
            shapes = _joined([v.ranked(len(shape)).shape for v in values])
            if len(shapes[0]) > most:
                return _applied(node, [_broadcast(v, shape).reshape((-1,)) for v in values])
            return _applied(node, [v.reshape(each) for v, each in zip(values, shapes, strict=True)])
    return None


def _applied(node: Node, values: Sequence[Value]) -> Value:
    network = values[0].network
    (result,) = network.add(node.op, [value.laid() for value in values], node.output.dtype)
    return Value.of(network, result)


def _round(x: Value, axis: int) -> Value:
    """With three axes: those before `axis`, itself, and those after."""
    return x.reshape((math.prod(x.shape[:axis]), x.shape[axis], -1))


def _restored(x: Value, shape: Shape, axis: int) -> Value:
    return x.reshape((*shape[:axis], x.shape[1], *shape[axis + 1 :]))


def _broadcast(x: Value, shape: Shape) -> Value:
    x = x.ranked(len(shape))
    for axis, length in enumerate(shape):
        part = _round(x, axis)
        x = _restored(broadcast_to(part, (part.shape[0], length, part.shape[2])), x.shape, axis)
    return x


def _joined(shapes: Sequence[Shape]) -> list[Shape]:
    """Join neighbouring axes along which the same operands broadcast."""
    axes = [lengths for lengths in zip(*shapes, strict=True) if max(lengths) > 1]
    runs = [np.prod(list(run), 0) for _, run in groupby(axes, lambda each: [n > 1 for n in each])]
    return [tuple(int(run[operand]) for run in runs) for operand in range(len(shapes))]


def _transposed(x: Value, permutation: Sequence[int], most: int) -> Value:
    """Leave out axes of length 1, and join those that stay side by side."""
    long = [axis for axis, length in enumerate(x.shape) if length > 1]
    order = [long.index(axis) for axis in permutation if axis in long]
    firsts = [axis for n, axis in enumerate(order) if not n or order[n - 1] != axis - 1]
    starts = sorted(firsts)
    runs = pairwise([*starts, len(long)])
    x = x.reshape([math.prod(x.shape[n] for n in long[a:b]) for a, b in runs])
    return _after_first(x.unsqueeze(0), [starts.index(axis) + 1 for axis in firsts], most)


def _after_first(x: Value, order: Sequence[int], most: int) -> Value:
    """Permute all axes but the first, bringing one into place at a time."""
    if x.shape[0] == 1 and len(order) <= most:
        return x.reshape(x.shape[1:]).transpose([axis - 1 for axis in order])
    if x.rank <= most:
        return x.transpose([0, *order])
    lengths, second = list(x.shape), order[0]
    parts = x.reshape((lengths[0], math.prod(lengths[1:second]), lengths[second], -1))
    moved = Value.of(x.network, parts.transpose((0, 2, 1, 3)).laid())
    lengths[0] *= lengths.pop(second)
    return _after_first(moved.reshape(lengths), [n - (n > second) for n in order[1:]], most)
