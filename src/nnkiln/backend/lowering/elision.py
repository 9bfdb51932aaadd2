"""Remove copies by letting their neighbours read or write in place."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.views import Buffer, View, fit_view
from nnkiln.ir import Array

_LONGEST_WAIT = 12
"""A part made more steps than this before the rest of its whole is copied, as a skip connection is.
In place, it would keep all of the whole alive meanwhile."""


def elide_copies(graph: core.CoreGraph) -> core.CoreGraph:
    """Drop each copy that has a whole buffer on one side, by moving that buffer to the other side.

    A slice then is a view of its source, and a part of a concatenation a view of the whole. Every
    other step that uses the buffer must accept the view that it is left with. The model's inputs,
    outputs and state stay where they are.
    """
    steps = dict(enumerate(graph.steps))
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    for index, step in steps.items():
        for view in (*step.inputs, *step.outputs):
            users[view.buffer].add(index)
    fixed = {view.buffer for view in (*graph.inputs, *graph.outputs, *graph.state)}

    def wait(part: Buffer, whole: Buffer) -> int:
        """The longest pause between the making of one part and the next, from this part on."""
        made = min(users[part])
        if min(users[whole]) < made:
            return 0
        copies = (steps[n] for n in users[whole] if isinstance(steps[n].op, core.Copy))
        parts = {copy.inputs[0].buffer for copy in copies if copy.output.buffer is whole}
        times = sorted({min(users[each]) for each in (*parts, whole)})
        return max((b - a for a, b in pairwise(times) if a >= made), default=0)

    for index in range(len(steps)):
        if not isinstance(steps[index].op, core.Copy):
            continue
        if index + 1 in steps and (joined := _joined(steps[index], steps[index + 1])):
            steps[index + 1] = joined
            for view in (*joined.inputs, joined.output):
                users[view.buffer].remove(index)
            del steps[index]
            continue
        source, destination = steps[index].inputs[0], steps[index].output
        for moved, home in ((destination, source), (source, destination)):
            buffer = moved.buffer
            if buffer in fixed or buffer.data is not None or buffer is home.buffer:
                continue
            if home.buffer.size > buffer.size and wait(buffer, home.buffer) > _LONGEST_WAIT:
                continue
            addresses = _addresses_after(moved, home)
            if addresses is None:
                continue
            others = users[buffer] - {index}
            changed = {n: _moved(steps[n], buffer, home.buffer, addresses) for n in others}
            accepted = {n: step for n, step in changed.items() if step is not None}
            if len(accepted) == len(others):
                steps.update(accepted)
                del steps[index]
                users[home.buffer] = (users[home.buffer] | others) - {index}
                break
    return replace(graph, steps=tuple(steps.values()))


def _joined(first: core.Step, second: core.Step) -> core.Step | None:
    """One copy for two of neighbouring channels, as when a split's parts are concatenated again."""
    if not isinstance(second.op, core.Copy) or first.inputs[0].buffer is first.output.buffer:
        return None
    views = []
    for left, right in ((first.inputs[0], second.inputs[0]), (first.output, second.output)):
        last, depth = len(left.shape) - 1, left.shape[-1]
        wide = left.slice(last, 0, depth + right.shape[-1])
        if wide.slice(last, depth, right.shape[-1]) != right or wide.wraps_within(1):
            return None
        views.append(wide)
    return replace(second, inputs=(views[0],), outputs=(views[1],))


def _addresses_after(moved: View, home: View) -> Array | None:
    """Where each element of `moved`'s buffer would lie, if the view covers it exactly once."""
    if moved.size != moved.buffer.size:
        return None
    addresses = np.full(moved.size, -1, np.int64)
    addresses[moved.addresses()] = home.addresses()
    return addresses if addresses.min() >= 0 else None


def _moved(step: core.Step, old: Buffer, new: Buffer, addresses: Array) -> core.Step | None:
    operands = []
    for position, view in enumerate((*step.inputs, *step.outputs)):
        if view.buffer is old:
            fitted = fit_view(new, addresses[view.addresses()])
            if fitted is None or not step.op.accepts(fitted, position):
                return None
            if new.circular and (step.op.whole or fitted.wraps_within(1)):
                return None
            view = fitted
        operands.append(view)
    split = len(step.inputs)
    return replace(step, inputs=tuple(operands[:split]), outputs=tuple(operands[split:]))
