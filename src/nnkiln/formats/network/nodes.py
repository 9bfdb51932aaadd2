"""The nodes of a graph in the making."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from nnkiln.formats.limits import MAX_VISITS, check_limit, check_shape
from nnkiln.formats.reading import Folding
from nnkiln.ir import Array, Dequantized, DType, Node, Operator, Quantization, Shape, Tensor
from nnkiln.ir.ops import Reshape, Slice, Transpose
from nnkiln.support.names import quoted


class Network:
    """Set `position` and `name` before reading each layer: what is then made takes both."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.position = 0
        self.name = ""
        self.folding = Folding()
        self._count = 0
        self._moved: dict[Hashable, Tensor] = {}
        self._unfolded: dict[Tensor, Node] = {}
        self._settled: dict[Tensor, Tensor] = {}

    def add(
        self,
        op: Operator,
        inputs: Sequence[Tensor],
        *dtypes: DType,
        quantization: Quantization | None = None,
    ) -> tuple[Tensor, ...]:
        """Apply an operator, at once if its inputs are constants. An empty result is a constant.

        Without `dtypes`, the outputs have the first input's type and quantization.
        """
        self._count += 1
        check_limit(self._count, 4 * MAX_VISITS, "operations once its loops are unrolled")
        shapes = op.shapes(inputs)
        if not dtypes:
            dtypes, quantization = (inputs[0].dtype,) * len(shapes), inputs[0].quantization
        for shape in shapes:
            check_shape(tuple(max(length, 1) for length in shape), f"tensor {quoted(self.name)}")
        kinds = list(zip(shapes, dtypes, strict=True))
        if all(0 in shape for shape in shapes):
            return tuple(self.constant(np.zeros(*kind)) for kind in kinds)
        if any(not tensor.size for tensor in inputs):
            raise ValueError("it reads an empty tensor")
        outputs = tuple(Tensor(self.name, *kind, quantization) for kind in kinds)
        node = Node(op, tuple(inputs), outputs, (self.position,))
        results = self.folding.add(node, self.nodes)
        if results is node.outputs and all(
            t.data is not None or t in self._unfolded for t in inputs
        ):
            self._unfolded.update(dict.fromkeys(results, node) if op.effort(node) < 2**28 else {})
        if isinstance(inputs[0], Dequantized) and isinstance(op, Reshape | Slice | Transpose):
            (scales,), (result,) = op.evaluate(node, [inputs[0].scales]), results
            fields = (inputs[0].name, result.shape, result.dtype, None, result.data)
            return (Dequantized(*fields, scales=scales, bits=inputs[0].bits),)
        return results

    def settled(self, tensor: Tensor) -> Tensor:
        """Compute a tensor that depends on constants alone. Give any other as it is."""
        waiting = [tensor]
        while waiting:
            node = self._unfolded.get(waiting[-1])
            if node is None or waiting[-1] in self._settled:
                waiting.pop()
            elif open_ := [t for t in node.inputs if t.data is None and t not in self._settled]:
                waiting += open_
            else:
                self.folding.spend(4 * sum(each.size for each in node.outputs))
                values = [np.asarray(self._settled.get(t, t).data) for t in node.inputs]
                results = zip(node.outputs, node.op.evaluate(node, values), strict=True)
                self._settled |= {t: replace(t, data=np.asarray(value)) for t, value in results}
        return self._settled.get(tensor, tensor)

    def constant(self, data: Array) -> Tensor:
        return Tensor(self.name, data.shape, data.dtype, data=data)

    def reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        return tensor if shape == tensor.shape else self._move(Reshape(shape), tensor)

    def transposed(self, tensor: Tensor, permutation: tuple[int, ...]) -> Tensor:
        if _keeps_order(tensor.shape, permutation):
            return self.reshaped(tensor, tuple(tensor.shape[axis] for axis in permutation))
        return self._move(Transpose(permutation), tensor)

    def has_transposed(self, tensor: Tensor, permutation: tuple[int, ...]) -> bool:
        """Whether `transposed` would need no new copy."""
        made = (Transpose(permutation), tensor) in self._moved
        return made or _keeps_order(tensor.shape, permutation)

    @contextmanager
    def apart(self) -> Iterator[list[Node]]:
        """Collect the nodes of a branch or a loop's body, which the graph round it never reads."""
        outer = self.nodes, self._moved
        self.nodes, self._moved = [], {}
        try:
            yield self.nodes
        finally:
            self.nodes, self._moved = outer

    def _move(self, op: Reshape | Transpose, tensor: Tensor) -> Tensor:
        if (op, tensor) not in self._moved:
            (self._moved[op, tensor],) = self.add(op, [tensor])
        return self._moved[op, tensor]


def _keeps_order(shape: Shape, permutation: Sequence[int]) -> bool:
    long = [axis for axis in permutation if shape[axis] != 1]
    return long == sorted(long)
