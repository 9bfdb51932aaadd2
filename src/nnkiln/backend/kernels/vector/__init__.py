"""Kernels in C for cores with wide vectors, written once for every such instruction set."""

from __future__ import annotations

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.fourier.spectrum import VectorSpectrum
from nnkiln.backend.kernels.vector import convolutions, elementwise, pools, reductions
from nnkiln.backend.kernels.vector.instruction_set import InstructionSet
from nnkiln.backend.lowering.core import CoreOperator

__all__ = ["InstructionSet", "kernels_for"]

_KINDS = (
    *convolutions.KERNELS,
    *pools.KERNELS,
    *reductions.KERNELS,
    *elementwise.KERNELS,
)


def kernels_for(isa: InstructionSet) -> tuple[type[Kernel[CoreOperator]], ...]:
    return (*(type(kind.__name__, (kind,), {"isa": isa}) for kind in _KINDS), VectorSpectrum)
