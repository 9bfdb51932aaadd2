"""Integer LSTM and SVDF, with their four rows of products in assembly."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, Helium
from nnkiln.backend.kernels.portable import recurrent
from nnkiln.backend.kernels.portable.routines import Meaning
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.ir import Array
from nnkiln.ir.ops import recurrent as meanings
from nnkiln.targets import Target

_LANES = 8


def _sum_four_rows(sum_type: str) -> Routine:
    asm = Helium(
        "const int16_t *vector", "const int8_t *weights", "int32_t length", f"{sum_type} *results"
    )
    vector, weights, length, results = asm.arguments
    long = sum_type == "int64_t"
    sums = [
        [asm.pinned(f"sum{row}_{word}", 4 + 2 * row + word) for word in range(1 + long)]
        for row in range(4)
    ]
    values, factors = asm.vector("values"), asm.vector("factors")
    words = [word for total in sums for word in total]
    for word in words:
        asm.set(word, 0)
    with asm.lane_loop(length, _LANES, 2):
        asm.emit("vldrh.u16", values, f"[{vector}]", VECTOR_BYTES)
        for total in sums:
            asm.emit("vldrb.s16", factors, f"[{weights}]", _LANES)
            asm.emit(f"vmla{'l' * long}dava.s16", *total, values, factors)
    asm.store_words(results, words, move=False)
    return asm.finish("sum_four_rows", "A vector times four rows, eight inputs at a time.")


class _FourRows(recurrent.FourRows[Meaning]):
    name = "helium four rows"
    multiple = _LANES
    instructions_per_product = 10 / 32

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if self.dtype.kind == "f":
            raise Declined("its activations are floats")

    def rows(self, unit: Unit, groups: Array) -> recurrent.Rows:
        blocks = groups.reshape(len(groups), 4, -1, _LANES).swapaxes(1, 2)
        weights = unit.constant("weights", np.ascontiguousarray(blocks))
        return recurrent.Rows(_sum_four_rows(self.types["sum"]).add_to(unit), weights)


class FourRowsLstm(_FourRows[meanings.Lstm], recurrent.Lstm):
    pass


class Svdf(_FourRows[meanings.Svdf], recurrent.Svdf):
    pass
