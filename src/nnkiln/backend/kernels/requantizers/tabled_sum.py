"""A quantized add in which one operand is multiplied and the other looked up, for any scales."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.lowering import core
from nnkiln.ir import Array


@dataclass(frozen=True, eq=False)
class TabledSum:
    """The sum that is requantized is `factor * one operand + table[the other's bits]`."""

    scaled: int
    """Which operand is multiplied."""
    factor: int
    table: Array
    reach: Array
    """The lowest and the highest sum, each as an array of one."""


def tabled_sum(op: core.Add) -> TabledSum:
    """The reference only shifts the operand with the larger scale, so that one needs no table."""
    tables = [op.operand_table(index) for index in (0, 1)]
    index = int(np.ptp(tables[1]) > np.ptp(tables[0]))
    scaled, other = tables[index], tables[1 - index]
    if np.ptp(np.diff(scaled)):
        raise Declined("both of its operands are rounded")
    reach = np.array([[scaled.min() + other.min()], [scaled.max() + other.max()]])
    return TabledSum(index, int(scaled[1] - scaled[0]), np.roll(other, 128) + scaled[128], reach)
