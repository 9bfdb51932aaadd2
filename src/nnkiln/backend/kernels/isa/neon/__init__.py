"""Kernels for AArch64 with the dot product extension."""

from nnkiln.backend.kernels.vector import InstructionSet, kernels_for

ISA = InstructionSet(
    name="neon",
    shares=("neon/common.h", "neon/tables.h"),
    vector_bytes=16,
    registers=31,
    depth=4,
    dot_instructions=1,
    unsigned=False,
    dropped_bits=31,
    early_loads=True,
)
KERNELS = kernels_for(ISA)
PREAMBLE = ISA.preamble
