"""Kernels for 32-bit RISC-V with multiplication."""

from nnkiln.backend.kernels.isa.rv32.machine import Rv32
from nnkiln.backend.kernels.scalar import kernels_for
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.requantizer import prove_line

KERNELS = kernels_for(
    InstructionSet(
        "rv32",
        Rv32,
        prove_line,
        tile_channels=4,
        dense_channels=8,
        dense_products=32,
        window_pixels=8,
        window_weights=5,
    )
)

PREAMBLE = """\
#if !defined(__GNUC__) || !defined(__riscv_mul) || defined(__riscv_32e) || __riscv_xlen != 32
#error "This needs GCC or Clang and an RV32IM core. Otherwise use --iso-c."
#endif"""
