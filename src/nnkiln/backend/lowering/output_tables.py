"""Let a convolution end in the table that follows it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from nnkiln.backend.lowering import core


def merge_output_tables(graph: core.CoreGraph) -> core.CoreGraph:
    """Merge a look-up into the weighted sum before it, if nothing else uses the values between."""
    operands = (view for step in graph.steps for view in (*step.inputs, *step.outputs))
    uses = Counter(view.buffer for view in (*operands, *graph.outputs, *graph.state))
    steps = dict(enumerate(graph.steps))
    writers = {step.output.buffer: index for index, step in steps.items()}
    for index, lookup in enumerate(graph.steps):
        if not isinstance(lookup.op, core.Lookup) or lookup.result is None:
            continue
        between = lookup.inputs[0]
        if uses[between.buffer] != 2 or writers.get(between.buffer) not in steps:
            continue
        first = steps[writers[between.buffer]]
        alike = replace(between, buffer=lookup.output.buffer) == lookup.output
        if not (isinstance(first.op, core.Weighted) and first.result and alike):
            continue
        if first.result.size != between.size or not between.dtype == lookup.output.dtype == "int8":
            continue
        layers = lookup.node.layers + first.node.layers
        steps[writers[between.buffer]] = replace(
            first,
            outputs=(replace(first.output, buffer=lookup.output.buffer),),
            node=replace(first.node, outputs=lookup.node.outputs, layers=layers),
            result=lookup.result,
            table=lookup.op.table,
        )
        del steps[index]
    return replace(graph, steps=tuple(steps.values()))
