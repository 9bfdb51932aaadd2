"""Advance a circular buffer of time steps."""

from __future__ import annotations

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import rings


class Advance(Kernel[rings.Advance]):
    name = "portable"
    operator = rings.Advance

    def cost(self, rows: int) -> Cost:
        return Cost(5)

    def write(self, unit: Unit, rows: int) -> list[str]:
        return [
            f"const int32_t position = *output + {self.op.circular.elements};",
            f"*output = position < {self.op.size} ? position : 0;",
        ]


KERNELS = (Advance,)
