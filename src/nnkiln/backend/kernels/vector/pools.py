"""Pools over windows, of bytes and of floats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.nests.loops import MOST_AVERAGED, write_reciprocal, write_taps_inside
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.kernels.vector.convolutions import Stacked
from nnkiln.backend.kernels.vector.epilogues import ByteClamp, ByteRange, FloatClamp, Requantizer
from nnkiln.backend.kernels.vector.panel import Form, Panel
from nnkiln.backend.kernels.vector.tiles import Tile, Tiled
from nnkiln.backend.lowering import core
from nnkiln.ir.ops import Requantization
from nnkiln.targets import Target

Op = TypeVar("Op", bound=core.Pool, covariant=True)


class Reducing(Tiled[Op]):
    """Combines each tap with the results, with no weights."""

    def set_reduction(self, combine: str, lift: int = 0) -> None:
        """`combine` has a place for the tap's vector, and one for the sum."""
        self._combine = combine
        self.panel = Panel(self.isa, self.step, self.op, Form.PLAIN, lift)
        self.taps = [self.panel.down, self.panel.across]
        self.bound_band()

    def tap_cost(self, pixels: int, vectors: int) -> int:
        return 2 * pixels * vectors + 3

    def write_tap(self, pixels: Sequence[int], sums: Sequence[Sequence[str]]) -> list[str]:
        loads = (
            (name, f"vec_load({linear('tap', offset + vector * self.isa.vector_bytes)})")
            for offset, names in zip(pixels, sums, strict=True)
            for vector, name in enumerate(names)
        )
        return [f"{name} = {self._combine.format(load, name)};" for name, load in loads]


class MaxPool(Reducing[core.MaxPool]):
    operator = core.MaxPool

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op, dtype = self.op, step.output.dtype
        if dtype == np.float32:
            self.epilogue = FloatClamp((-np.inf, op.maximum), np.array([op.minimum]))
            self.set_reduction("vec_max_f32((vec_f32){}, {})")
        elif dtype.itemsize == 1:
            limits = ByteRange(dtype, op.minimum, op.maximum)
            self.epilogue = ByteClamp(limits)
            self.set_reduction("vec_max_i8({}, {})", -limits.lowered)
        else:
            raise Declined(f"it is {dtype.name}")


class Averaging(Tiled[core.AveragePool]):
    """The divisor is the number of taps inside the input."""

    operator = core.AveragePool

    def more_arguments(self, unit: Unit) -> Mapping[str, str]:
        rows = self.op.window.rows
        tall = write_taps_inside(unit, rows, "row", self.step.inputs[0].shape[1])
        return {"int32_t tall": tall} if rows.padded else {}

    def divisor(self, unit: Unit, tile: Tile, pixel: int) -> str:
        window = self.op.window
        x = linear("x" if tile.columns.count > tile.wide else 0, pixel % tile.wide)
        wide = write_taps_inside(unit, window.columns, f"({x})", self.step.inputs[0].shape[2])
        return f"({'tall' if window.rows.padded else window.rows.taps} * {wide})"


class FloatAveragePool(Averaging, Reducing[core.AveragePool]):
    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if step.output.dtype != np.float32:
            raise Declined(f"it is {step.output.dtype.name}")
        self.epilogue = FloatClamp((self.op.minimum, self.op.maximum))
        self.set_reduction("(vec_f32){} + {}")
        if self.op.window.rows.padded:
            self.most_rows = 1

    def scale(
        self, unit: Unit, tile: Tile, pixel: int, name: str, constants: dict[str, str], first: str
    ) -> list[str]:
        return [f"{name} /= (float){self.divisor(unit, tile, pixel)};"]


class AveragePool(Averaging, Stacked[core.AveragePool]):
    """A depthwise sum, times a reciprocal."""

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op, dtype = self.op, step.output.dtype
        rows, columns = op.window.rows.taps, op.window.columns.taps
        if dtype.itemsize > 1:
            raise Declined(f"it is {dtype.name}")
        if rows * columns > MOST_AVERAGED:
            raise Declined(f"its window has more than {MOST_AVERAGED} taps")
        start = np.array([-self.isa.lift(dtype) * rows * columns])
        clamp = Requantization((0,), (0,), 0, op.minimum, op.maximum)
        self.epilogue = Requantizer(self.isa, dtype, clamp, start)
        self.stack(np.ones((step.output.shape[3], rows, columns), np.int16))

    def scale(
        self, unit: Unit, tile: Tile, pixel: int, name: str, constants: dict[str, str], first: str
    ) -> list[str]:
        reciprocal = f"vec_splat({write_reciprocal(self.divisor(unit, tile, pixel))})"
        return [f"{name} = vec_multiply_q31({name} + {name}, {reciprocal});"]


KERNELS = (MaxPool, FloatAveragePool, AveragePool)
