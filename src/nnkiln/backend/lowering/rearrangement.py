"""Lower regrouping, repeating and picking to strided copies, wherever the positions are even."""

from __future__ import annotations

from itertools import product

import numpy as np

from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.routines import lower_routine
from nnkiln.backend.lowering.views import View, fit_view
from nnkiln.ir import Node, ops
from nnkiln.ir.ops.rearrangement import Regroup, Regrouping

lowers(ops.ResizeBilinear, ops.UpdateSlice, ops.Embedding)(lower_routine)


def _copy_in_order(builder: Builder, node: Node, source: View, output: View) -> None:
    """Fill a dense view of any shape."""
    builder.copy(node, source, output.reshape(source.shape))


def _regrouped(source: View, regrouping: Regrouping) -> View:
    return source.reshape(regrouping.parts).transpose(regrouping.permutation)


@lowers(ops.DepthToSpace, ops.SpaceToDepth)
def lower_regroup(builder: Builder, node: Node, op: Regroup) -> None:
    source = builder.view(node.inputs[0])
    moved = _regrouped(source, op.regrouping(source.shape))
    _copy_in_order(builder, node, moved, builder.view(node.output))


@lowers(ops.SpaceToBatch)
def lower_space_to_batch(builder: Builder, node: Node, op: ops.SpaceToBatch) -> None:
    source = builder.view(node.inputs[0])
    padded = builder.temporary(node, op.padded(source.shape), source.dtype)
    before = (0, *(margins[0] for margins in op.paddings), *(0,) * len(source.shape))
    builder.pad(node, source, padded, before[: len(source.shape)], node.output.zero_point)
    moved = _regrouped(padded, op.regrouping(source.shape))
    _copy_in_order(builder, node, moved, builder.view(node.output))


@lowers(ops.BatchToSpace)
def lower_batch_to_space(builder: Builder, node: Node, op: ops.BatchToSpace) -> None:
    source = builder.view(node.inputs[0])
    regrouping = op.regrouping(source.shape)
    whole = builder.temporary(node, regrouping.shape, source.dtype)
    _copy_in_order(builder, node, _regrouped(source, regrouping), whole)
    for axis, kept in enumerate(op.kept(source.shape)):
        whole = whole.slice(axis, kept.start, len(kept))
    builder.copy(node, whole, builder.view(node.output))


@lowers(ops.Pack)
def lower_pack(builder: Builder, node: Node, op: ops.Pack) -> None:
    for index, part in enumerate(node.inputs):
        place = builder.view(node.output).slice(op.axis, index, 1)
        builder.copy(node, builder.view(part).reshape(place.shape), place)


@lowers(ops.Unpack)
def lower_unpack(builder: Builder, node: Node, op: ops.Unpack) -> None:
    for index, part in enumerate(node.outputs):
        taken = builder.view(node.inputs[0]).slice(op.axis, index, 1)
        _copy_in_order(builder, node, taken, builder.view(part))


@lowers(ops.Broadcast)
def lower_broadcast(builder: Builder, node: Node, op: ops.Broadcast) -> None:
    builder.copy(node, builder.view(node.inputs[0]), builder.view(node.output))


@lowers(ops.Tile)
def lower_tile(builder: Builder, node: Node, op: ops.Tile) -> None:
    source = builder.view(node.inputs[0])
    for axis, times in reversed(list(enumerate(op.multiples))):
        source = source.expand(axis, times) if times > 1 else source
    _copy_in_order(builder, node, source, builder.view(node.output))


@lowers(ops.MirrorPad)
def lower_mirror_pad(builder: Builder, node: Node, op: ops.MirrorPad) -> None:
    skipped = int(not op.repeats_edge)
    spans = []
    for length, (before, after) in zip(node.inputs[0].shape, op.paddings, strict=True):
        # Where each span begins in the input, its length and step, and where it goes.
        middle = (0, length, 1, before)
        sides = (
            (before - 1 + skipped, before, -1, 0),
            (length - 1 - skipped, after, -1, before + length),
        )
        spans.append([span for span in (middle, *sides) if span[1]])
    for region in product(*spans):
        source, output = builder.view(node.inputs[0]), builder.view(node.output)
        for axis, (begin, length, step, place) in enumerate(region):
            source, output = (
                source.slice(axis, begin, length, step),
                output.slice(axis, place, length),
            )
        builder.copy(node, source, output)


@lowers(ops.ResizeNearest)
def lower_resize_nearest(builder: Builder, node: Node, op: ops.ResizeNearest) -> None:
    """Enlarging or shrinking by whole factors is a view that repeats or skips."""
    source = builder.view(node.inputs[0])
    for axis, taken in reversed(list(enumerate(op.sources(source.shape), start=1))):
        distinct = np.unique(taken)
        step = int(distinct[1] - distinct[0]) if distinct.size > 1 else 1
        times = taken.size // distinct.size
        if not np.array_equal(taken, (taken[0] + step * np.arange(distinct.size)).repeat(times)):
            lower_routine(builder, node, op)
            return
        source = source.slice(axis, int(taken[0]), distinct.size, step).expand(axis + 1, times)
    _copy_in_order(builder, node, source, builder.view(node.output))


@lowers(ops.Gather, ops.GatherNd)
def lower_gather(builder: Builder, node: Node, op: ops.Gathering) -> None:
    source, indices = builder.view(node.inputs[0]), node.inputs[1].data
    taken = None
    if indices is not None:
        taken = fit_view(
            source.buffer, op.selection(node.inputs).apply(source.addresses(), indices)
        )
    if taken is None:
        lower_routine(builder, node, op)
    else:
        builder.copy(node, taken, builder.view(node.output))
