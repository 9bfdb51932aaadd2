"""Kernels for AArch64 without the dot product extension, such as the Cortex-A53 and A72."""

from nnkiln.backend.kernels.vector import InstructionSet, kernels_for

ISA = InstructionSet(
    name="aarch64-neon",
    shares=("neon/common.h", "neon/pairwise.h", "neon/tables.h"),
    vector_bytes=16,
    registers=30,
    early_loads=True,
    depth=4,
    dot_instructions=3,
    unsigned=False,
    dropped_bits=31,
    pairwise=True,
)
KERNELS = kernels_for(ISA)
PREAMBLE = ISA.preamble
