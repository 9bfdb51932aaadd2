"""A kernel that hands its step to another bus master, such as an NPU."""

from __future__ import annotations

from nnkiln.backend.kernels.contract import Kernel, Op

CACHE_LINE = 32
"""In bytes, on every Cortex-M that has a data cache. A board may give another."""


class OffloadedKernel(Kernel[Op]):
    """Its statements start the work and wait for it.

    The user's cache hooks are called around them, for the operands and the scratch. Such a step is
    never within a branch or a loop.
    """

    fallible = True
    alignment = CACHE_LINE
    """With regions of whole lines, invalidating a buffer cannot lose the data of other code."""
