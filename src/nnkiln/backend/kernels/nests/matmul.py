"""What the kernels for a product of two computed matrices share."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.ir.ops import Requantization


class Run(NamedTuple):
    """Neighbouring pieces of one size."""

    first: int
    times: int
    size: int


def runs(sizes: Iterable[int]) -> list[Run]:
    found, first = [], 0
    for size, equal in groupby(sizes):
        found.append(Run(first, len(list(equal)), size))
        first += found[-1].times * size
    return found


def pieces(count: int, size: int) -> list[int]:
    """The whole ones, and then the rest."""
    return [min(size, count - first) for first in range(0, count, size)]


class ComputedProduct(Kernel[core.MatMul]):
    operator = core.MatMul
    most_rows = 1

    @property
    def transposed(self) -> bool:
        """Whether the second matrix's rows lie side by side, and its depth has a stride."""
        return not self.step.inputs[1].dense_from(3)

    def int8_arithmetic(self) -> tuple[Requantization, Array]:
        """The one scale and the biases, for a kernel that declines anything else."""
        op, (left, right) = self.op, self.step.inputs
        if op.requantization is None or not left.dtype == right.dtype == np.int8:
            raise Declined("it is not int8")
        if op.requantization.per_channel:
            raise Declined("it has a scale for each channel")
        bias = np.zeros(right.shape[2]) if op.bias is None else op.bias
        return op.requantization, bias.astype(np.int64)
