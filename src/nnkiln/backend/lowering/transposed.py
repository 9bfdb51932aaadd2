"""Lower a transposed convolution to ordinary ones.

Outputs that lie a stride apart are reached by the same taps. Each such phase is a convolution
with those taps, reversed, which writes its share of the output through a strided view.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.views import Buffer
from nnkiln.backend.lowering.windows import convolve, filter_of
from nnkiln.ir import Node, ops
from nnkiln.ir.ops import Axis, Window

_MOST_LONE_OUTPUTS = 8


@dataclass(frozen=True)
class _Phase:
    taps: range
    inputs: range
    outputs: range
    axis: Axis


@lowers(ops.TransposeConv2D)
def lower_transposed(builder: Builder, node: Node, op: ops.TransposeConv2D) -> None:
    image, output = builder.view(node.inputs[0]), builder.view(node.output)
    weights = filter_of(node, op)
    idle = op.epilogue(weights.bias).astype(output.dtype)
    bias_alone = Buffer(node.name, idle.dtype, idle.size, idle).whole(idle.shape)
    rows = _phases(op.window.rows, image.shape[1], output.shape[1])
    columns = _phases(op.window.columns, image.shape[2], output.shape[2])
    for phases in product(rows, columns):
        share = output
        for axis, phase in enumerate(phases, start=1):
            share = share.slice(axis, phase.outputs.start, len(phase.outputs), phase.outputs.step)
        if not all(phase.taps and phase.inputs for phase in phases):
            builder.copy(node, bias_alone, share)
            continue
        source, taps = image, np.asarray(weights.weights.data)
        for axis, phase in enumerate(phases, start=1):
            source = source.slice(axis, phase.inputs.start, len(phase.inputs))
            taps = taps.take(phase.taps, axis)
        window = Window(phases[0].axis, phases[1].axis)
        convolve(builder, node, source, share, window, weights, taps, groups=1)


def _phases(axis: Axis, length: int, output_length: int) -> list[_Phase]:
    """Each output is in one phase. A phase that no input reaches has no taps or no inputs."""
    # A lone input has no use for a stride, and a long one spares multiplying by padding.
    if length == 1 and output_length <= _MOST_LONE_OUTPUTS:
        axis = replace(axis, stride=max(output_length, axis.taps))
    phases = []
    for start in range(min(axis.stride, output_length)):
        outputs = range(start, output_length, axis.stride)
        last, lowest = divmod(start + axis.before, axis.stride)
        taps = range(lowest, axis.taps, axis.stride)[::-1]
        first, end = last + 1 - len(taps), last + len(outputs)
        inputs = range(max(first, 0), min(end, length))
        slide = Axis(len(taps), before=inputs.start - first, after=end - inputs.stop)
        phases.append(_Phase(taps, inputs, outputs, slide))
    return phases
