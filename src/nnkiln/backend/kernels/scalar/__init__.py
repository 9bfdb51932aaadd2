"""Kernels for cores without SIMD, written once against `machine.Machine`."""

from __future__ import annotations

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.scalar.convolution import Convolution
from nnkiln.backend.kernels.scalar.elementwise import Add, Copy, Lookup, Multiply, Prelu
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.recurrent import Lstm, Svdf
from nnkiln.backend.kernels.scalar.reductions import Sum
from nnkiln.backend.kernels.scalar.windows import AveragePool, Depthwise, MaxPool
from nnkiln.backend.lowering.core import CoreOperator

_KINDS = (
    Convolution,
    Depthwise,
    AveragePool,
    MaxPool,
    Sum,
    Add,
    Multiply,
    Prelu,
    Lookup,
    Copy,
    Lstm,
    Svdf,
)


def kernels_for(isa: InstructionSet) -> tuple[type[Kernel[CoreOperator]], ...]:
    return tuple(
        type(kind.__name__, (kind,), {"isa": isa, "name": f"{isa.name} {kind.name}"})
        for kind in _KINDS
    )
