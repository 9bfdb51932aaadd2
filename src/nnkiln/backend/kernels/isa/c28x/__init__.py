"""Kernels for TI's C28x, in the C that its compiler turns into dual multiply-accumulates."""

from nnkiln.backend.kernels.isa.c28x.convolution import Convolution, Depthwise

KERNELS = (Convolution, Depthwise)
PREAMBLE = ""
