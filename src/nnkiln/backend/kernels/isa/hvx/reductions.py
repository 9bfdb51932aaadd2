"""Sums and maxima over all of an image's pixels, 128 channels at a time."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.hvx.base import (
    CALL_PACKETS,
    HvxKernel,
    require_bytes,
    suffix,
    vectors_in,
)
from nnkiln.backend.kernels.nests.functions import write_call
from nnkiln.backend.kernels.nests.reduction import Reduction, ReductionOp
from nnkiln.backend.kernels.syntax import block, linear, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target


class _Reduction(HvxKernel[ReductionOp], Reduction[ReductionOp]):
    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        require_bytes(self.dtype)
        if step.output.dtype == np.int64:
            raise Declined("its sums have 64 bits")

    @abstractmethod
    def parts(self) -> tuple[list[str], list[str], list[str]]:
        """What starts the results of `part` channels, takes in the vector `x`, and stores them."""

    def run_cost(self, pixels: int, stride: int) -> Cost:
        return Cost(CALL_PACKETS + vectors_in(self.channels) * (40 + 6 * pixels))

    def write_run(self, unit: Unit, pixels: int, stride: int, index: str) -> list[str]:
        start, take, finish = self.parts()
        load = "const hvx x = hvx_load_part((const uint8_t *)input + i * spacing + c, part);"
        each = [
            "const int32_t part = depth - c < 128 ? depth - c : 128;",
            f"uint8_t *const results = (uint8_t *)output + c * {self.step.output.dtype.itemsize};",
            *start,
            *rolled(block("for (int32_t i = 0; i < pixels; ++i)", [load, *take])),
            *finish,
        ]
        arguments: dict[str, object] = {
            "void *output": "output",
            "const void *input": linear("input", index),
            "int32_t depth": self.channels,
            "int32_t pixels": pixels,
            "int32_t spacing": stride,
        }
        body = rolled(block("for (int32_t c = 0; c < depth; c += 128)", each))
        comment = f"Take some pixels into each channel's {self.op.name}."
        return write_call(unit, f"{self.op.name}_lanes", comment, arguments, body)


class Sum(_Reduction[core.Sum]):
    operator = core.Sum

    def parts(self) -> tuple[list[str], list[str], list[str]]:
        unpack = "Q6_Wuh_vunpack_Vub" if self.dtype.kind == "u" else "Q6_Wh_vunpack_Vb"
        start = ["HVX_VectorPair lo = Q6_W_vcombine_VV(Q6_V_vzero(), Q6_V_vzero()), hi = lo;"]
        take = [
            f"{half} = Q6_Ww_vadd_WwWw({half}, Q6_Ww_vunpack_Vh(Q6_V_{half}_W({unpack}(x))));"
            for half in ("lo", "hi")
        ]
        store = [
            "const int32_t bytes = 4 * part - 128 * i < 128 ? 4 * part - 128 * i : 128;",
            "const hvx before = hvx_load_part(results + 128 * i, bytes);",
            "hvx_store_part(results + 128 * i, Q6_Vw_vadd_VwVw(before, sums[i]), bytes);",
        ]
        finish = [
            "const hvx sums[4] = {Q6_V_lo_W(lo), Q6_V_hi_W(lo), Q6_V_lo_W(hi), Q6_V_hi_W(hi)};",
            *rolled(block("for (int32_t i = 0; 32 * i < part; ++i)", store)),
        ]
        return start, take, finish


class ReduceMax(_Reduction[core.ReduceMax]):
    operator = core.ReduceMax

    def parts(self) -> tuple[list[str], list[str], list[str]]:
        b = suffix(self.dtype)
        return (
            ["hvx most = hvx_load_part(results, part);"],
            [f"most = Q6_V{b}_vmax_V{b}V{b}(most, x);"],
            ["hvx_store_part(results, most, part);"],
        )


KERNELS = (Sum, ReduceMax)
