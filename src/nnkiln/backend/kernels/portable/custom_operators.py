"""Call the function that the user writes for a custom operator."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.portable.routines import RoutineKernel
from nnkiln.backend.kernels.unit import Unit
from nnkiln.ir.ops.control import Custom


class CustomOperator(RoutineKernel[Custom]):
    name = "yours"
    computes = Custom

    def cost(self, rows: int) -> Cost:
        return Cost(sum(view.size for view in (*self.step.inputs, *self.step.outputs)))

    def write(self, unit: Unit, rows: int) -> list[str]:
        values = np.frombuffer(self.meaning.options, np.uint8)
        options = unit.constant("options", values) if values.size else "NULL"
        return self.call(f"{unit.name}_{self.meaning.function}", options, values.size)


KERNELS = (CustomOperator,)
