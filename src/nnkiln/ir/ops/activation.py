"""The clamps that can be fused into an operator's output."""

from __future__ import annotations

import math
from enum import Enum

import numpy as np

from nnkiln.ir import Array


class Activation(Enum):
    NONE = (-math.inf, math.inf)
    RELU = (0.0, math.inf)
    RELU6 = (0.0, 6.0)
    RELU_N1_TO_1 = (-1.0, 1.0)

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest real value that passes."""
        return self.value

    def apply(self, reals: Array) -> Array:
        clamped: Array = np.clip(reals, *self.bounds)
        return clamped
