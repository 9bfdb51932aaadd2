"""Int8 LSTM and SVDF, with their four rows of products in assembly."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.portable import recurrent
from nnkiln.backend.kernels.portable.routines import Meaning
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.ir import Array
from nnkiln.ir.ops import recurrent as meanings
from nnkiln.targets import Target


def _sum_four_rows() -> Routine:
    asm = Thumb(
        "const int16_t *vector", "const int8_t *weights", "int32_t length", "int32_t *results"
    )
    vector, weights, length, results = asm.arguments
    sums, pairs, words = asm.registers("sum", 4), asm.registers("pair", 2), asm.registers("word", 2)
    widened = asm.register("widened")
    for total in sums:
        asm.set(total, 0)
    with asm.loop(1) as top:
        asm.load_words(vector, pairs)
        for totals in (sums[:2], sums[2:]):
            asm.load_words(weights, words)
            for total, word in zip(totals, words, strict=True):
                asm.sxtb16(widened, word)
                asm.smlad(total, pairs[0], widened, total)
                asm.sxtb16(widened, word, "ror #8")
                asm.smlad(total, pairs[1], widened, total)
        asm.subs(length, 4)
        asm.bne(top)
    asm.store_words(results, sums, move=False)
    return asm.finish("sum_four_rows", "A vector times four rows, four inputs at a time.")


class _FourRows(recurrent.FourRows[Meaning]):
    name = "arm-dsp four rows"
    multiple = 4
    instructions_per_product = 21 / 16

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if self.dtype != np.int8:
            raise Declined(f"its activations are {self.dtype}, not int8")

    def rows(self, unit: Unit, groups: Array) -> recurrent.Rows:
        """A word holds a row's weights for inputs 0, 2, 1 and 3, which SXTB16 pairs up in order."""
        quads = groups.reshape(len(groups), 4, -1, 4)[..., [0, 2, 1, 3]].swapaxes(1, 2)
        words = unit.constant("weights", np.ascontiguousarray(quads).view("<u4"))
        return recurrent.Rows(_sum_four_rows().add_to(unit), f"(const int8_t *){words}")


class Lstm(_FourRows[meanings.Lstm], recurrent.Lstm):
    pass


class Svdf(_FourRows[meanings.Svdf], recurrent.Svdf):
    pass
