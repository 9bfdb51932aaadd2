"""The reference's own requantization, from four vectors of words to one of bytes.

Each word is scaled to twice its result. The instruction that narrows it then halves and rounds,
so no rounding constant is added and nothing can overflow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.hvx.base import suffix
from nnkiln.ir import Array
from nnkiln.ir.ops.requantization import Requantization, Rounding


@dataclass(frozen=True)
class Narrower:
    dtype: np.dtype[Any]
    zero_point: int
    minimum: int
    maximum: int

    @property
    def arguments(self) -> dict[str, object]:
        return {
            "int32_t zero_point": self.zero_point,
            "int32_t minimum": self.minimum,
            "int32_t maximum": self.maximum,
        }

    @property
    def setup(self) -> list[str]:
        return [
            "const hvx zero = Q6_Vh_vsplat_R(zero_point);",
            "const hvx least = Q6_Vb_vsplat_R(minimum), most = Q6_Vb_vsplat_R(maximum);",
        ]

    def clamp(self, value: str) -> str:
        b = suffix(self.dtype)
        return f"Q6_V{b}_vmin_V{b}V{b}(Q6_V{b}_vmax_V{b}V{b}({value}, least), most)"

    def narrow(self, name: str, doubled: Sequence[str]) -> list[str]:
        """Declare bytes, of which 4j + i comes from word j of vector i."""
        a, b, c, d = doubled
        halves = f"hvx_halve({b}, {d}, zero), hvx_halve({a}, {c}, zero)"
        unsigned = self.dtype.kind == "u"
        joined = f"Q6_Vub_vsat_VhVh({halves})" if unsigned else f"Q6_Vb_vasr_VhVhR_sat({halves}, 0)"
        return [f"hvx {name} = {joined};", f"{name} = {self.clamp(name)};"]


class Requantizer:
    def __init__(self, requantization: Requantization, dtype: np.dtype[Any]) -> None:
        self._rounding = requantization.rounding
        self.narrower = Narrower(
            dtype, requantization.zero_point, requantization.minimum, requantization.maximum
        )
        shifts = np.array(requantization.shifts)
        self._enlarges = bool(shifts.max() >= 0)
        self._rectifies = requantization.minimum >= requantization.zero_point
        if self._rounding is Rounding.WIDE:
            raise Declined("its sums have 64 bits")
        if self._enlarges and self._rounding is not Rounding.TWICE:
            raise Declined("it rounds once, with a scale of a half or more")
        rows = [np.array(requantization.multipliers), np.clip(-shifts, 0, 32) - 1]
        self._constants = np.array(rows + [np.maximum(shifts, 0)] * self._enlarges, np.int32)

    @property
    def vectors(self) -> int:
        """Of constants, for each vector of words."""
        return len(self._constants)

    def constants(self, channels: Array) -> Array:
        """For each lane's channel, given along the last axis. A new axis precedes that one."""
        return np.moveaxis(self._constants[:, channels % self._constants.shape[1]], 0, -2)

    def scale(self, name: str, constants: Sequence[str]) -> list[str]:
        """Replace a vector of sums by twice its results."""
        multiplier, right, *left = constants
        if self._enlarges:
            raised = f"Q6_Vw_vasl_VwVw({name}, {left[0]})"
            return [
                f"{name} = hvx_multiply({raised}, {multiplier});",
                f"{name} = Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VwVw(Q6_V_vzero(), {right}),",
                f"    Q6_Vw_vadd_VwVw_sat({name}, {name}),",
                f"    Q6_Vw_vasr_VwVw(hvx_lean({name}), {right}));",
            ]
        if self._rounding is Rounding.TWICE:
            product = f"hvx_multiply({name}, {multiplier})"
            product = product if self._rectifies else f"hvx_lean({product})"
            return [f"{name} = Q6_Vw_vasr_VwVw({product}, {right});"]
        down = self._rounding is Rounding.DOWN
        value = name if down else f"Q6_Vw_vabs_Vw_sat({name})"
        scaled = f"Q6_Vw_vasr_VwVw(hvx_multiply_down({value}, {multiplier}), {right})"
        if down:
            return [f"{name} = Q6_Vw_vsub_VwVw({scaled}, Q6_V_vsplat_R(1));"]
        return [f"{name} = Q6_V_vxor_VV({scaled}, Q6_Vw_vasr_VwR({name}, 31));"]
