"""Kernels in assembly for RV32IMC with the Zve32x vector extension, at any VLEN from 128."""

from nnkiln.backend.kernels.isa import rv32
from nnkiln.backend.kernels.isa.rv32_vector import convolution, runs, windows

KERNELS = (convolution.Convolution, *windows.KERNELS, *runs.KERNELS, *rv32.KERNELS)

PREAMBLE = f"""\
#if !defined(__riscv_v_min_vlen) || __riscv_v_min_vlen < 128
#error "This needs -march=rv32imc_zicsr_zve32x_zvl128b. Otherwise use --target rv32imc."
#endif
{rv32.PREAMBLE}"""
