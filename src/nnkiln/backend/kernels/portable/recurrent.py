"""GRU, LSTM and SVDF, which multiply a vector by four rows of weights at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.portable.arithmetic import activated, clamped, requantized
from nnkiln.backend.kernels.portable.routines import Meaning, RoutineKernel
from nnkiln.backend.kernels.syntax import INDENT, c_type, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.ir import Array
from nnkiln.ir.ops import gru, recurrent
from nnkiln.ir.ops.sigmoid_table import sigmoid_table
from nnkiln.targets import Target

_TYPES = {
    "int8": {"operand": "int16_t", "weight": "int8_t", "factor": "int32_t", "sum": "int32_t"},
    "int16": {"operand": "int16_t", "weight": "int8_t", "factor": "int32_t", "sum": "int64_t"},
    "float32": {"operand": "float", "weight": "float", "factor": "float", "sum": "float"},
}
"""By the layer's type. Integer vectors are centred into 16 bits first."""


@dataclass(frozen=True)
class Rows:
    """Groups of four rows of weights, in flash."""

    function: str
    """Takes a vector, one group, the vector's length and where to put four sums."""
    weights: str


class FourRows(RoutineKernel[Meaning]):
    """An instruction set supplies `rows`, and how it wants vectors padded."""

    scratch_type = "int16_t"
    stack_bytes = 280
    multiple = 1
    """Vectors are padded to a multiple of this."""
    instructions_per_product = 2.75

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.dtype = step.output.dtype
        self.types = _TYPES[self.dtype.name] | {"value": c_type(self.dtype)}

    def spelled_types(self, unit: Unit) -> dict[str, str]:
        return {role: unit.dialect.type(kind) for role, kind in self.types.items()}

    def padded(self, length: int) -> int:
        return length + -length % self.multiple

    def rows(self, unit: Unit, groups: Array) -> Rows:
        """`groups` is (group, row, input), with the inputs already padded."""
        function = unit.library("sum_four_rows", **self.spelled_types(unit))
        return Rows(function, unit.constant("weights", groups.swapaxes(1, 2)))

    def gates(self, unit: Unit) -> dict[str, str]:
        """Functions to call in place of the library's `logistic_f32` and `tanh_f32`."""
        return {}

    def _constant(self, index: int) -> Array:
        return np.asarray(self.step.node.inputs[index].data)

    def _padded_groups(self, groups: Array) -> Array:
        return np.pad(groups, ((0, 0), (0, 0), (0, -groups.shape[2] % self.multiple)))

    def _products_cost(self) -> int:
        return round(self.instructions_per_product * self.meaning.macs(self.step.node))


class Gru(FourRows[gru.Gru]):
    computes = gru.Gru
    stack_bytes = 400

    def cost(self, rows: int) -> Cost:
        return Cost(self._products_cost() + 220 * self.step.output.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        steps, batches, depth = self.step.node.inputs[0].shape
        both = np.concatenate([self._constant(1), self._constant(2)], 2)
        units = both.shape[1]
        both = np.pad(both, ((0, 0), (0, -units % 4), (0, 0))).reshape(3, -1, 4, depth + units)
        packed = self.rows(unit, both.swapaxes(0, 1).reshape(-1, 4, depth + units))
        fresh, past = self._constant(3)
        bias = unit.constant("bias", np.stack([*(fresh + past)[:2], fresh[2], past[2]], 1))
        words = {"units": units, "depth": depth, "steps": steps, "batches": batches}
        function = unit.library("gru_f32", sum_rows=packed.function, **words, **self.gates(unit))
        return self.call(function, packed.weights, bias)


class Lstm(FourRows[recurrent.Lstm]):
    computes = recurrent.Lstm

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.units, _, self.depth = step.node.inputs[1].shape
        if self.meaning.arithmetic:
            self.scratch_bytes = 2 * (self.padded(self.depth) + self.padded(self.units))

    def cost(self, rows: int) -> Cost:
        return Cost(self._products_cost() + 300 * self.step.output.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        op = self.meaning
        groups = np.concatenate([self._padded_groups(self._constant(n)) for n in (1, 2)], 2)
        packed = self.rows(unit, groups)
        words = self.spelled_types(unit) | {"sum_rows": packed.function}
        tables = [packed.weights, unit.constant("bias", self._constant(3))]
        if op.arithmetic is None:
            cell = "kept" if op.clip is None else clamped(unit, "kept", -op.clip, op.clip)
            words |= self.gates(unit)
            function = unit.library("lstm_f32", **words, **_sizes(self.step, op), clipped=cell)
            return self.call(function, *tables)

        space, total = unit.dialect.space, words["sum"]
        depth, units = self.padded(self.depth), self.padded(self.units)
        source, hidden = (self.step.node.inputs[n].zero_point for n in (0, 4))
        centre = unit.library("centre_vector", value=words["value"])
        start = [
            f"{space}const {words['weight']} *rows = weights;",
            f"{centre}(sequence + frame * {self.depth}, {self.depth}, {source}, scratch, {depth});",
            f"{centre}(previous, {self.units}, {hidden}, scratch + {depth}, {units});",
        ]
        gates = [
            f"{total} fresh[4], remembered[4];",
            f"{packed.function}(scratch, rows, {depth}, fresh);",
            f"rows += INT32_C(4) * {depth};",
            f"{packed.function}(scratch + {depth}, rows, {units}, remembered);",
            f"rows += INT32_C(4) * {units};",
            # Gate by gate, so that each one's multiplier and shift are constants to the compiler.
            *(line for gate in range(4) for line in self._gate(unit, op.arithmetic, gate)),
        ]
        declared = f"{space}const {words['weight']} *weights, {space}const {total} *bias, "
        function = integer_lstm(unit, self.step, op, start, gates, declared)
        return self.call(function, "scratch", *tables, unit.constant("sigmoid", sigmoid_table()))

    def _gate(self, unit: Unit, fixed: recurrent.LstmArithmetic, gate: int) -> list[str]:
        fresh, bias = f"fresh[{gate}]", f"bias[{linear(('unit', 4), gate)}]"
        wrapped = f"(int32_t)((uint32_t){fresh} + (uint32_t){bias})"
        remembered = requantized(unit, fixed.from_hidden.select([gate]), f"remembered[{gate}]")
        return [
            f"{fresh} = {wrapped if self.dtype == np.int8 else f'{fresh} + {bias}'};",
            f"gates[{gate}] = {requantized(unit, fixed.from_input.select([gate]), fresh)};",
            f"gates[{gate}] += {remembered};",
        ]


def _sizes(step: Step, op: recurrent.Lstm) -> dict[str, int]:
    (outer, inner, _), (units, _, depth) = (tensor.shape for tensor in step.node.inputs[:2])
    return {
        "units": units,
        "depth": depth,
        "steps": outer if op.time_major else inner,
        "batches": inner if op.time_major else outer,
        "step_frames": inner if op.time_major else 1,
        "batch_frames": 1 if op.time_major else inner,
    }


def integer_lstm(
    unit: Unit, step: Step, op: recurrent.Lstm, start: list[str], gates: list[str], tables: str = ""
) -> str:
    """Add the loops, and all that follows the products. It takes the scratch, `tables` and the
    sigmoid's table after the operands.

    `start` runs at each time step. For each unit, `gates` sets the four sums of rescaled products.
    """
    fixed, clip = op.arithmetic, op.clip
    assert fixed
    shift, clamp = fixed.cell_shift, unit.library("clamp")
    tripled = (f"gates[{n}] = 3 * {clamp}(gates[{n}], INT16_MIN, INT16_MAX);" for n in range(4))
    return unit.library(
        "lstm_integer",
        **_sizes(step, op),
        value=unit.dialect.type(step.output.dtype),
        tables=tables,
        start="\n".join(3 * INDENT + line for line in start),
        gates="\n".join(4 * INDENT + line for line in (*gates, *tripled)),
        forgetting=requantized(unit, fixed.forgetting, "keep * cells[unit]"),
        learning=requantized(unit, fixed.learning, "admit * candidate"),
        showing=requantized(unit, fixed.showing, "show * squashed"),
        lowest=-(2**15) if clip is None else -int(clip),
        highest=2**15 - 1 if clip is None else int(clip),
        tripled_cell=f"kept * {3 << shift}"
        if shift >= 0
        else f"(kept * 3 + {1 << (-shift - 1)}) >> {-shift}",
    )


class Svdf(FourRows[recurrent.Svdf]):
    computes = recurrent.Svdf

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.filters, self.depth = step.node.inputs[1].shape
        if self.meaning.requantizations:
            self.scratch_bytes = 2 * self.padded(self.depth)

    def cost(self, rows: int) -> Cost:
        return Cost(
            self._products_cost() + 4 * self.step.outputs[1].size + 60 * self.step.output.size
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, (source, _, times, _, state) = self.meaning, self.step.node.inputs
        features = np.pad(self._constant(1), ((0, -self.filters % 4), (0, 0)))
        packed = self.rows(unit, self._padded_groups(features.reshape(-1, 4, self.depth)))
        words = self.spelled_types(unit) | {
            "sum_rows": packed.function,
            "state": unit.dialect.type(state.dtype),
            "batches": source.shape[0],
            "depth": self.depth,
            "padded_depth": self.padded(self.depth),
            "filters": self.filters,
            "rank": op.rank,
            "memory": times.shape[1],
        }
        bias = self._constant(3)
        tables = [packed.weights, unit.constant("times", self._constant(2))]
        if op.requantizations is None:
            result = activated(unit, "sum", op.activation)
            function = unit.library("svdf_f32", **words, result=result)
            return self.call(function, *tables, unit.constant("bias", bias))
        # Taking the state's zero point into the bias leaves plain products in the loop.
        totals = self._constant(2).reshape(bias.size, -1).sum(1, np.int64)
        folded = (bias - state.zero_point * totals).astype(np.int32)
        words |= {
            "centre": unit.library("centre_vector", value=unit.dialect.type(self.dtype)),
            "input_zero_point": source.zero_point,
            "feature": linear(
                requantized(unit, op.requantizations[0], "features[filter & 3]"), state.zero_point
            ),
            "result": requantized(unit, op.requantizations[1], "(int32_t)sum"),
        }
        function = unit.library("svdf_integer", **words)
        return self.call(function, "scratch", *tables, unit.constant("bias", folded))


KERNELS = (Gru, Lstm, Svdf)
