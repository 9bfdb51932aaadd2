"""The table from which 16-bit logistic and tanh are interpolated."""

from functools import cache

import numpy as np

from nnkiln.ir import Array


@cache
def sigmoid_table() -> Array:
    """The logistic in Q16, in steps of 1/24.

    Each sample moves by half the error that interpolation leaves at the next midpoint.
    """
    here, middle, after = (65536 / (1 + np.exp(-(np.arange(256) + d) / 24)) for d in (0, 0.5, 1))
    table: Array = np.rint(here + (middle - (here + after) / 2) / 2).astype(np.uint16)
    table[-1] = 65535
    return table
