"""Lower Fourier transforms. Each frame is a row of a view, so frames overlap without a copy."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.ir import Node
from nnkiln.ir.ops import fourier
from nnkiln.ir.ops.formula import FLOAT32, apply, operand


@dataclass(frozen=True, eq=False)
class Spectrum(core.CoreOperator):
    """Each row of the first input is a frame. A second input, if any, repeats the divisor."""

    name = "spectrum"

    meaning: fourier.Spectrum


@lowers(fourier.Spectrum)
def lower_spectrum(builder: Builder, node: Node, op: fourier.Spectrum) -> None:
    signal, *divisors = map(builder.view, node.inputs)
    samples, width = signal.shape[-1], len(op.window)
    rows = (signal.size // samples, op.frames(samples), 1)
    frames = replace(signal, shape=(*rows, width), strides=(samples, op.hop, width, 1))
    output = builder.view(node.output).reshape((*rows, node.output.size // (rows[0] * rows[1])))
    if rows[1] == 1:
        frames, output = (view.transpose((1, 0, 2, 3)) for view in (frames, output))
    repeated = [each.reshape((1,)).broadcast((*output.shape[:3], 1)) for each in divisors]
    builder.step(node, Spectrum(op), [frames, *repeated], output)


@lowers(fourier.Magnitude)
def lower_magnitude(builder: Builder, node: Node, op: fourier.Magnitude) -> None:
    output, pairs = builder.view(node.output), builder.view(node.inputs[0])
    parts = (pairs.slice(len(output.shape), part, 1) for part in (0, 1))
    views = [replace(each, shape=output.shape, strides=each.strides[:-1]) for each in parts]
    real, imaginary = operand(0, FLOAT32), operand(1, FLOAT32)
    formula = core.Formula("magnitude", apply("sqrt", real * real + imaginary * imaginary))
    builder.map(node, formula, views, output)
