"""Lower layers with memory."""

from __future__ import annotations

from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.routines import add_whole_step, routine
from nnkiln.ir import Node, Operator
from nnkiln.ir.ops.gru import Gru
from nnkiln.ir.ops.recurrent import CircularBuffer, Lstm, Svdf


@lowers(Gru, Lstm, Svdf)
def lower_recurrent(builder: Builder, node: Node, op: Operator) -> None:
    """The weights are no operands, since a kernel packs them."""
    states = len(node.outputs) - 1
    operands = (node.inputs[0], *node.inputs[-states:])
    add_whole_step(builder, node, routine(op, states), operands)


@lowers(CircularBuffer)
def lower_circular_buffer(builder: Builder, node: Node, op: CircularBuffer) -> None:
    frame, earlier = map(builder.view, node.inputs)
    frames, kept = map(builder.view, node.outputs)
    count = earlier.shape[1]
    builder.copy(node, earlier, frames.slice(1, 0, count))
    builder.copy(node, frame, frames.slice(1, count, 1))
    builder.copy(node, frames.slice(1, 1, count), kept)
