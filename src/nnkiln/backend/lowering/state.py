"""Leave each state's next value in the buffer that held its current one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.routines import Routine
from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.ir import Node, State
from nnkiln.ir.ops import Reshape


def store_state(graph: core.CoreGraph, states: Sequence[State]) -> core.CoreGraph:
    """The graph's last outputs are the next values. Make them stay in the state's buffers instead.

    A value is computed in place if the old one is no longer needed by then, and otherwise copied
    at the end. This follows elision, which does not know that a buffer can change.
    """
    count = len(graph.outputs) - len(states)
    taken = [view.buffer for view in (*graph.inputs, *graph.outputs)]
    steps, copies = list(graph.steps), []
    for state, home, value in zip(states, graph.state, graph.outputs[count:], strict=True):
        if value.buffer is home.buffer:
            continue
        if taken.count(value.buffer) == 1 and _replaces(steps, home.buffer, value.buffer):
            steps = [step.moved({value.buffer: home.buffer}) for step in steps]
        else:
            writer = next((s.node for s in steps if _uses(s.outputs, value.buffer)), None)
            node = writer or Node(Reshape(home.shape), (state.next,), (state.current,), ())
            copies.append(core.whole_copy(node, value, home))
    return replace(graph, outputs=graph.outputs[:count], steps=(*steps, *copies))


def _uses(views: Sequence[View], buffer: Buffer) -> bool:
    return any(view.buffer is buffer for view in views)


def _replaces(steps: Sequence[core.Step], old: Buffer, new: Buffer) -> bool:
    """Whether nothing reads `old` once `new` is being written, but a routine that updates it."""
    first = next(index for index, step in enumerate(steps) if _uses(step.outputs, new))
    writer = steps[first]
    reads = list(writer.inputs)
    if isinstance(writer.op, Routine):
        for back in range(1, writer.op.updates + 1):
            if writer.outputs[-back] == replace(writer.inputs[-back], buffer=new):
                del reads[-back]
    return not _uses(reads, old) and not any(_uses(s.inputs, old) for s in steps[first + 1 :])
