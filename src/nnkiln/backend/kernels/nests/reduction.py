"""The loop nest of a reduction over all of an image's pixels, round a kernel that takes a run."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar, TypeVar

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.nests.loops import Level, levels, rounds, write_nest
from nnkiln.backend.kernels.syntax import block, c_type, linear, literal, loop
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

ReductionOp = TypeVar("ReductionOp", bound=core.Reduction, covariant=True)


class Reduction(Kernel[ReductionOp]):
    """The first band sets `output` to the identity. A kernel combines a run of pixels with that."""

    most_pixels: ClassVar[int | None] = None
    """In a run, if the kernel's lanes hold only so many."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.dtype, self.channels = step.inputs[0].dtype, step.output.shape[3]

    @abstractmethod
    def run_cost(self, pixels: int, stride: int) -> Cost:
        """`stride` is the elements from pixel to pixel."""

    @abstractmethod
    def write_run(self, unit: Unit, pixels: int, stride: int, index: str) -> list[str]:
        """The C for the pixels that start at `input[index]`."""

    @property
    def parameters(self) -> list[str]:
        return [f"const {c_type(self.dtype)} *input", f"{c_type(self.step.output.dtype)} *output"]

    def summary(self, pixels: int) -> str:
        what = self.op.name.replace("_", "-")
        return f"Take {pixels} pixels into the {what} of each of {self.channels} channels."

    def runs(self, rows: int) -> list[tuple[list[Level], int, int, int]]:
        """The loops round each kind of run, and where it starts, its pixels and their stride."""
        *outer, inner = levels(self.step.inputs, rows, skip=1) or [Level(1, (0,))]
        (stride,), most = inner.strides, self.most_pixels or inner.count
        whole, rest = divmod(inner.count, most)
        nest = outer + [Level(whole, (most * stride,))] * (whole > 1)
        first, last = (nest, 0, most, stride), (outer, whole * most * stride, rest, stride)
        return [first] * (whole > 0) + [last] * (rest > 0)

    def cost(self, rows: int) -> Cost:
        return total(rounds(nest) * self.run_cost(*run) for nest, _, *run in self.runs(rows))

    def write(self, unit: Unit, rows: int) -> list[str]:
        start = loop("c", self.channels, [f"output[c] = {literal(self.op.identity)};"])
        return block("if (row == 0)", start) + [
            line for run in self.runs(rows) for line in self._write_runs(unit, *run)
        ]

    def _write_runs(
        self, unit: Unit, nest: list[Level], start: int, pixels: int, stride: int
    ) -> list[str]:
        return write_nest(
            nest, 1, lambda at: self.write_run(unit, pixels, stride, linear(at[0], start))
        )


class AssembledReduction(Reduction[ReductionOp]):
    """A routine takes the run's first pixel and the results."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._routines: dict[tuple[int, int], Routine] = {}
        self.prepare()
        self.stack_bytes = self._routine(*self.runs(step.rows)[0][2:]).stack_bytes

    def prepare(self) -> None:
        """Decline, if the kernel does not apply."""

    @abstractmethod
    def routine(self, pixels: int, stride: int) -> Routine:
        """That for fewer pixels must take no more stack."""

    def _routine(self, pixels: int, stride: int) -> Routine:
        if (pixels, stride) not in self._routines:
            self._routines[pixels, stride] = self.routine(pixels, stride)
        return self._routines[pixels, stride]

    def run_cost(self, pixels: int, stride: int) -> Cost:
        return self._routine(pixels, stride).cost

    def write_run(self, unit: Unit, pixels: int, stride: int, index: str) -> list[str]:
        return [f"{self._routine(pixels, stride).add_to(unit)}({linear('input', index)}, output);"]
