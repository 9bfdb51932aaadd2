"""Kernels for x86-64 with AVX2 and FMA.

Bytes are widened and multiplied by VPMADDWD. VPMADDUBSW would be faster, but it saturates.
"""

from nnkiln.backend.kernels.vector import InstructionSet, kernels_for

ISA = InstructionSet(
    name="avx2",
    vector_bytes=32,
    registers=14,
    depth=2,
    dot_instructions=2,
    unsigned=True,
    dropped_bits=32,
)
KERNELS = kernels_for(ISA)
PREAMBLE = ISA.preamble
