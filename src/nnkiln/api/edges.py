"""The options that change a model's inputs and outputs, and when to suggest them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnkiln.backend.codegen.program import Program
from nnkiln.formats.colours import with_channel_order
from nnkiln.ir import Graph
from nnkiln.passes.edge_layout import lay_out_inputs
from nnkiln.passes.edge_types import retype_inputs, retype_outputs, stored_input, stored_output
from nnkiln.support.options import Options
from nnkiln.support.sizes import format_size

_WORTH_SAYING = 0.9
"""The rest of the model needs at most this share of the arena that the edge does."""


def change_edges(graph: Graph, options: Options) -> Graph:
    bgr = any(tensor.bgr for tensor in graph.inputs)
    if options.input_layout:
        graph = lay_out_inputs(graph, channels_last=options.input_layout in ("nhwc", "chlast"))
    for name, retype in (
        (options.input_type, retype_inputs),
        (options.output_type, retype_outputs),
    ):
        if name:
            graph = retype(graph, np.dtype("float32" if name == "float" else name))
    return with_channel_order(graph, "bgr") if bgr else graph


def float_edge_notices(program: Program) -> Iterator[str]:
    """For each float input or output of an integer model that sets the RAM peak."""
    first, last = program.stages[0], program.stages[-1]
    for role, stage, stored in (("input", first, stored_input), ("output", last, stored_output)):
        plan = stage.plan
        assert plan
        for index, view in enumerate(plan.graph.inputs if role == "input" else plan.graph.outputs):
            integers = stored(stage.graph, index) if view.dtype.kind == "f" else None
            if not integers or integers.dtype.itemsize > 2 or view.buffer.external:
                continue
            elsewhere = [
                size
                for group, size in zip(plan.groups, plan.group_bytes, strict=True)
                if all(
                    a.view.buffer is not view.buffer for m in group.members for a in m.task.accesses
                )
            ]
            peak = max(plan.group_bytes, default=0)
            if max(elsewhere, default=0) <= _WORTH_SAYING * peak and 2 * view.buffer.nbytes >= peak:
                yield (
                    f"the float {role} sets the RAM peak: it takes"
                    f" {format_size(view.buffer.nbytes)} of {format_size(peak)}."
                    f" With --{role}-type {integers.dtype.name} it would"
                    f" take {format_size(view.size * integers.dtype.itemsize)}."
                )
