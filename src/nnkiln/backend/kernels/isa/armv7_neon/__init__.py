"""Kernels for 32-bit Arm with NEON, such as the Cortex-A7 and A15."""

from nnkiln.backend.kernels.vector import InstructionSet, kernels_for

ISA = InstructionSet(
    name="armv7-neon",
    shares=("neon/common.h", "neon/pairwise.h"),
    vector_bytes=16,
    registers=14,
    depth=4,
    dot_instructions=3,
    unsigned=False,
    dropped_bits=31,
    pairwise=True,
    flushes=True,
)
KERNELS = kernels_for(ISA)
PREAMBLE = ISA.preamble
