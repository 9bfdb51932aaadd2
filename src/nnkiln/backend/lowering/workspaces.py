"""Put a job's operands where its NPU expects them, if they have fixed places."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.offloaded import Job
from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.ir.ops.offloaded import Workspace

_LINE_BYTES = 32


def place_workspaces(graph: core.CoreGraph) -> core.CoreGraph:
    """Give each job one buffer, its workspace, that holds its inputs, outputs and scratch.

    An operand lives there if the steps that use it are the job's neighbours, which then work in
    place. Otherwise it is copied, or it would keep the whole workspace alive. An input that is
    needed afterwards is copied too, since the job may overwrite it. This is the last rewrite:
    others assume that one step writes any element.
    """
    position = 0
    while position < len(graph.steps):
        op, following = graph.steps[position].op, len(graph.steps) - position - 1
        if isinstance(op, Job) and op.meaning.workspace:
            graph = _placed(graph, position, op.meaning.workspace)
        position = len(graph.steps) - following
    return graph


def _placed(graph: core.CoreGraph, position: int, places: Workspace) -> core.CoreGraph:
    job, before, after = graph.steps[position], graph.steps[:position], graph.steps[position + 1 :]
    size = places.nbytes + -places.nbytes % _LINE_BYTES
    workspace = Buffer(f"workspace of {job.node.name}", np.dtype(np.uint8), size)
    if places.resumes:
        workspace = job.inputs[0].buffer
    kept = {view.buffer for view in graph.kept}
    given = {view.buffer for view in graph.inputs}
    # Between jobs that share a workspace, only their compiler knows which bytes are free.
    residents = set() if places.resumes else _near(job.inputs, before[::-1], given)
    residents -= kept | _buffers(after)
    residents |= {job.outputs[-1].buffer} if places.continued else _near(job.outputs, after, kept)
    homes: dict[Buffer, int] = {}

    def within(view: View, offset: int) -> View:
        start = view.offset + offset // view.dtype.itemsize
        return View(workspace, start, view.shape, view.strides, view.dtype)

    def settle(views: Sequence[View], offsets: Sequence[int]) -> Mapping[View, View]:
        """Give each operand's place, with the operand as the other steps will know it."""
        found = {}
        for view, offset in zip(views, offsets, strict=True):
            if view.buffer in residents:
                homes.setdefault(view.buffer, offset)
            found[within(replace(view, offset=0), offset)] = moved(view)
        return found

    def moved(view: View) -> View:
        return within(view, homes[view.buffer]) if view.buffer in homes else view

    def rewritten(step: core.Step) -> core.Step:
        inputs, outputs = (tuple(map(moved, side)) for side in (step.inputs, step.outputs))
        return replace(step, inputs=inputs, outputs=outputs)

    inputs, outputs = (
        settle(job.inputs, places.input_offsets),
        settle(job.outputs, places.output_offsets),
    )
    steps = (
        *map(rewritten, before),
        *(core.whole_copy(job.node, view, at) for at, view in inputs.items() if view != at),
        replace(job, inputs=(*inputs,), outputs=(*outputs, workspace.whole((1, 1, 1, size)))),
        *(core.whole_copy(job.node, at, view) for at, view in outputs.items() if view != at),
        *map(rewritten, after),
    )
    ports = (tuple(map(moved, side)) for side in (graph.inputs, graph.outputs))
    return replace(graph, inputs=next(ports), outputs=next(ports), steps=steps)


def _near(
    operands: Sequence[View], steps: Sequence[core.Step], ends: Collection[Buffer]
) -> set[Buffer]:
    """The operands' buffers that are done with before any unrelated step comes.

    `steps` lead away from the job, and `ends` are alive beyond the last of them.
    """
    buffers = {view.buffer for view in operands if view.kind is None}
    for count, step in enumerate(steps):
        if isinstance(step.op, Job) or not buffers & _buffers([step]):
            buffers -= {*_buffers(steps[count:]), *ends}
            break
    return {b for b in buffers if b.data is None and b.initial is None and not b.external}


def _buffers(steps: Sequence[core.Step]) -> set[Buffer]:
    return {view.buffer for step in steps for view in (*step.inputs, *step.outputs)}
