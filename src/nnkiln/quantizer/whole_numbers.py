"""Hold indices, counts and flags in types that TFLite Micro computes with.

It has few kernels for int64, int32 and bool. Numbers that stayed small in every sample are as
exact in int32, or in float32.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnkiln.formats.tflite import micro
from nnkiln.ir import DType, Graph, Node, Quantization, Tensor, ops
from nnkiln.ir.ops import functions
from nnkiln.ir.ops.formula import BOOL, FLOAT32, INT32, operand
from nnkiln.ir.ops.scaled_functions import Call

_MOST_EXACT = 2**23
"""Half of what a float32 counts to."""


def retype_whole_numbers(graph: Graph, magnitudes: Mapping[str, int]) -> Graph:
    """`magnitudes` has the greatest of each computed tensor, by name. Edges keep their types.

    As in conversion, nodes keep their operators: a file stores only the types.
    """
    return _Retyper(graph, magnitudes).retype()


class _Retyper:
    def __init__(self, graph: Graph, magnitudes: Mapping[str, int]) -> None:
        self._graph, self._magnitudes = graph, magnitudes
        self._nodes: list[Node] = []
        self._written: dict[Tensor, Tensor] = {}
        """For a tensor whose node was changed, what that writes in its place."""
        self._copies: dict[tuple[Tensor, DType], Tensor] = {}

    def retype(self) -> Graph:
        for node in self._graph.nodes:
            stale = any(tensor in self._written for tensor in node.inputs)
            if (stale or micro.lacking(node)) and all(
                map(self._is_small, node.inputs + node.outputs)
            ):
                self._rewrite(node)
            else:
                inputs = tuple(self._as(tensor, tensor.dtype) for tensor in node.inputs)
                self._nodes.append(replace(node, inputs=inputs))
        for tensor in self._graph.results:
            self._as(tensor, tensor.dtype)
        return replace(self._graph, nodes=tuple(self._nodes))

    def _is_small(self, tensor: Tensor) -> bool:
        if tensor.dtype.kind not in "iu" or tensor.dtype.itemsize < 4 or tensor.quantization:
            return True
        if tensor.data is None:
            return self._magnitudes.get(tensor.name, 0) < _MOST_EXACT
        return bool(np.abs(tensor.data.astype(float)).max() < _MOST_EXACT)

    def _rewrite(self, node: Node) -> None:
        values = micro.values_of(node)
        own = carrier = values[0].dtype
        if node.op.name == "CAST":
            self._cast(self._written.get(values[0], values[0]), self._home(node.output))
            return
        if not values[0].quantization:
            kinds = (INT32 if own == np.int64 else own, INT32, FLOAT32)
            carrier = next((k for k in kinds if micro.takes(node.op.name, k.name)), own)
        inputs = tuple(
            self._as(t, carrier if t in values else INT32 if t.dtype == np.int64 else t.dtype)
            for t in node.inputs
        )
        homes = [self._home(tensor) for tensor in node.outputs]
        positions = isinstance(node.op, ops.AlongAxes) and node.op.traits.ranks
        outputs = tuple(
            _copy(home, carrier) if t.dtype == own and not positions else home
            for t, home in zip(node.outputs, homes, strict=True)
        )
        self._nodes.append(replace(node, inputs=inputs, outputs=outputs))
        for output, home in zip(outputs, homes, strict=True):
            if output is not home:
                self._cast(output, home)

    def _home(self, tensor: Tensor) -> Tensor:
        """What a changed node leaves for its readers: the tensor itself, unless that is int64."""
        if tensor.dtype == np.int64:
            self._written[tensor] = self._copies[tensor, INT32] = _copy(tensor, INT32)
        return self._written.get(tensor, tensor)

    def _as(self, tensor: Tensor, dtype: DType) -> Tensor:
        source = self._written.get(tensor, tensor)
        if source.dtype == dtype:
            return source
        if (tensor, dtype) not in self._copies:
            self._copies[tensor, dtype] = _copy(tensor, dtype)
            if tensor.data is None:
                self._cast(source, self._copies[tensor, dtype])
        return self._copies[tensor, dtype]

    def _cast(self, source: Tensor, result: Tensor) -> None:
        op: ops.Pointwise = functions.cast(operand(0, source.dtype), result.dtype)
        inputs: tuple[Tensor, ...] = (source,)
        if result.dtype == BOOL:
            if not micro.takes("NOT_EQUAL", source.dtype.name):
                source = self._as(source, FLOAT32)
            inputs = (source, Tensor("zero", (), source.dtype, data=np.zeros((), source.dtype)))
            op = functions.function("NOT_EQUAL", Call(inputs, result))
        elif source.dtype == np.uint8 and result.dtype == FLOAT32:
            unit = replace(
                source, name=f"{source.name}/unit", quantization=Quantization((1.0,), (0,))
            )
            self._nodes.append(Node(ops.Reshape(unit.shape), inputs, (unit,), ()))
            op, inputs = ops.Dequantize(), (unit,)
        elif source.dtype == np.uint8:
            inputs = (self._as(source, FLOAT32),)
        self._nodes.append(Node(op, inputs, (result,), ()))


def _copy(tensor: Tensor, dtype: DType) -> Tensor:
    if dtype == tensor.dtype:
        return tensor
    data = None if tensor.data is None else tensor.data.astype(dtype)
    return Tensor(f"{tensor.name}/{dtype}", tensor.shape, dtype, data=data)
