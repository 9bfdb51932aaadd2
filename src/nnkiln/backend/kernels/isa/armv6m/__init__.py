"""Kernels for Cortex-M0 and M0+."""

from nnkiln.backend.kernels.isa.armv6m.machine import Armv6m
from nnkiln.backend.kernels.isa.armv6m.requantizer import prove_estimate
from nnkiln.backend.kernels.scalar import kernels_for
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet

KERNELS = kernels_for(
    InstructionSet(
        "armv6m",
        Armv6m,
        prove_estimate,
        tile_channels=1,
        dense_channels=8,
        dense_products=32,
        window_pixels=5,
        window_weights=3,
    )
)

PREAMBLE = """\
#if !defined(__GNUC__) || !defined(__thumb__) || defined(__ARMEB__)
#error "This needs GCC or Clang and a little-endian Cortex-M. Otherwise use --iso-c."
#endif"""
