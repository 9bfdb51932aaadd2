"""What every kernel shares that slides a window along a row: depthwise convolutions and pools."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, TypeVar

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.nests.loops import TileRun, tile_runs, write_taps_inside
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir.ops import Axis

WindowOp = TypeVar("WindowOp", bound=core.Windowed, covariant=True)

MOST_EDGES = 16


def even_sizes(pixels: int, most: int) -> list[int]:
    """The fewest tiles. The first and last are often edges, so they take what is left over."""
    tiles = -(-pixels // most)
    if tiles < 2:
        return [pixels]
    ends = pixels - (tiles - 2) * most
    return [(ends + 1) // 2, *[most] * (tiles - 2), ends // 2]


def first_position(axis: Axis, inside: Sequence[range]) -> int:
    """The lowest that a tile with these taps loads, were it the first tile along the axis."""
    firsts = (axis.positions(pixel)[taps[0]] for pixel, taps in enumerate(inside) if taps)
    return min(firsts, default=0)


class Sliding(Kernel[WindowOp]):
    """Tiles of pixels that meet the padding alike share a routine, which computes one of them.

    It takes the window's rows, the offset in bytes of its first column, and the output.
    """

    most_rows = 1
    parameter: ClassVar[tuple[str, ...]] = ()
    """A further argument of the routine, if it needs one."""
    whole_runs: ClassVar[bool] = False
    """Whether a routine computes all the tiles that share it."""

    def divide_row(self, sizes: Sequence[int]) -> list[TileRun]:
        runs = tile_runs(self.op.window.columns, self.step.inputs[0].shape[2], sizes)
        if len(runs) > MOST_EDGES:
            raise Declined("its window meets the padding in too many ways")
        return runs

    def assemble(self, runs: Sequence[TileRun], routine: Callable[[TileRun], Routine]) -> None:
        calls = [replace(run, count=1) for run in runs] if self.whole_runs else runs
        self.routines = list(zip(calls, map(routine, runs), strict=True))
        self.stack_bytes = max(each.stack_bytes for _, each in self.routines)

    def argument(self, unit: Unit, inside: range) -> list[str]:
        """The C for `parameter`, where these taps of a pixel lie inside the input."""
        return []

    def first_column(self, inside: Sequence[range]) -> int:
        """The column that a routine's offset points at, were it the first tile of its row."""
        return first_position(self.op.window.columns, inside)

    def divisor(self, unit: Unit, inside: range) -> str:
        """The C for how many of a pool's taps lie inside the input, in the band's row."""
        rows = write_taps_inside(unit, self.op.window.rows, "row", self.step.inputs[0].shape[1])
        return f"({rows} * {len(inside)})"

    def summary(self, pixels: int, inside: range) -> str:
        rows, columns = self.op.window.rows.taps, self.op.window.columns.taps
        return (
            f"{pixels} x {self.step.output.shape[3]} results of a {rows}x{columns} "
            f"{self.op.name.replace('_', ' ')}, with {len(inside)} columns inside the input."
        )

    def cost(self, rows: int) -> Cost:
        return total(run.count * routine.cost for run, routine in self.routines)

    def write(self, unit: Unit, rows: int) -> list[str]:
        calls = (run.write(partial(self._call, unit, run, each)) for run, each in self.routines)
        return [line for lines in calls for line in lines]

    def _call(
        self,
        unit: Unit,
        run: TileRun,
        routine: Routine,
        column: Callable[[int], tuple[str, int] | int],
    ) -> list[str]:
        image = self.step.inputs[0]
        stride = image.strides[2] * image.dtype.itemsize
        first = self.first_column(run.inside) * stride
        arguments = [
            "window",
            linear(column(self.op.window.columns.stride * stride), first),
            linear("output", column(self.step.output.strides[2])),
            *self.argument(unit, run.inside[0]),
        ]
        return [f"{routine.add_to(unit)}({', '.join(arguments)});"]
