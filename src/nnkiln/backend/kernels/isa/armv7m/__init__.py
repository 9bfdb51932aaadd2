"""Kernels for Cortex-M3."""

from nnkiln.backend.kernels.isa.armv7m.machine import Armv7m
from nnkiln.backend.kernels.scalar import kernels_for
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.requantizer import prove_line

KERNELS = kernels_for(
    InstructionSet(
        "armv7m",
        Armv7m,
        prove_line,
        tile_channels=2,
        dense_channels=8,
        dense_products=128,
        window_pixels=6,
        window_weights=3,
    )
)

PREAMBLE = """\
#if !defined(__GNUC__) || !defined(__thumb2__) || defined(__ARMEB__)
#error "This needs GCC or Clang and a little-endian Arm core with Thumb-2. Otherwise use --iso-c."
#endif"""
