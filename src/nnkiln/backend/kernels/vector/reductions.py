"""Sums and maxima over all of an image's pixels, a vector of channels at a time."""

from __future__ import annotations

from abc import abstractmethod

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests.loops import tight_loop
from nnkiln.backend.kernels.nests.reduction import Reduction, ReductionOp
from nnkiln.backend.kernels.syntax import counter, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.epilogues import ByteRange
from nnkiln.backend.kernels.vector.formula import lane_type
from nnkiln.backend.kernels.vector.instruction_set import (
    CALL_INSTRUCTIONS,
    VectorKernel,
    write_call,
)
from nnkiln.backend.lowering import core
from nnkiln.ir.ops.formula import extremes
from nnkiln.targets import Target


class _Reduction(VectorKernel[ReductionOp], Reduction[ReductionOp]):
    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        for view in (*step.inputs, step.output):
            if view.dtype.name not in ("int8", "uint8", "int32", "float32"):
                raise Declined(f"it is {view.dtype.name}")

    @abstractmethod
    def combine(self, result: str, value: str) -> str: ...

    def run_cost(self, pixels: int, stride: int) -> Cost:
        return Cost(CALL_INSTRUCTIONS + -(-self.channels // self.isa.lanes) * (8 + 4 * pixels))

    def write_run(self, unit: Unit, pixels: int, stride: int, index: str) -> list[str]:
        dtype, lanes = self.step.output.dtype, self.isa.lanes

        def channels(name: str, first: str | int, count: int) -> list[str]:
            source = linear("input", (counter("i", pixels), stride), first)
            value = self.combine(name, self.load_lanes(source, self.dtype, count))
            place, result = linear("output", first), f"(vec){name}"
            if dtype.itemsize == 1:
                result = ByteRange(dtype, *extremes(dtype)).narrowed([name], 0)
            return [
                f"{lane_type(dtype)} {name} = {self.load_lanes(place, dtype, count)};",
                *tight_loop("i", pixels, [f"{name} = {value};"]),
                self.store(place, result, 0, count * dtype.itemsize),
            ]

        whole, rest = divmod(self.channels, lanes)
        body = tight_loop("c", whole, channels("results", counter("c", whole), lanes), lanes)
        body += channels("last", whole * lanes, rest) if rest else []
        arguments = dict(zip(self.parameters, (linear("input", index), "output"), strict=True))
        return write_call(unit, f"{self.op.name}_lanes", self.summary(pixels), arguments, body)


class Sum(_Reduction[core.Sum]):
    operator = core.Sum

    def combine(self, result: str, value: str) -> str:
        return f"{result} + {value}"


class ReduceMax(_Reduction[core.ReduceMax]):
    operator = core.ReduceMax

    def combine(self, result: str, value: str) -> str:
        return f"vec_max_{'f32' if self.dtype.kind == 'f' else 'i32'}({value}, {result})"


KERNELS = (Sum, ReduceMax)
