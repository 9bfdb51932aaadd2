"""What streaming means: keep the latest window of the input, and run the whole model on it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Graph, Node, State, Tensor
from nnkiln.ir.ops.fourier import Spectrum
from nnkiln.ir.ops.streaming import Shift
from nnkiln.passes import canonicalize
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.passes.invariants import run_passes
from nnkiln.passes.streaming.timeline import WINDOWED, Timeline, motion_of
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted


def over_window(graph: Graph, hop: int) -> Graph:
    """Give a graph whose inputs are `hop` new time steps. Each window starts full of zeros.

    An input that no convolution or pool slides over stays as it is.
    """
    if hop < 1:
        raise InputError(f"a hop must be at least one time step, not {hop}")

    def keep_windows(graph: Graph) -> Graph:
        return _with_windows(graph, hop)

    return run_passes(graph, [keep_windows], same_edges=False)


def _with_windows(graph: Graph, hop: int) -> Graph:
    canonical, notices = canonicalize(graph), graph.notices
    _check_front_end(canonical)
    lines = {t: line for t in graph.inputs if (line := _timeline(canonical, t))}
    if not lines:
        lines = {t: options[0] for t in graph.inputs if (options := _axes(t))}
        notices += ("no layer slides over time, so streaming saves no work",)
    inputs, nodes, state = dict(zip(graph.inputs, graph.inputs, strict=True)), [], []
    for window, line in lines.items():
        if hop > line.length:
            raise InputError(
                f"a hop of {hop} is longer than the window",
                f"The input {window.name!r} has {line.length} time steps, on axis {line.axis}.",
            )
        inputs[window] = replace(window, shape=line.shape(window, hop))
        last = replace(window)
        nodes.append(Node(Shift(line.axis, line.length), (last, inputs[window]), (window,), ()))
        state.append(State(last, window, np.full(window.shape, window.zero_point, window.dtype)))
    return replace(
        graph,
        inputs=tuple(inputs.values()),
        nodes=(*nodes, *graph.nodes),
        state=(*graph.state, *state),
        notices=notices,
    )


def _check_front_end(graph: Graph) -> None:
    """A frame is computed once, so nothing before the transform may need the whole window."""
    framing = [
        n
        for n in graph.nodes
        if isinstance(n.op, Spectrum) and len(n.op.window) < n.inputs[0].shape[-1]
    ]
    front = drop_dead_layers(
        replace(graph, outputs=tuple(node.output for node in framing), state=())
    )
    timelines = {
        t: max(lines, key=lambda line: line.length) for t in graph.inputs if (lines := _axes(t))
    }
    for node in front.nodes:
        motion = motion_of(node, timelines)
        if motion is None and any(tensor in timelines for tensor in node.inputs):
            raise InputError(
                f"layer {node.layers[-1]} ({node.op.name} {quoted(node.name)}) needs the whole"
                " window of sound, so it cannot stream",
                "Scaling by the peak and reflected padding do. Leave that step out, or --stream.",
            )
        if motion and motion.timeline:
            timelines[node.output] = motion.timeline


def _axes(tensor: Tensor) -> list[Timeline]:
    return [Timeline(axis, n, range(n)) for axis, n in enumerate(tensor.shape) if n > 1]


def _timeline(graph: Graph, source: Tensor) -> Timeline | None:
    """The steps that become the first window's rows, or its columns if there is only one row."""
    for axis, size in enumerate(source.shape):
        for length in np.flatnonzero(size % np.arange(1, size + 1) == 0)[:0:-1].tolist():
            line = Timeline(axis, length + 1, range(length + 1))
            if _reaches_a_window(graph, source, line):
                return line
    return None


def _reaches_a_window(graph: Graph, source: Tensor, line: Timeline) -> bool:
    # Other inputs of the same shape may be merged with it first.
    timelines = {tensor: line for tensor in graph.inputs if tensor.shape == source.shape}
    reached = {source}
    for node in graph.nodes:
        motion = motion_of(node, timelines)
        if motion and reached.intersection(node.inputs):
            if isinstance(node.op, Spectrum):
                return True
            if isinstance(node.op, WINDOWED):
                return motion.axis == (1 if node.inputs[0].shape[1] > 1 else 2)
            reached.add(node.output)
        if motion and motion.timeline:
            timelines[node.output] = motion.timeline
    return False
