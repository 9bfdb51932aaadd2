"""Adds, tables and copies, along runs of adjacent bytes."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.hvx.base import (
    CALL_PACKETS,
    HvxKernel,
    require_bytes,
    split_words,
    vectors_in,
    widened,
    write_call,
)
from nnkiln.backend.kernels.isa.hvx.im2col import copy_cost, write_copy
from nnkiln.backend.kernels.isa.hvx.requantizer import Requantizer
from nnkiln.backend.kernels.nests.loops import Level, levels, operand_names, rounds, write_nest
from nnkiln.backend.kernels.syntax import block, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import ops
from nnkiln.targets import Target

_SHORTEST_RUN = 4


class Bytewise(HvxKernel[Op]):
    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.views = [*step.inputs, step.output]
        nest = levels(self.views, step.rows)
        if not nest or nest[-1].count < _SHORTEST_RUN or set(nest[-1].strides) != {1}:
            raise Declined("its elements do not lie in runs of four or more")

    def runs(self, rows: int) -> tuple[list[Level], int]:
        """The loops round a run, and its length."""
        nest = levels(self.views, rows)
        return nest, nest.pop().count if nest else 1


class Copy(Bytewise[core.Copy]):
    operator = core.Copy

    def cost(self, rows: int) -> Cost:
        nest, count = self.runs(rows)
        runs = nest.pop().count if nest else 1
        return Cost(rounds(nest) * copy_cost(count * self.step.output.dtype.itemsize, runs, False))

    def write(self, unit: Unit, rows: int) -> list[str]:
        (nest, count), size = self.runs(rows), self.step.output.dtype.itemsize
        inner = nest.pop() if nest else Level(1, (0, 0))
        from_pitch, to_pitch = (stride * size for stride in inner.strides)

        def call(indices: list[str]) -> list[str]:
            source, to = linear("input", indices[0]), linear("output", indices[1])
            return [write_copy(to, to_pitch, source, from_pitch, count * size, inner.count, 0)]

        return write_nest(nest, 2, call)


class Mapped(Bytewise[Op]):
    """Each vector of the output is a function of the same vector of each input."""

    packets: int

    @abstractmethod
    def arguments(self, unit: Unit) -> dict[str, object]: ...

    @abstractmethod
    def setup(self) -> list[str]: ...

    @abstractmethod
    def compute(self) -> list[str]:
        """Declare `bytes`, from `x0` onward."""

    def overlap_offset(self, rows: int) -> int:
        return 0

    def cost(self, rows: int) -> Cost:
        nest, count = self.runs(rows)
        return Cost(rounds(nest) * (2 * CALL_PACKETS + vectors_in(count) * self.packets))

    def write(self, unit: Unit, rows: int) -> list[str]:
        (nest, count), names = self.runs(rows), operand_names(self.step)
        each = [
            "const int32_t part = count - i < 128 ? count - i : 128;",
            *(
                f"const hvx x{index} = hvx_load_part((const uint8_t *){name} + i, part);"
                for index, name in enumerate(names[:-1])
            ),
            *self.compute(),
            "hvx_store_part((uint8_t *)output + i, bytes, part);",
        ]
        body = [*self.setup(), *block("HVX_ROLLED for (int32_t i = 0; i < count; i += 128)", each)]

        def call(indices: list[str]) -> list[str]:
            pointers = {
                f"{'const ' * (name != 'output')}void *{name}": linear(name, index)
                for name, index in zip(names, indices, strict=True)
            }
            arguments = {**pointers, "int32_t count": count, **self.arguments(unit)}
            return write_call(unit, f"{self.op.name}_lanes", "One run of bytes.", arguments, body)

        return write_nest(nest, len(names), call)


class Lookup(Mapped[core.Lookup]):
    operator = core.Lookup
    packets = 16

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        require_bytes(step.output.dtype)
        super().__init__(step, target, small_code)

    def arguments(self, unit: Unit) -> dict[str, object]:
        table = unit.constant("table", self.op.table, self.alignment)
        return {"const hvx *table": f"(const hvx *){table}"}

    def setup(self) -> list[str]:
        return ["const hvx low = table[0], high = table[1];"]

    def compute(self) -> list[str]:
        return ["const hvx bytes = hvx_select(hvx_select(Q6_V_vzero(), x0, low, 0), x0, high, 1);"]


class Sum(Mapped[Op]):
    """A quantized add or subtraction, in the reference's own arithmetic."""

    packets = 56

    def take(self, arithmetic: ops.AddArithmetic, zero_points: tuple[int, ...]) -> None:
        if max(arithmetic.shifts) > 0:
            raise Declined("it enlarges an operand")
        self._arithmetic, self._zero_points = arithmetic, zero_points
        self._requantizer = Requantizer(arithmetic.requantization, self.step.output.dtype)

    def arguments(self, unit: Unit) -> dict[str, object]:
        arithmetic = self._arithmetic
        factors = [arithmetic.left_shift]
        for index, shift in enumerate(arithmetic.shifts):
            half = 1 << -shift >> 1
            factors += [self._zero_points[index], arithmetic.multipliers[index], half, -shift]
        factors += self._requantizer.constants(np.zeros(1, int)).ravel().tolist()
        table = unit.constant("factors", np.array(factors, np.int32))
        return {"const int32_t *restrict factors": table, **self._requantizer.narrower.arguments}

    def setup(self) -> list[str]:
        return self._requantizer.narrower.setup

    def compute(self) -> list[str]:
        def splat(index: int) -> str:
            return f"Q6_V_vsplat_R(factors[{index}])"

        lines = []
        for x, first in enumerate((1, 5)):
            zero = f"Q6_Vh_vsplat_R(factors[{first}])"
            wide = widened(self.step.output.dtype, f"x{x}")
            centred = f"Q6_Wh_vsub_WhWh({wide}, Q6_W_vcombine_VV({zero}, {zero}))"
            declarations, words = split_words(f"words{x}", f"centred{x}")
            lines += [f"const HVX_VectorPair centred{x} = {centred};", *declarations]
            for i, word in enumerate(words):
                name, raised = f"term{x}_{i}", f"Q6_Vw_vasl_VwR({word}, factors[0])"
                lines.append(f"hvx {name} = hvx_multiply({raised}, {splat(first + 1)});")
                if self._arithmetic.shifts[x]:
                    nudged = f"Q6_Vw_vadd_VwVw(hvx_lean({name}), {splat(first + 2)})"
                    lines.append(f"{name} = Q6_Vw_vasr_VwR({nudged}, factors[{first + 3}]);")
        join = "Q6_Vw_vsub_VwVw" if self._arithmetic.subtracts else "Q6_Vw_vadd_VwVw"
        constants = [splat(9 + index) for index in range(self._requantizer.vectors)]
        for i in range(4):
            lines.append(f"hvx sum{i} = {join}(term0_{i}, term1_{i});")
            lines += self._requantizer.scale(f"sum{i}", constants)
        return [*lines, *self._requantizer.narrower.narrow("bytes", [f"sum{i}" for i in range(4)])]


class Add(Sum[core.Add]):
    operator = core.Add

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.take(self.op.arithmetic, self.op.zero_points)


class UnsignedAdd(Sum[core.Formula]):
    """Lowering leaves a uint8 add as a formula."""

    operator = core.Formula

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        layer = step.node.op
        unsigned = all(view.dtype == np.uint8 for view in (*step.inputs, step.output))
        if not (isinstance(layer, ops.Add | ops.Sub) and layer.arithmetic and unsigned):
            raise Declined("HVX has no kernel for this function")
        super().__init__(step, target, small_code)
        self.take(layer.arithmetic, tuple(tensor.zero_point for tensor in step.node.inputs))


KERNELS = (Copy, Lookup, Add, UnsignedAdd)
