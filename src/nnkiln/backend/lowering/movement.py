"""Lower operators that only move values to strided copies, most of which elision removes."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.ir import Node, ops
from nnkiln.ir.ops.scan import Strided


@lowers(ops.Reshape)
def lower_reshape(builder: Builder, node: Node, op: ops.Reshape) -> None:
    builder.alias(node.output, builder.view(node.inputs[0]))


@lowers(ops.Transpose)
def lower_transpose(builder: Builder, node: Node, op: ops.Transpose) -> None:
    source = builder.view(node.inputs[0]).transpose(op.permutation)
    builder.copy(node, source, builder.view(node.output))


@lowers(ops.Slice)
def lower_slice(builder: Builder, node: Node, op: ops.Slice) -> None:
    source = builder.view(node.inputs[0])
    for axis, bounds in enumerate(zip(op.begin, op.size, op.step, strict=True)):
        source = source.slice(axis, *bounds)
    builder.copy(node, source, builder.view(node.output).reshape(source.shape))


@lowers(Strided)
def lower_strided(builder: Builder, node: Node, op: Strided) -> None:
    whole = builder.view(node.inputs[0])
    source = replace(whole, offset=whole.offset + op.offset, shape=op.size, strides=op.strides)
    if op.strides[-1:] != (1,):
        source = source.expand(len(op.size))
    builder.copy(node, source, builder.view(node.output).reshape(source.shape))


@lowers(ops.Split)
def lower_split(builder: Builder, node: Node, op: ops.Split) -> None:
    source, begin = builder.view(node.inputs[0]), 0
    for part, length in zip(node.outputs, op.sizes, strict=True):
        builder.copy(node, source.slice(op.axis, begin, length), builder.view(part))
        begin += length


@lowers(ops.Concatenation)
def lower_concatenation(builder: Builder, node: Node, op: ops.Concatenation) -> None:
    output, begin = builder.view(node.output), 0
    for part in node.inputs:
        length = part.shape[op.axis]
        place, table = output.slice(op.axis, begin, length), op.rescaling(part, node.output)
        move = core.Copy() if table is None else core.Lookup(table)
        builder.map(node, move, [builder.view(part)], place)
        begin += length


@lowers(ops.Pad)
def lower_pad(builder: Builder, node: Node, op: ops.Pad) -> None:
    before = tuple(margins[0] for margins in op.paddings)
    builder.pad(node, builder.view(node.inputs[0]), builder.view(node.output), before, op.value)
