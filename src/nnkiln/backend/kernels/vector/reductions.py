"""Running totals over all of an image's pixels, a vector of channels at a time."""

from __future__ import annotations

from abc import abstractmethod

from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.nests.loops import levels, rounds
from nnkiln.backend.kernels.syntax import c_type, counter, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.epilogues import ByteRange, splat
from nnkiln.backend.kernels.vector.formula import lane_type
from nnkiln.backend.kernels.vector.instruction_set import (
    CALL_INSTRUCTIONS,
    VectorKernel,
    tight_loop,
    tight_nest,
    write_call,
)
from nnkiln.backend.lowering import core
from nnkiln.ir.ops.formula import extremes
from nnkiln.targets import Target


class Total(VectorKernel[Op]):
    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        for view in (*step.inputs, step.output):
            if view.dtype.name not in ("int8", "uint8", "int32", "float32"):
                raise Declined(f"it is {view.dtype.name}")
        self._real = step.output.dtype.kind == "f"

    @property
    @abstractmethod
    def initial(self) -> float: ...

    @abstractmethod
    def fold(self, total: str, value: str) -> str: ...

    def instructions_for(self, rows: int) -> int:
        _, _, _, depth = self.step.inputs[0].shape
        pixels = rounds(levels(self.step.inputs, rows, skip=1))
        return CALL_INSTRUCTIONS + -(-depth // self.isa.lanes) * (8 + 4 * pixels)

    def write(self, unit: Unit, rows: int) -> list[str]:
        (image,), dtype, lanes = self.step.inputs, self.step.output.dtype, self.isa.lanes
        start = splat(float(self.initial) if self._real else int(self.initial))

        def channels(name: str, first: str | int, count: int) -> list[str]:
            def pixel(indices: list[str]) -> list[str]:
                value = self.load_lanes(linear("input", indices[0], first), image.dtype, count)
                return [f"{name} = {self.fold(name, value)};"]

            place, result = linear("output", first), f"(vec){name}"
            if dtype.itemsize == 1:
                result = ByteRange(dtype, *extremes(dtype)).narrowed([name], 0)
            return [
                f"{lane_type(dtype)} {name} = {start};",
                f"if (row > 0) {name} = {self.load_lanes(place, dtype, count)};",
                *tight_nest(levels([image], rows, skip=1), 1, pixel),
                self.store(place, result, 0, count * dtype.itemsize),
            ]

        whole, rest = divmod(image.shape[3], lanes)
        body = tight_loop("c", whole, channels("totals", counter("c", whole), lanes), lanes)
        body += channels("last", whole * lanes, rest) if rest else []
        arguments = {
            f"const {c_type(image.dtype)} *input": "input",
            f"{c_type(dtype)} *output": "output",
            "int32_t row": "row",
        }
        comment = f"Fold {rows} x {image.shape[2]} pixels into each channel's {self.op.name}."
        return [write_call(unit, f"{self.op.name}_lanes", comment, arguments, body)]


class Sum(Total[core.Sum]):
    operator = core.Sum

    @property
    def initial(self) -> int:
        return 0

    def fold(self, total: str, value: str) -> str:
        return f"{total} + {value}"


class ReduceMax(Total[core.ReduceMax]):
    operator = core.ReduceMax

    @property
    def initial(self) -> float:
        return self.op.identity

    def fold(self, total: str, value: str) -> str:
        return f"vec_max_{'f32' if self._real else 'i32'}({value}, {total})"


KERNELS = (Sum, ReduceMax)
