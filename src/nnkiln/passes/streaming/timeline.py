"""Follow the axis of time through a graph's layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from nnkiln.ir import Node, Operator, Shape, Tensor, ops
from nnkiln.ir.ops import Axis
from nnkiln.ir.ops.elementwise import Pointwise
from nnkiln.ir.ops.fourier import Spectrum

WINDOWED = (ops.Conv2D, ops.DepthwiseConv2D, ops.Pool2D)

_IN_STEP = Axis()


@dataclass(frozen=True)
class Timeline:
    """Where a tensor's time steps lie, and which of them slide with the window."""

    axis: int
    length: int
    """In time steps. Each may be several elements of `axis`."""
    steady: range
    """The steps that no padding reaches. Moving the window only moves these."""
    period: int = 1
    """Steps of the model's input for each of its own."""

    def shape(self, tensor: Tensor, steps: int) -> Shape:
        """Of so many of the tensor's steps."""
        return _with(tensor.shape, self.axis, tensor.shape[self.axis] // self.length * steps)


@dataclass(frozen=True)
class Motion:
    """How a layer's output steps depend on its input steps."""

    source: Timeline
    """What its inputs have in common."""
    axis: int | None
    """The output's axis of time, unless that is gone."""
    resized: Callable[[Axis, Shape], Operator]
    """The operator for some of the steps, given their geometry and the output's shape."""
    geometry: Axis = _IN_STEP

    @property
    def length(self) -> int:
        return self.geometry.output_length(self.source.length)

    def reach(self, steps: range) -> range:
        """The input steps that these output steps read, padding included."""
        first, last = (self.geometry.positions(step) for step in (steps[0], steps[-1]))
        return range(first.start, last.stop)

    def inside(self, steps: range) -> range:
        """The same, padding aside."""
        reach = self.reach(steps)
        return range(max(reach.start, 0), min(reach.stop, self.source.length))

    @property
    def timeline(self) -> Timeline | None:
        """The output's, if any of its steps can be used again."""
        steady, geometry = self.source.steady, self.geometry
        first = max(-(-(steady.start + geometry.before) // geometry.stride), 0)
        last = (steady.stop + geometry.before - geometry.span) // geometry.stride
        steady = range(first, min(last + 1, self.length))
        if self.axis is None or len(steady) < 2:
            return None
        return Timeline(self.axis, self.length, steady, self.source.period * geometry.stride)


def motion_of(node: Node, timelines: Mapping[Tensor, Timeline]) -> Motion | None:
    """None if the layer needs its whole input, or treats the window's steps differently."""
    moving = [tensor for tensor in node.inputs if tensor.data is None]
    if not moving or not all(tensor in timelines for tensor in moving):
        return None
    if isinstance(node.op, Pointwise | ops.Concatenation):
        return _merging(node, timelines)
    if moving != [node.inputs[0]] or len(node.outputs) > 1:
        return None
    line = timelines[node.inputs[0]]
    motion = _along_time(node, line) or _step_by_step(node, line)
    return motion if motion and motion.inside(range(motion.length)) else None


def _merging(node: Node, timelines: Mapping[Tensor, Timeline]) -> Motion | None:
    """Axes are counted from the last, as broadcasting aligns them."""
    lines = {tensor: timelines[tensor] for tensor in node.inputs if tensor.data is None}
    kinds = {(each.axis - len(t.shape), each.length, each.period) for t, each in lines.items()}
    (back, length, period), *others = kinds
    axis = len(node.output.shape) + back
    if isinstance(node.op, ops.Concatenation):
        refused = node.op.axis == axis or len(lines) < len(set(node.inputs))
    else:
        constants = (tensor.shape for tensor in node.inputs if tensor not in lines)
        refused = any(len(shape) >= -back and shape[back] > 1 for shape in constants)
    if others or refused:
        return None
    steady = range(
        max(line.steady.start for line in lines.values()),
        min(line.steady.stop for line in lines.values()),
    )
    return Motion(Timeline(axis, length, steady, period), axis, lambda *_: node.op)


def _along_time(node: Node, line: Timeline) -> Motion | None:
    """Windows, frames, pads and slices. To the last two, an output step is a window of one tap."""
    op, axis = node.op, line.axis
    if node.inputs[0].shape[axis] != line.length:
        return None
    if isinstance(op, WINDOWED) and axis in (1, 2):
        side = "rows" if axis == 1 else "columns"

        def window(geometry: Axis, _: Shape) -> Operator:
            return replace(op, window=replace(op.window, **{side: geometry}))

        return Motion(line, axis, window, getattr(op.window, side))
    if isinstance(op, Spectrum) and axis == len(node.inputs[0].shape) - 1 and not op.squeezed:
        return Motion(line, axis, lambda *_: op, Axis(len(op.window), op.hop))
    if isinstance(op, ops.Pad):

        def pad(geometry: Axis, _: Shape) -> Operator:
            margins = (geometry.before, geometry.after)
            return replace(op, paddings=(*op.paddings[:axis], margins, *op.paddings[axis + 1 :]))

        before, after = op.paddings[axis]
        return Motion(line, axis, pad, Axis(before=before, after=after))
    if isinstance(op, ops.Slice) and op.step[axis] > 0:
        begin, size, step = op.begin[axis], op.size[axis], op.step[axis]
        located = _locate(math.prod(op.size[:axis]), size, op.shape)

        def cut(_: Axis, shape: Shape) -> Operator:
            sizes = op.size if located is None else _with(op.size, axis, shape[located])
            return ops.Slice(_with(op.begin, axis, 0), sizes, op.step, shape)

        unused = line.length - 1 - begin - (size - 1) * step
        return Motion(line, located, cut, Axis(stride=step, before=-begin, after=-unused))
    return None


def _step_by_step(node: Node, line: Timeline) -> Motion | None:
    """Layers whose every output step comes from the same input step."""
    op, shape, result = node.op, node.inputs[0].shape, node.output.shape
    outer, axis = math.prod(shape[: line.axis]), None
    if isinstance(op, ops.Transpose):
        axis = op.permutation.index(line.axis)
    elif isinstance(op, ops.Reshape):
        axis = _locate(outer, line.length, result)
    elif isinstance(op, ops.FullyConnected):
        if node.inputs[0].size // (outer * line.length) % node.inputs[1].shape[1] == 0:
            axis = _locate(outer, line.length, result)
    elif isinstance(op, ops.Softmax):
        axis = line.axis if line.axis < len(shape) - 1 else None
    elif isinstance(op, ops.Mean | ops.AlongAxes) and line.axis not in op.axes:
        axis = line.axis - sum(a < line.axis for a in op.axes) * (len(result) < len(shape))
    if axis is None:
        return None
    reshapes = isinstance(op, ops.Reshape)
    return Motion(line, axis, lambda _, shape: ops.Reshape(shape) if reshapes else op)


def _locate(outer: int, length: int, shape: Shape) -> int | None:
    """The axis along which `length` steps lie, when there are `outer` runs of them."""
    for axis, size in enumerate(shape):
        if length > 1 and size % length == 0 and math.prod(shape[:axis]) == outer:
            return axis
    return None


def _with(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
