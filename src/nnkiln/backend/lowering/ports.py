"""Give inputs and outputs buffers of their own, or a stricter alignment, as the options ask."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.ir import Graph, Node
from nnkiln.ir.ops import Reshape
from nnkiln.support.options import Options


def arrange_ports(lowered: core.CoreGraph, graph: Graph, options: Options) -> core.CoreGraph:
    if options.user_inputs or options.user_outputs or options.separate_io:
        lowered = _with_own_outputs(lowered, graph)
        lowered = replace(lowered, keeps_inputs=options.separate_io or options.user_inputs)
    elif options.port_alignment == 1:
        return lowered
    sides = ((lowered.inputs, options.user_inputs), (lowered.outputs, options.user_outputs))
    moves = {
        view.buffer: replace(view.buffer, external=True)
        if external
        else replace(view.buffer, alignment=options.port_alignment)
        for views, external in sides
        for view in views
    }

    def moved(view: View) -> View:
        return replace(view, buffer=moves.get(view.buffer, view.buffer))

    return replace(
        lowered,
        inputs=tuple(map(moved, lowered.inputs)),
        outputs=tuple(map(moved, lowered.outputs)),
        steps=tuple(step.moved(moves) for step in lowered.steps),
    )


def _with_own_outputs(lowered: core.CoreGraph, graph: Graph) -> core.CoreGraph:
    """An output that is an input or another output under a second name is copied."""
    steps, outputs = list(lowered.steps), []
    taken = {view.buffer for view in lowered.inputs}
    for tensor, view in zip(graph.outputs, lowered.outputs, strict=True):
        if view.buffer in taken:
            own = Buffer(tensor.name, view.dtype, view.size).whole(view.shape)
            node = Node(Reshape(tensor.shape), (tensor,), (tensor,), layers=())
            steps.append(core.whole_copy(node, view, own))
            view = own
        taken.add(view.buffer)
        outputs.append(view)
    return replace(lowered, outputs=tuple(outputs), steps=tuple(steps))
