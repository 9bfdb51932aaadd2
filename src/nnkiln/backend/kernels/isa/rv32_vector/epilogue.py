"""What convolutions share: their constants, and the way from sums to bytes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.rv32_vector.assembler import Rvv
from nnkiln.backend.kernels.requantizers.lane_scaling import LaneScaling, octets
from nnkiln.backend.lowering import core
from nnkiln.ir import Array


class Constants:
    """Tables with a column for each channel of a group, so that a strip may have any length."""

    def __init__(self, op: core.Weighted, matrix: Array, groups: int = 1) -> None:
        if op.dtype != np.int8 or op.weight_zero_point:
            raise Declined("it is not int8, with weights whose zero point is 0")
        self._scaling = scaling = LaneScaling.of(op)
        tables = {"bias": (op.folded_bias, "<i4")}
        if op.requantization.per_channel:
            tables |= {"multipliers": (scaling.multipliers, "<i4"), "drops": (scaling.drops, "i1")}
            tables |= {"raises": (scaling.raises, "i1")} if scaling.raises.any() else {}
        tables["weights"] = matrix.reshape(groups, -1, matrix.shape[1]).swapaxes(1, 2), "i1"
        parts = [octets(values.reshape(groups, -1), kind) for values, kind in tables.values()]
        starts = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
        self.places: dict[str, int] = dict(zip(tables, starts, strict=False))
        self.stream = np.pad(np.hstack(parts), ((0, 0), (0, -starts[-1] % 4))).view("<u4")

    def store(
        self, asm: Rvv, constants: Register, sums: Mapping[Register, int], output: Register
    ) -> None:
        """VSMUL is the reference's doubling multiplication, and VSSRA its rounding shift."""
        scaling, factor, sign = self._scaling, asm.wide, asm.narrow

        def column(name: str, values: Array) -> None:
            if name not in self.places:
                asm.emit("vmv.v.x", factor, asm.constant(int(values[0])))
            elif name == "multipliers":
                asm.strip("vle32.v", factor, constants, self.places[name])
            else:
                asm.point(asm.address, constants, self.places[name])
                asm.load_widened(factor, asm.address)

        def each(mnemonic: str) -> None:
            for vector in sums:
                asm.emit(mnemonic, vector, vector, factor)

        asm.width(32)
        if scaling.raises.any():
            column("raises", scaling.raises)
            each("vsll.vv")
        column("multipliers", scaling.multipliers)
        asm.round_down(not scaling.rounds_product)
        each("vsmul.vv")
        column("drops", scaling.drops)
        for vector in sums if scaling.halves_down else ():
            asm.emit("vsrl.vi", sign, vector, 31)
            if not scaling.drops.all():
                asm.emit("vminu.vv", sign, sign, factor)
            asm.emit("vsub.vv", vector, vector, sign)
        if scaling.rounds_shift != scaling.rounds_product:
            asm.round_down(not scaling.rounds_shift)
        each("vssra.vv")
        limits = scaling.requantization
        asm.store_bytes(sums, output, (limits.minimum, limits.maximum), limits.zero_point)
