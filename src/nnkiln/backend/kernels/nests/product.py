"""The matrix product, for instruction sets whose packing and tiles are routines in assembly.

The windows of some pixels are packed into a panel in scratch (im2col). Each tile then multiplies
the panel by a stream of weights, and its epilogue requantizes and stores the sums.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.nests.convolution import Op, Pixels, Site, TiledConvolution
from nnkiln.backend.kernels.nests.unpacking import Layout, Unpacking
from nnkiln.backend.kernels.syntax import counter, linear, loop, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.ir import Array

_WEIGHTS_IN_SCRATCH = "(uint32_t *)(void *)scratch"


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
    layout: Layout | None = None
    """Of the streams, if they are unpacked."""
    blocks: int = 1
    channels: int = 0
    """Unpacked records may be cut into blocks of so many channels, with a call for each."""

    @property
    def unpacked(self) -> tuple[Layout, int]:
        """The layout, and the records in a block."""
        assert self.layout
        words = self.weights.shape[1] - self.layout.header
        return self.layout, words // (self.layout.record * self.blocks)


class MatrixProduct(TiledConvolution[Op]):
    """An instruction set supplies the routines. It gives the same object for the same routine."""

    unpacking: Unpacking | None = None
    """If set, the scratch starts with `unpacked_words` for weights, and the panel follows."""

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

    def _by_weights(self, pixels: Pixels) -> list[list[Call]]:
        """The calls, by the weights that they share."""
        found: dict[int, list[Call]] = {}
        for call in self.plan(pixels)[1]:
            found.setdefault(id(call.weights), []).append(call)
        return list(found.values())

    @cached_property
    def _unpacked(self) -> list[Call]:
        """A call for each stream. All tiles have the same streams."""
        if not self.unpacking:
            return []
        first = self.stretches(min(self.step.rows, self.most_rows or self.step.rows))[0]
        return [calls[0] for calls in self._by_weights(first.pixels)]

    @cached_property
    def _stays(self) -> bool:
        """Whether all the weights fit in scratch, and so are unpacked only once for a band."""
        return self.op.groups == 1 and all(call.blocks == 1 for call in self._unpacked)

    @cached_property
    def _rooms(self) -> list[int]:
        return [self.unpacking.room(*call.unpacked) for call in self._unpacked if self.unpacking]

    @cached_property
    def unpacked_words(self) -> int:
        return sum(self._rooms) if self._stays else max(self._rooms, default=0)

    @cached_property
    def _packed(self) -> list[Array]:
        unpacking, calls = self.unpacking, self._unpacked
        return [unpacking.pack(c.weights, c.unpacked[0], c.blocks) for c in calls if unpacking]

    def _unpacking_cost(self) -> Cost:
        unpacking, calls = self.unpacking, self._unpacked
        instructions = sum(
            c.blocks * unpacking.instructions(*c.unpacked) for c in calls if unpacking
        )
        return Cost(instructions, flash_reads=sum(each[0].nbytes for each in self._packed))

    def _unpack(self, unit: Unit, index: int, place: int, group: str) -> str:
        call, packed = self._unpacked[index], self._packed[index]
        words = packed.shape[1]
        block = counter("block", call.blocks), words // call.blocks
        source = linear(unit.constant("weights", packed), (group, words), block)
        assert self.unpacking
        return self.unpacking.call(unit, *call.unpacked, linear(_WEIGHTS_IN_SCRATCH, place), source)

    def cost(self, rows: int) -> Cost:
        return super().cost(rows) + self._unpacking_cost() if self._stays else super().cost(rows)

    def tile_cost(self, pixels: Pixels) -> Cost:
        im2col, calls = self.plan(pixels)
        costs = [each.cost for each in (im2col, self.transform(pixels)) if each]
        costs += [call.blocks * call.routine.cost for call in calls]
        if not self.unpacking:
            costs += [Cost(flash_reads=c.weights[0].nbytes) for c in calls if not c.streamed]
        return total(costs if self._stays else [*costs, self._unpacking_cost()])

    def write(self, unit: Unit, rows: int) -> list[str]:
        unpacked = range(len(self._unpacked) if self._stays else 0)
        lines = [self._unpack(unit, index, sum(self._rooms[:index]), "0") for index in unpacked]
        return lines + super().write(unit, rows)

    def write_tile(self, unit: Unit, pixels: Pixels, site: Site) -> list[str]:
        im2col = self.plan(pixels)[0]
        skipped = 4 * self.unpacked_words // np.dtype(self.scratch_type.removesuffix("_t")).itemsize
        panel = linear(site.scratch, skipped) if im2col else site.source
        lines = [f"{im2col.add_to(unit)}({site.source}, {panel});"] if im2col else []
        if transform := self.transform(pixels):
            lines.append(f"{transform.add_to(unit)}({panel});")
        for index, calls in enumerate(self._by_weights(pixels)):
            first, body = calls[0], []
            if not self.unpacking:
                stream = site.group, first.weights.shape[1]
                weights = linear(unit.constant("weights", first.weights), stream)
            elif self._stays:
                weights = linear(_WEIGHTS_IN_SCRATCH, sum(self._rooms[:index]))
            else:
                weights, body = _WEIGHTS_IN_SCRATCH, [self._unpack(unit, index, 0, site.group)]
            for call in calls:
                block = counter("block", call.blocks), call.channels
                output = linear(site.output, call.output, block)
                arguments = linear(panel, call.panel), weights, output
                listed = ", ".join([*arguments, *self.further_arguments(unit)])
                body.append(f"{call.routine.add_to(unit)}({listed});")
            lines += rolled(loop("block", first.blocks, body)) if first.blocks > 1 else body
        return lines
