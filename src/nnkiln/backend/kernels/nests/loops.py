"""Loop nests that every instruction set shares: over strided elements, and along a window's row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from nnkiln.backend.kernels.syntax import linear, loop, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.views import View
from nnkiln.ir.ops import Axis

MOST_AVERAGED = 1024
"""Up to so many bytes, `write_reciprocal` errs by less than any other quotient is from a half."""


def operand_names(step: Step) -> list[str]:
    """What a kernel's C calls each input, then each output."""
    return [
        f"{role}{index or ''}"
        for role, views in (("input", step.inputs), ("output", step.outputs))
        for index in range(len(views))
    ]


@dataclass(frozen=True)
class Level:
    """One loop of a nest, and how far each operand moves in each round."""

    count: int
    strides: tuple[int, ...]


def levels(views: Sequence[View], rows: int, skip: int = 0) -> list[Level]:
    """The fewest loops, outermost first, that visit a band. The last `skip` axes are left out."""
    shape = (rows, *views[0].shape[2 : len(views[0].shape) - skip])
    found: list[Level] = []
    for axis, count in enumerate(shape, start=1):
        strides = tuple(view.strides[axis] for view in views)
        if count == 1:
            continue
        if found and found[-1].strides == tuple(stride * count for stride in strides):
            count *= found.pop().count
        found.append(Level(count, strides))
    return found


def rounds(nest: Sequence[Level]) -> int:
    return math.prod(level.count for level in nest)


def tight_loop(index: str, count: int, body: Iterable[str], step: int = 1) -> list[str]:
    """A loop that stays rolled, or its body alone. Use `counter` for the index."""
    return rolled(loop(index, count, body, step=step)) if count > 1 else list(body) * count


def write_nest(
    nest: Sequence[Level], operands: int, body: Callable[[list[str]], list[str]]
) -> list[str]:
    """Wrap `body`, which is given each operand's index, in the loops."""
    names = "ijklmnopq"[: len(nest)]
    indices = [
        linear(*((name, level.strides[operand]) for name, level in zip(names, nest, strict=True)))
        for operand in range(operands)
    ]
    lines = body(indices)
    for name, level in reversed(list(zip(names, nest, strict=True))):
        lines = rolled(loop(name, level.count, lines))
    return lines


@dataclass(frozen=True)
class TileRun:
    """Neighbouring tiles of output pixels that meet the padding alike, and so share code."""

    first: int
    count: int
    inside: tuple[range, ...]
    """For each pixel of a tile, the taps that lie inside the input."""

    @property
    def pixels(self) -> int:
        return len(self.inside)

    def write(
        self, body: Callable[[Callable[[int], tuple[str, int] | int]], list[str]]
    ) -> list[str]:
        """Run `body` for each tile. It is given a way to scale the tile's first column."""
        if self.count == 1:
            return body(lambda factor: self.first * factor)
        lines = body(lambda factor: ("x", factor))
        return rolled(loop("x", self.count, lines, self.first, self.pixels))


def tile_sizes(pixels: int, widest: int) -> list[int]:
    """Cover some pixels with wide tiles. A last tile of one pixel is slow, so it takes another."""
    whole, rest = divmod(pixels, widest)
    if rest == 1 and whole and widest > 2:
        return [widest] * (whole - 1) + [widest - 1, 2]
    return [widest] * whole + [rest] * (rest > 0)


def even_share(count: int, most: int) -> int:
    """How many to take at a time. Equal shares need only one routine, so it prefers a divisor."""
    level = -(-count // -(-count // most))
    return next((n for n in range(min(most, count), most // 2, -1) if count % n == 0), level)


def tile_runs(columns: Axis, width: int, sizes: Sequence[int]) -> list[TileRun]:
    """Group tiles of these sizes, laid along the output of an input row `width` pixels wide."""

    def inside(x: int) -> range:
        start = columns.positions(x).start
        first, last = (-(distance // columns.dilation) for distance in (start, start - width))
        return range(max(first, 0), min(last, columns.taps)) or range(0)

    tiles = [
        (first, tuple(inside(first + pixel) for pixel in range(size)))
        for first, size in zip(accumulate(sizes, initial=0), sizes, strict=False)
    ]
    groups = (list(group) for _, group in groupby(tiles, key=lambda tile: tile[1]))
    return [TileRun(group[0][0], len(group), group[0][1]) for group in groups]


def write_taps_inside(unit: Unit, axis: Axis, index: str, length: int) -> str:
    """C for how many of a pool's taps lie inside the input, at output position `index`."""
    if not axis.padded:
        return str(axis.taps)
    start = linear((index, axis.stride), -axis.before)
    return f"{unit.library('taps_inside')}({start}, {axis.taps}, {length})"


def write_reciprocal(divisor: str) -> str:
    """C for the fraction of 2**31 that takes twice a sum to its average.

    It is a shade too large, so that a rounding multiplication sends halves away from zero.
    """
    return f"0x40000000 / {divisor} + 1"
