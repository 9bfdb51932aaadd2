"""Kernels for Hexagon's vector extensions, with vectors of 128 bytes. Their costs are packets."""

from importlib import resources

from nnkiln.backend.kernels.isa.hvx import convolution, elementwise, reductions, windows

KERNELS = (convolution.Convolution, *windows.KERNELS, *reductions.KERNELS, *elementwise.KERNELS)
PREAMBLE = resources.files(__name__).joinpath("primitives.h").read_text("utf-8").rstrip("\n")
