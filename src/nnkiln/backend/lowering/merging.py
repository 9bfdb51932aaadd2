"""Merge a step with those that only prepare its input. The bits stay the same."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.normalization import after_centring, before_gains
from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.ir import Array, ops

Writer = Callable[[View], core.Step | None]
"""Gives the step that writes all of a view, if nothing else uses those values."""
Merged = tuple[core.Step, list[core.Step]]
"""A step whose output is yet to be set, and the earlier steps that it takes in, in order."""


def merge_steps(graph: core.CoreGraph) -> core.CoreGraph:
    operands = (view for step in graph.steps for view in (*step.inputs, *step.outputs))
    uses = Counter(view.buffer for view in (*operands, *graph.outputs, *graph.state))
    steps: dict[int, core.Step] = {}
    places: dict[Buffer, int] = {}

    def writer(view: View) -> core.Step | None:
        step = steps[places[view.buffer]] if view.buffer in places else None
        return step if step and step.result and uses[view.buffer] == 2 else None

    for place, step in enumerate(graph.steps):
        rule = _RULES.get(type(step.op))
        before = writer(step.inputs[0]) if rule and _reads_whole(step) else None
        if rule and before and (found := rule(before, step, writer)):
            merged, parts = found
            step = _in_place_of(merged, [*parts, step])
            place = min(earlier := [places.pop(part.output.buffer) for part in parts])
            for each in earlier:
                del steps[each]
        steps[place], places[step.output.buffer] = step, place
    return replace(graph, steps=tuple(steps[place] for place in sorted(steps)))


def _reads_whole(step: core.Step) -> bool:
    """Whether it takes one whole buffer to another, both in order."""
    source = step.inputs[0]
    return bool(step.result) and source.dense_from(0) and source.size == source.buffer.size


def _in_place_of(merged: core.Step, parts: list[core.Step]) -> core.Step:
    *_, before, last = parts
    others = (n for part in parts for n in part.node.layers if n not in merged.node.layers)
    return replace(
        merged,
        outputs=(replace(before.output, buffer=last.output.buffer),),
        node=replace(merged.node, outputs=last.node.outputs, layers=(*others, *merged.node.layers)),
        result=last.result,
    )


def _end_in_table(before: core.Step, lookup: core.Step, _: Writer) -> Merged | None:
    """A weighted sum ends in the table that follows it."""
    assert isinstance(lookup.op, core.Lookup)
    eight_bits = before.output.dtype == lookup.output.dtype == np.int8
    if not (isinstance(before.op, core.Weighted) and before.table is None and eight_bits):
        return None
    return replace(before, table=lookup.op.table), [before]


def _mask_scores(before: core.Step, softmax: core.Step, _: Writer) -> Merged | None:
    """A softmax takes in the sum with a constant that keeps each score or makes it the lowest."""
    if not isinstance(before.op, core.Add) or not _same_pixels(before, softmax):
        return None
    position = int(before.inputs[1].buffer.data is not None)
    mask, scores = before.inputs[position], before.inputs[1 - position]
    if mask.buffer.data is None or not mask.strides[-1] == scores.strides[-1] == 1:
        return None
    results = before.op.results() if position else before.op.results().T
    columns = mask.buffer.data.astype(np.int16) + 128
    shown = (results == np.arange(-128, 128)[:, None]).all(0)[columns]
    hidden = (results == -128).all(0)[columns]
    if not (shown | hidden).all():
        return None
    ceilings = np.where(shown, 127, -128).astype(np.int8)[mask.addresses()]
    for axis in range(ceilings.ndim - 1):
        first = ceilings.take([0], axis)
        ceilings = first if (ceilings == first).all() else ceilings
    kept = replace(mask.buffer, size=ceilings.size, data=ceilings.ravel()).whole(ceilings.shape)
    return replace(softmax, inputs=(scores, kept.broadcast(mask.shape))), [before]


def _take_mean(before: core.Step, unit: core.Step, writer: Writer) -> Merged | None:
    """A normalization takes in the subtraction of each pixel's mean."""
    assert isinstance(unit.op, core.UnitLength)
    if not isinstance(before.op, core.Add) or not _same_pixels(before, unit):
        return None
    values, means = before.inputs
    mean = writer(means)
    if not (mean and isinstance(mean.node.op, ops.Mean) and isinstance(mean.op, core.Convolution)):
        return None
    (source,), pixels = mean.inputs, np.arange(values.size) // values.shape[-1]
    if mean.table is not None or values.buffer is not source.buffer:
        return None
    own = _same_pixels(before, mean) and np.array_equal(_places(values), _places(source))
    if not (own and np.array_equal(_places(means), pixels)):
        return None
    op = after_centring(unit.op, mean.op, before.op)
    return (replace(unit, op=op, inputs=(values,)), [mean, before]) if op else None


def _end_in_gains(before: core.Step, scaling: core.Step, _: Writer) -> Merged | None:
    """A normalization ends in the gain and offset of each channel."""
    assert isinstance(scaling.op, core.Depthwise)
    if not isinstance(before.op, core.UnitLength) or before.op.gains is not None:
        return None
    op = before_gains(before.op, scaling.op) if _same_pixels(before, scaling) else None
    return (replace(before, op=op), [before]) if op else None


def _places(view: View) -> Array:
    return view.addresses().ravel()


def _same_pixels(first: core.Step, second: core.Step) -> bool:
    return first.output.shape[-1] == second.inputs[0].shape[-1]


_RULES: dict[type[core.CoreOperator], Callable[[core.Step, core.Step, Writer], Merged | None]] = {
    core.Lookup: _end_in_table,
    core.Softmax: _mask_scores,
    core.UnitLength: _take_mean,
    core.Depthwise: _end_in_gains,
}
