"""Convolutions and dense layers: gather a few pixels, then multiply them by all the weights."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.kernels.isa.arm_dsp.panel import PanelLayout, gather_routine
from nnkiln.backend.kernels.isa.arm_dsp.tile import MAIN_GROUPS, tile_routine
from nnkiln.backend.kernels.isa.arm_dsp.weights import WIDEST, pack_weights
from nnkiln.backend.kernels.nests.convolution import Pixels, Site, TiledConvolution
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_TAIL_GROUPS = 6
_NARROW = 5
"""In rows of up to this many pixels, tiles may span rows. Each tile then has its own gather."""


class Convolution(TiledConvolution[core.Convolution]):
    name = "arm-dsp conv"
    operator = core.Convolution
    applies_table = True

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code, WIDEST, _NARROW)
        self._layout = PanelLayout(
            rows=self.pointers,
            taps=self.taps,
            tap_stride=self.tap_stride,
            depth=self.depth,
            padding=self.op.padding,
            small_code=small_code,
            element=element_of(self.op.dtype),
        )
        order = self._layout.order()
        self._packed = pack_weights(self.op, self.matrix, order, self.output_stride, small_code)
        self.widest = self._packed.widest
        self._main = max(self.tile_sizes(self.most_pixels))
        self._gathers: dict[Pixels, Routine] = {}
        self._tiles: dict[int, Routine] = {}
        self.scratch_bytes = 4 * self._packed.slots * min(self.most_pixels, self.widest)
        self.stack_bytes = self._tile(self.widest).stack_bytes

    def _gather(self, pixels: Pixels) -> Routine:
        if pixels not in self._gathers:
            self._gathers[pixels] = gather_routine(self._layout, pixels)
        return self._gathers[pixels]

    def _tile(self, pixels: int) -> Routine:
        if pixels not in self._tiles:
            groups = MAIN_GROUPS if pixels >= self._main else _TAIL_GROUPS
            self._tiles[pixels] = tile_routine(
                self._packed, pixels, groups, self.step.table is not None
            )
        return self._tiles[pixels]

    def tile_cost(self, pixels: Pixels) -> Cost:
        return self._gather(pixels).cost + self._tile(len(pixels)).cost

    def write_tile(self, unit: Unit, pixels: Pixels, site: Site) -> list[str]:
        streams, output = self._packed.streams, site.output
        weights = linear(unit.constant("weights", streams), (site.group, streams.shape[1]))
        if self.step.table is not None:
            output += f", {unit.constant('table', np.roll(self.step.table, 128))} + 128"
        return [
            f"{self._gather(pixels).add_to(unit)}({site.source}, scratch);",
            f"{self._tile(len(pixels)).add_to(unit)}(scratch, {weights}, {output});",
        ]
