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
)
from nnkiln.backend.kernels.isa.hvx.im2col import copy_cost, write_copy
from nnkiln.backend.kernels.isa.hvx.requantizer import Requantizer
from nnkiln.backend.kernels.nests.functions import write_call
from nnkiln.backend.kernels.nests.loops import (
    operand_names,
)
from nnkiln.backend.kernels.nests.runs import Loops, Runs
from nnkiln.backend.kernels.syntax import block, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import ops
from nnkiln.targets import Target


class Copy(HvxKernel[core.Copy], Runs[core.Copy]):
    operator = core.Copy
    own_loops = 2

    def run_cost(self, loops: Loops) -> Cost:
        outer, run = loops
        return Cost(copy_cost(run.count * self.step.output.dtype.itemsize, outer.count, False))

    def overlap_offset(self, rows: int) -> None:
        """A run's last vector steps back, over bytes that it would have overwritten."""

    def write_run(self, unit: Unit, loops: Loops, indices: list[str]) -> list[str]:
        (outer, run), size = loops, self.step.output.dtype.itemsize
        from_pitch, to_pitch = (stride * size for stride in outer.strides)
        source, to = self.pointers(indices)
        return [write_copy(to, to_pitch, source, from_pitch, run.count * size, outer.count, 0)]


class Mapped(HvxKernel[Op], Runs[Op]):
    """Each vector of the output is a function of the same vector of each input."""

    packets: int

    @abstractmethod
    def arguments(self, unit: Unit) -> dict[str, object]: ...

    @abstractmethod
    def setup(self) -> list[str]: ...

    @abstractmethod
    def compute(self) -> list[str]:
        """Declare `bytes`, from `x0` onward."""

    def run_cost(self, loops: Loops) -> Cost:
        return Cost(2 * CALL_PACKETS + vectors_in(loops[0].count) * self.packets)

    def write_run(self, unit: Unit, loops: Loops, indices: list[str]) -> list[str]:
        names = operand_names(self.step)
        each = [
            "const int32_t part = count - i < 128 ? count - i : 128;",
            *(
                f"const hvx x{index} = hvx_load_part((const uint8_t *){name} + i, part);"
                for index, name in enumerate(names[:-1])
            ),
            *self.compute(),
            "hvx_store_part((uint8_t *)output + i, bytes, part);",
        ]
        body = [*self.setup(), *rolled(block("for (int32_t i = 0; i < count; i += 128)", each))]
        declarations = (f"{'const ' * (name != 'output')}void *{name}" for name in names)
        pointers = dict(zip(declarations, self.pointers(indices), strict=True))
        arguments = {**pointers, "int32_t count": loops[0].count, **self.arguments(unit)}
        return write_call(unit, f"{self.op.name}_lanes", "One run of bytes.", arguments, body)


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
