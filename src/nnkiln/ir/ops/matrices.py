"""Products of stacks of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops.convolution import centred_values
from nnkiln.ir.ops.requantization import Requantization
from nnkiln.ir.traits import COMPUTES


@dataclass(frozen=True)
class BatchMatMul(Operator):
    """The last two axes are the matrices. Those before them broadcast."""

    name = "BATCH_MATMUL"
    traits = COMPUTES

    transposed: tuple[bool, bool]
    """Whether each operand is transposed before it is multiplied."""
    requantization: Requantization | None

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        left, right = (tensor.shape for tensor in inputs)
        unsuited = ValueError(f"matrices of shapes {left} and {right} cannot be multiplied")
        if min(len(left), len(right)) < 2:
            raise unsuited
        rows, depth = left[-2:][:: -1 if self.transposed[0] else 1]
        length, columns = right[-2:][:: -1 if self.transposed[1] else 1]
        stacks = zip(left[-3::-1], right[-3::-1], strict=False)
        if depth != length or any(1 != a != b != 1 for a, b in stacks):
            raise unsuited
        return ((*np.broadcast_shapes(left[:-2], right[:-2]), rows, columns),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        real = self.requantization is None
        centred = (centred_values(v, t, real) for v, t in zip(values, node.inputs, strict=True))
        left, right = (
            matrices.swapaxes(-1, -2) if transposed else matrices
            for matrices, transposed in zip(centred, self.transposed, strict=True)
        )
        with np.errstate(all="ignore"):
            sums = left @ right
            if self.requantization is not None:
                sums = self.requantization.apply(sums.astype(np.int64))
            return (sums.astype(node.output.dtype),)

    def macs(self, node: Node) -> int:
        return node.output.size * node.inputs[0].shape[-2 if self.transposed[0] else -1]
