"""Kernels that read their input at positions that another tensor gives."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import Level, write_nest
from nnkiln.backend.kernels.portable.routines import RoutineKernel
from nnkiln.backend.kernels.syntax import counter, linear, loop, loop_if_many, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.views import dense_strides
from nnkiln.ir import ops


def _position(name: str, value: str, last: int) -> str:
    """Declare a position that is kept in range."""
    return f"const int32_t {name} = {value} < 0 ? 0 : {value} > {last} ? {last} : (int32_t){value};"


class Gather(RoutineKernel[ops.Gathering]):
    computes = ops.Gathering
    stack_bytes = 96

    def cost(self, rows: int) -> Cost:
        selection = self.meaning.selection(self.step.node.inputs)
        size = self.step.output.size
        return Cost(4 * size + 10 * len(selection.lengths) * size // selection.inner)

    def write(self, unit: Unit, rows: int) -> list[str]:
        s = self.meaning.selection(self.step.node.inputs)
        batch, outer, axes = counter("batch", s.batches), counter("i", s.outer), len(s.lengths)
        strides = dense_strides((s.batches, s.outer, *s.lengths, s.inner))
        names = [f"at{axis}" for axis in range(axes)]
        point = linear((batch, s.count * axes), ("j", axes))
        body = [
            line
            for axis, (name, length) in enumerate(zip(names, s.lengths, strict=True))
            for line in wrapped(_position(name, f"input1[{linear(point, axis)}]", length - 1))
        ]
        channel = counter("c", s.inner)
        source = linear(*zip((batch, outer, *names, channel), strides, strict=True))
        places = dense_strides((s.batches, s.outer, s.count, s.inner))
        target = linear(*zip((batch, outer, "j", channel), places, strict=True))
        value, quantization = f"input[{source}]", self.step.node.inputs[0].quantization
        if isinstance(self.meaning, ops.Embedding) and quantization:
            scales = unit.constant("scales", np.array(quantization.scales, np.float32))
            value += f" * {scales}[{counter(names[0], len(quantization.scales))}]"
        body += loop_if_many("c", s.inner, wrapped(f"output[{target}] = {value};"))
        return loop_if_many(
            "batch", s.batches, loop_if_many("i", s.outer, loop("j", s.count, body))
        )


class UpdateSlice(RoutineKernel[ops.UpdateSlice]):
    computes = ops.UpdateSlice
    stack_bytes = 128

    def cost(self, rows: int) -> Cost:
        return Cost(4 * (self.size + self.step.inputs[1].size))

    def write(self, unit: Unit, rows: int) -> list[str]:
        whole, update = (tensor.shape for tensor in self.step.node.inputs[:2])
        strides, free = dense_strides(whole), np.flatnonzero(np.subtract(whole, update))
        lines = [_position(f"at{n}", f"input2[{n}]", whole[n] - update[n]) for n in free]
        start = [(f"at{axis}", strides[axis]) for axis in free]
        axes = zip(update, strides, dense_strides(update), strict=True)
        nest = [Level(length, (outer, inner)) for length, outer, inner in axes if length > 1]
        return [
            *loop("i", self.size, ["output[i] = input[i];"]),
            *(lines or ["(void)input2;"]),
            *write_nest(
                nest, 2, lambda i: wrapped(f"output[{linear(*start, i[0])}] = input1[{i[1]}];")
            ),
        ]


KERNELS = (Gather, UpdateSlice)
