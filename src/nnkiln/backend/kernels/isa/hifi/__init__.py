"""Calls of Cadence's xa_nnlib, which the user links, for the HiFi DSPs."""

from nnkiln.backend.kernels.isa.hifi import elementwise, pools, refusals, softmax, windows

KERNELS = (
    *windows.KERNELS,
    *pools.KERNELS,
    *elementwise.KERNELS,
    softmax.Softmax,
    *refusals.KERNELS,
)
PREAMBLE = ""
