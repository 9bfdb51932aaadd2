"""Float GRU, LSTM and SVDF: the portable loops, round tuned products and gates."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Self

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.fpu.assembler import Fpu, fusings
from nnkiln.backend.kernels.fpu.functions import INSTRUCTIONS, PORTABLE_INSTRUCTIONS, add_function
from nnkiln.backend.kernels.portable import recurrent
from nnkiln.backend.kernels.portable.routines import Meaning
from nnkiln.backend.kernels.syntax import block, loop, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.ir import Array
from nnkiln.ir.ops import gru
from nnkiln.ir.ops import recurrent as meanings
from nnkiln.targets import Target

_ROWS, _UNROLL, _PRICED_LENGTH = 4, 4, 32


@cache
def _four_rows(fused: bool) -> Routine:
    parameters = ("const float *vector", "const float *weights", "int32_t length")
    asm = Fpu(*parameters, "float *results", fused=fused)
    vector, weights, length, results = asm.arguments
    left = asm.register("left")
    asm.streams_constants(weights)
    sums, values, factors = asm.singles(_ROWS), asm.singles(2), asm.singles(2 * _ROWS)

    def multiply(count: int) -> None:
        asm.load_singles(vector, values[:count])
        asm.load_singles(weights, factors[: count * _ROWS])
        cells = product(range(count), range(_ROWS))
        asm.accumulate([(sums[row], values[k], factors[k * _ROWS + row]) for k, row in cells])

    asm.fill(sums, 0, left)
    asm.lsrs(left, length, 2)
    with asm.skipped_if("eq"), asm.loop(_PRICED_LENGTH // _UNROLL) as top:
        multiply(2)
        multiply(2)
        asm.count_down(left, top)
    asm.ands(left, length, _UNROLL - 1)
    with asm.skipped_if("eq"), asm.loop(1) as top:
        multiply(1)
        asm.count_down(left, top)
    asm.store_singles(results, sums)
    products = [f"sum += vector[k] * weights[{_ROWS} * k + n];"]
    along = rolled(block("for (int32_t k = 0; k < length; ++k)", products))
    twin = rolled(loop("n", _ROWS, ["float sum = 0.0f;", *along, "results[n] = sum;"]))
    return asm.finish_with(twin, "four_rows", "A vector times four rows, whose weights alternate.")


class _Tuned(recurrent.FourRows[Meaning]):
    """With `small_code` the gates are the portable functions, which have no tables."""

    name = "arm-fpu"

    @classmethod
    def variants(cls, step: Step, target: Target) -> Iterator[Callable[[], Self]]:
        if step.output.dtype.kind == "f":
            for small_code, fused in product((False, True), fusings(target)):
                yield partial(cls, step, target, small_code, fused)

    def __init__(self, step: Step, target: Target, small_code: bool, fused: bool) -> None:
        super().__init__(step, target, small_code)
        self._routine = _four_rows(fused)
        self.stack_bytes += 96

    def rows(self, unit: Unit, groups: Array) -> recurrent.Rows:
        weights = unit.constant("weights", groups.swapaxes(1, 2))
        return recurrent.Rows(self._routine.add_to(unit), weights)

    def gates(self, unit: Unit) -> dict[str, str]:
        names = () if self.small_code else ("logistic", "tanh")
        return {f"{name}_f32": add_function(unit, name) for name in names}

    def _cost(self, gates: int) -> Cost:
        calls = self.meaning.macs(self.step.node) / (_ROWS * (_PRICED_LENGTH + 1))
        each = 30 + gates * (PORTABLE_INSTRUCTIONS if self.small_code else INSTRUCTIONS)["tanh"]
        return calls * self._routine.cost + Cost(each * self.step.output.size)


class Gru(_Tuned[gru.Gru], recurrent.Gru):
    def cost(self, rows: int) -> Cost:
        return self._cost(gates=3)


class Lstm(_Tuned[meanings.Lstm], recurrent.Lstm):
    def cost(self, rows: int) -> Cost:
        return self._cost(gates=5)


class Svdf(_Tuned[meanings.Svdf], recurrent.Svdf):
    def cost(self, rows: int) -> Cost:
        return self._cost(gates=0) + Cost(6 * self.step.outputs[1].size)
