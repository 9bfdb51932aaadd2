"""Lower a slide of time steps to a circular buffer, so that nothing moves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.views import Buffer, CircularBuffer
from nnkiln.ir import Node
from nnkiln.ir.ops.streaming import Slide


@dataclass(frozen=True, eq=False)
class Advance(core.CoreOperator):
    """Move a circular buffer's position on. To the scheduler, that rewrites all of it."""

    name = "advance"
    whole = True

    circular: CircularBuffer
    size: int


@lowers(Slide)
def lower_slide(builder: Builder, node: Node, op: Slide) -> None:
    current, *parts = node.inputs
    position = Buffer(current.name, np.dtype(np.int32), 1, initial=np.zeros(1, np.int32))
    circular = CircularBuffer(position, op.hop * current.shape[3])
    ring = replace(builder.view(current).buffer, circular=circular)
    for tensor in (current, node.output):
        builder.alias(tensor, ring.whole(tensor.shape))
    operands = tuple(buffer.whole((1, 1, 1, buffer.size)) for buffer in (position, ring))
    builder.state.append(operands[0])
    # It comes before all steps, since elision lets earlier ones write straight into the ring.
    builder.steps.insert(0, core.Step(Advance(circular, ring.size), operands, operands, node, None))
    for start, part in zip(op.starts, parts, strict=True):
        rows = builder.view(current).slice(1, start, part.shape[1])
        builder.copy(node, builder.view(part), rows.slice(3, 0, part.shape[3]))
