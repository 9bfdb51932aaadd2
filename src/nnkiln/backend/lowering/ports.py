"""Give inputs and outputs buffers of their own, where the user asks for that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.ir import Graph, Node
from nnkiln.ir.ops import Reshape
from nnkiln.support.options import Options


def arrange_ports(lowered: core.CoreGraph, graph: Graph, options: Options) -> core.CoreGraph:
    """An output that is an input or another output under a second name is then copied."""
    if not (options.user_inputs or options.user_outputs or options.separate_io):
        return lowered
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

    supplied = [*lowered.inputs * options.user_inputs, *outputs * options.user_outputs]
    moves: Mapping[Buffer, Buffer] = {v.buffer: replace(v.buffer, supplied=True) for v in supplied}

    def moved(view: View) -> View:
        return replace(view, buffer=moves.get(view.buffer, view.buffer))

    return replace(
        lowered,
        inputs=tuple(map(moved, lowered.inputs)),
        outputs=tuple(map(moved, outputs)),
        steps=tuple(step.moved(moves) for step in steps),
        keeps_inputs=options.separate_io or options.user_inputs,
    )
