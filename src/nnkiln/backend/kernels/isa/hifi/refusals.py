"""Why other common steps are left to portable C, for the report."""

from __future__ import annotations

from typing import Any

from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_INT8_ONLY = "xa_nnlib is called only for int8, and this is float32"
_REASONS: dict[type[core.CoreOperator], str] = {
    core.FloatConvolution: _INT8_ONLY,
    core.FloatDepthwise: _INT8_ONLY,
    core.Sum: "it keeps a running total, where xa_nnlib would need the whole input in RAM",
    core.ReduceMax: "it keeps a running maximum, where xa_nnlib would need the whole input in RAM",
    core.Lookup: "it is one table made in advance, in place of xa_nnlib's functions",
    core.Formula: "no function of xa_nnlib is used for it",
    core.Prelu: "no function of xa_nnlib is used for it",
    core.MatMul: "xa_nnlib is called only where one operand is constant",
}


def _refusal(kind: type[core.CoreOperator], reason: str) -> type[Kernel[Any]]:
    class Refusal(Kernel[Any]):
        operator = kind

        def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
            raise Declined(reason)

        def cost(self, rows: int) -> Cost:
            raise AssertionError(reason)

        def write(self, unit: Unit, rows: int) -> list[str]:
            raise AssertionError(reason)

    return Refusal


KERNELS = tuple(_refusal(*each) for each in _REASONS.items())
