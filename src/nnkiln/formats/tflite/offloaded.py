"""The custom operators in which vendors' compilers leave their NPUs' jobs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.container import custom
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir import Node, Tensor
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.targets.npus import Npu, all_npus

Tensors = tuple[Tensor, ...]


def operands(scope: Scope, layer: Layer, inputs: slice, outputs: slice) -> tuple[Tensors, Tensors]:
    """Those of a job's tensors that are the model's data."""
    if scope.callers:
        raise UnsupportedError("within a branch or a loop")
    if scope.resized:
        raise UnsupportedError("after a change of shape, since it is compiled for its own")
    given = tuple(map(layer.input, range(len(layer.stored.inputs))[inputs]))
    made = tuple(replace(scope.declared(i), data=None) for i in layer.stored.outputs[outputs])
    return given, made


def add_job(scope: Scope, layer: Layer, op: Offloaded, inputs: Tensors, outputs: Tensors) -> None:
    if not inputs or not outputs or not all(tensor.size for tensor in outputs):
        raise ValueError("it lacks an input or an output")
    scope.nodes.append(Node(op, inputs, outputs, (scope.position,)))
    for index, tensor in zip(layer.stored.outputs, outputs, strict=False):
        scope.bind(index, tensor)


def stored_bytes(scope: Scope, index: int) -> bytes:
    return scope.stored.tensors[index].data.tobytes()


def _read(npu: Npu, scope: Scope, layer: Layer) -> None:
    npu.accelerator.read_job(scope, layer)


OFFLOADED: dict[str, Callable[[Scope, Layer], None]] = {
    custom(npu.operator): partial(_read, npu) for npu in all_npus() if npu.operator
}
