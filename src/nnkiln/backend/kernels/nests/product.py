"""The matrix product, for instruction sets whose packing and tiles are routines in assembly.

The windows of some pixels are packed into a panel in scratch (im2col). Each tile then multiplies
the panel by a stream of weights, and its epilogue requantizes and stores the sums.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.nests.convolution import Op, Pixels, Site, TiledConvolution
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.ir import Array


@dataclass(frozen=True, eq=False)
class Call:
    """Of a tile, whose routine takes the panel, its weights and the output."""

    routine: Routine
    weights: Array
    """A stream for each group."""
    panel: int = 0
    output: int = 0
    """Where it starts in each, in elements."""
    streamed: bool = True
    """Whether the routine marks its reads of the weights. If not, it reads each from flash once."""


class MatrixProduct(TiledConvolution[Op]):
    """An instruction set supplies the routines. It gives the same object for the same routine."""

    @abstractmethod
    def im2col(self, pixels: Pixels) -> Routine | None:
        """What takes `Site.source` and fills the panel. None if tiles read the input in place."""

    @abstractmethod
    def calls(self, pixels: Pixels) -> Sequence[Call]:
        """The tiles that together compute all of a group's channels."""

    def transform(self, pixels: Pixels) -> Routine | None:
        """What works on the panel in place, before the tiles do."""
        return None

    def further_arguments(self, unit: Unit) -> list[str]:
        """What every tile takes after the output."""
        return []

    @cached_property
    def _plans(self) -> dict[Pixels, tuple[Routine | None, Sequence[Call]]]:
        return {}

    def plan(self, pixels: Pixels) -> tuple[Routine | None, Sequence[Call]]:
        if pixels not in self._plans:
            self._plans[pixels] = self.im2col(pixels), self.calls(pixels)
        return self._plans[pixels]

    def stack_for(self, pixels: Pixels) -> int:
        im2col, calls = self.plan(pixels)
        return max(each.stack_bytes for each in (im2col, *(c.routine for c in calls)) if each)

    def tile_cost(self, pixels: Pixels) -> Cost:
        im2col, calls = self.plan(pixels)
        routines = (im2col, self.transform(pixels), *(call.routine for call in calls))
        once = sum(call.weights[0].nbytes for call in calls if not call.streamed)
        return total(each.cost for each in routines if each) + Cost(flash_reads=once)

    def write_tile(self, unit: Unit, pixels: Pixels, site: Site) -> list[str]:
        im2col, calls = self.plan(pixels)
        lines = [f"{im2col.add_to(unit)}({site.source}, scratch);"] if im2col else []
        if transform := self.transform(pixels):
            lines.append(f"{transform.add_to(unit)}(scratch);")
        for call in calls:
            arguments = [
                linear("scratch" if im2col else site.source, call.panel),
                linear(unit.constant("weights", call.weights), (site.group, call.weights.shape[1])),
                linear(site.output, call.output),
                *self.further_arguments(unit),
            ]
            lines.append(f"{call.routine.add_to(unit)}({', '.join(arguments)});")
        return lines
