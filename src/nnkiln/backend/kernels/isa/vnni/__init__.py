"""Kernels for x86-64 with AVX-512 VNNI."""

from nnkiln.backend.kernels.vector import InstructionSet, kernels_for

ISA = InstructionSet(
    name="vnni",
    vector_bytes=64,
    registers=30,
    depth=4,
    dot_instructions=1,
    unsigned=True,
    dropped_bits=32,
)
KERNELS = kernels_for(ISA)
PREAMBLE = ISA.preamble
