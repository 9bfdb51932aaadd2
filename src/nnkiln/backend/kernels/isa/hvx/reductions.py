"""Running totals over all of an image's pixels, 128 channels at a time."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.hvx.base import (
    CALL_PACKETS,
    HvxKernel,
    require_bytes,
    suffix,
    vectors_in,
    write_call,
)
from nnkiln.backend.kernels.isa.hvx.im2col import pixel_spacing
from nnkiln.backend.kernels.nests.loops import levels
from nnkiln.backend.kernels.syntax import block
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target


class Total(HvxKernel[Op]):
    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.dtype = step.inputs[0].dtype
        require_bytes(self.dtype)
        if step.output.dtype == np.int64:
            raise Declined("its sums have 64 bits")
        if len(levels(step.inputs, step.rows, skip=1)) > 1:
            self.most_rows = 1

    @abstractmethod
    def parts(self) -> tuple[list[str], list[str], list[str]]:
        """What starts the totals of `part` channels, folds in the vector `x`, and stores them."""

    def cost(self, rows: int) -> Cost:
        _, _, width, depth = self.step.inputs[0].shape
        return Cost(CALL_PACKETS + vectors_in(depth) * (40 + 6 * rows * width))

    def write(self, unit: Unit, rows: int) -> list[str]:
        image, (start, fold, finish) = self.step.inputs[0], self.parts()
        load = "const hvx x = hvx_load_part((const uint8_t *)input + i * spacing + c, part);"
        each = [
            "const int32_t part = depth - c < 128 ? depth - c : 128;",
            f"uint8_t *const totals = (uint8_t *)output + c * {self.step.output.dtype.itemsize};",
            *start,
            *block("HVX_ROLLED for (int32_t i = 0; i < pixels; ++i)", [load, *fold]),
            *finish,
        ]
        arguments: dict[str, object] = {
            "void *output": "output",
            "const void *input": "input",
            "int32_t row": "row",
            "int32_t depth": image.shape[3],
            "int32_t pixels": rows * image.shape[2],
            "int32_t spacing": pixel_spacing(image, rows),
        }
        body = block("HVX_ROLLED for (int32_t c = 0; c < depth; c += 128)", each)
        comment = f"Fold some pixels into each channel's {self.op.name}."
        return write_call(unit, f"{self.op.name}_lanes", comment, arguments, body)


class Sum(Total[core.Sum]):
    operator = core.Sum

    def parts(self) -> tuple[list[str], list[str], list[str]]:
        unpack = "Q6_Wuh_vunpack_Vub" if self.dtype.kind == "u" else "Q6_Wh_vunpack_Vb"
        start = ["HVX_VectorPair lo = Q6_W_vcombine_VV(Q6_V_vzero(), Q6_V_vzero()), hi = lo;"]
        fold = [
            f"{half} = Q6_Ww_vadd_WwWw({half}, Q6_Ww_vunpack_Vh(Q6_V_{half}_W({unpack}(x))));"
            for half in ("lo", "hi")
        ]
        store = [
            "const int32_t bytes = 4 * part - 128 * i < 128 ? 4 * part - 128 * i : 128;",
            "const hvx before = row ? hvx_load_part(totals + 128 * i, bytes) : Q6_V_vzero();",
            "hvx_store_part(totals + 128 * i, Q6_Vw_vadd_VwVw(before, sums[i]), bytes);",
        ]
        finish = [
            "const hvx sums[4] = {Q6_V_lo_W(lo), Q6_V_hi_W(lo), Q6_V_lo_W(hi), Q6_V_hi_W(hi)};",
            *block("HVX_ROLLED for (int32_t i = 0; 32 * i < part; ++i)", store),
        ]
        return start, fold, finish


class ReduceMax(Total[core.ReduceMax]):
    operator = core.ReduceMax

    def parts(self) -> tuple[list[str], list[str], list[str]]:
        b, least = suffix(self.dtype), f"Q6_Vb_vsplat_R({int(self.op.identity)})"
        return (
            [f"hvx most = row ? hvx_load_part(totals, part) : {least};"],
            [f"most = Q6_V{b}_vmax_V{b}V{b}(most, x);"],
            ["hvx_store_part(totals, most, part);"],
        )


KERNELS = (Sum, ReduceMax)
