"""Kernels for TI's C66x: ISO C, with the hints that its compiler needs to pipeline a loop."""

from nnkiln.backend.kernels.isa.c66x.convolution import Convolution, Depthwise

KERNELS = (Convolution, Depthwise)
PREAMBLE = ""
