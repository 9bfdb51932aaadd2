"""The tile: the loops round the products, and the epilogue that requantizes and stores the sums.

The loop over channels is outermost. Each block's weights thus meet every pixel of the panel while
they are still in the cache, and are read from flash once.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.isa.arm_dsp.elements import Element
from nnkiln.backend.kernels.isa.arm_dsp.pointers import Cell, Pointer, stepping
from nnkiln.backend.kernels.isa.arm_dsp.products import Products, Shape
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import Code
from nnkiln.backend.kernels.unit import Unit
from nnkiln.ir import Array


@dataclass(frozen=True)
class Sweep:
    """A loop over tiles of one panel. Distances are in bytes."""

    count: int
    panel_step: int
    output_step: int


@dataclass(frozen=True)
class Tile:
    shape: Shape
    channels: int
    element: Element
    pixel_stride: int
    """Of the output, in bytes."""
    lanes: tuple[Code, Code]
    uniform: bool
    """Whether the requantizers' constants are in the header."""
    sweeps: tuple[Sweep, ...] = ()
    """The outermost first."""
    tabled: bool = False
    """Whether it also takes a pointer to the middle of an output table."""
    shared: bool = False
    """Whether the header starts with its sizes, so that layers of all sizes share the routine."""
    unpacked: bool = False
    """Whether its weights are in RAM."""
    cached: int = 0
    """The longest record that stays in the cache of constants."""

    @property
    def blocks(self) -> int:
        return -(-self.channels // (2 * self.shape.pairs))

    @property
    def bias_bytes(self) -> int:
        return 0 if self.lanes[0].adds_bias else 8 * self.shape.pairs * (1 + self.shape.long)

    @property
    def record_bytes(self) -> int:
        constants = 0 if self.uniform else sum(len(lane.names) for lane in self.lanes)
        return self.bias_bytes + self.shape.weight_bytes + 4 * self.shape.pairs * constants

    @property
    def epilogue_instructions(self) -> int:
        """About: all in the loop over tiles but the products."""
        lanes = (self.shape.pixels * (len(e.program) + 1 + self.tabled) + 4 for e in self.lanes)
        return self.shape.pairs * (sum(lanes) + 2) + 8

    @property
    def rereads(self) -> bool:
        """Whether each tile of the panel must fetch its weights from flash again."""
        alone = all(each.count == 1 for each in self.sweeps)
        return not self.unpacked and (alone or self.record_bytes > self.cached)


def most_stack(header: int) -> int:
    """In bytes, given the words of the weights' header: nine saved registers and seven cells."""
    return 4 * (9 + 7 + header)


def table_argument(unit: Unit, table: Array | None) -> list[str]:
    return [] if table is None else [f"{unit.constant('table', np.roll(table, 128))} + 128"]


@lru_cache(maxsize=512)
def tile_routine(tile: Tile) -> tuple[Routine, tuple[int, ...]]:
    """The routine, and the sizes that its header must start with."""
    writer = _Writer(tile)
    return writer.routine(), tuple(writer.sizes.values())


class _Writer:
    def __init__(self, tile: Tile) -> None:
        self.tile, shape = tile, tile.shape
        parameters = ["const void *panel", "const uint32_t *weights"]
        parameters += [f"{tile.element.c_type} *output", *["const int8_t *table"] * tile.tabled]
        asm = self.asm = Thumb(*parameters)
        products = self.products = Products(asm, shape)
        self.panel, self.weights, self.work = products.panel, products.weights, products.work
        if tile.rereads:
            asm.streams_constants(self.weights.register)

        busy = Cell.make(asm, "limit") if products.rounds else None
        kept = Cell.make(asm, "results")
        self.output = Pointer(asm, kept.register or asm.arguments[2], home=kept)
        self.limit = busy or kept
        self.sweeps = [sweep for sweep in tile.sweeps if sweep.count > 1]
        self.counters = [Cell.make(asm, f"tiles_left{n}") for n in range(len(self.sweeps))][::-1]
        self.blocks_left = Cell.make(asm, "blocks_left")
        self.table = Cell.make(asm, "middle") if tile.tabled else kept

        self.sizes: dict[str, int] = {}
        if tile.shared:
            self.sizes = {"blocks": tile.blocks, "stride": tile.pixel_stride}
            self.sizes |= {"span": products.span} if products.rounds else {}
            self.start = Cell.make(asm, "start")
        names = [*self.sizes, *["centring"] * shape.format.centres]
        for side, lane in enumerate(tile.lanes if tile.uniform else ()):
            names += [f"{name}{side}" for name in lane.names]
        self.header = {
            name: self.blocks_left if name == "blocks" else Cell.make(asm, name, in_frame=True)
            for name in names
        }

    def routine(self) -> Routine:
        tile, shape, products = self.tile, self.tile.shape, self.products
        first = self._enter()
        products.start_at(first + tile.bias_bytes)
        spare, block_bytes = self.work[1], 2 * shape.pairs * tile.element.nbytes
        with ExitStack() as loops:
            steps = {self.output: block_bytes, self.panel: 0, self.weights: tile.record_bytes}
            blocks = stepping(tile.blocks, self.blocks_left, spare, steps, preset=tile.shared)
            fetch_counter = loops.enter_context(blocks)
            for sweep, counter in zip(self.sweeps, self.counters, strict=True):
                steps = {self.output: sweep.output_step, self.panel: sweep.panel_step}
                steps[self.weights] = 0
                tiles = stepping(sweep.count, counter, spare, steps, until=self.panel)
                fetch_counter = loops.enter_context(tiles)
            if products.rounds:
                products.set_limit(self.limit, self.header.get("span"))
            if shape.format.centres:
                self.header["centring"].fetch(products.temporaries[-1])
            products.emit(self.limit, first if tile.bias_bytes else None)
            self._requantize(first + tile.bias_bytes + shape.weight_bytes)
            self._store(fetch_counter, steps[self.output])
            if tile.shared:
                Cell(self.asm, self.panel.register).put(self.start.fetch(self.panel.register))
                self.panel.position = 0

        counts = "".join(f"{sweep.count} x " for sweep in self.sweeps)
        size = "" if tile.shared else f", {2 * shape.slots} inputs and {tile.channels} channels"
        about = f"{2 * shape.pairs} channels at a time: {counts}{shape.pixels} pixels{size}"
        return self.asm.finish("tile", f"Multiply the panel by {about}. {shape.format.about}")

    def _enter(self) -> int:
        """Put the arguments and the header in their cells, and give the first record's address."""
        asm, tile = self.asm, self.tile
        assert self.output.home
        self.output.home.put(asm.arguments[2])
        if tile.tabled:
            self.table.put(asm.arguments[3])
        if tile.shared:
            self.start.put(self.panel.register)
        for index, cell in enumerate(self.header.values()):
            self.weights.access("ldr", cell.register or self.work[0], 4 * index)
            cell.put(cell.register or self.work[0])
        return 4 * len(self.header)

    def _requantize(self, address: int) -> None:
        """Channels go in batches, as many as have registers for their constants."""
        asm, tile, sums = self.asm, self.tile, self.products.sums
        if tile.uniform:
            # All the even channels are then as one, and so are the odd.
            sums = [[total for each in sums[side::2] for total in each] for side in (0, 1)]
        together = len(self.work) // max(len(lane.names) for lane in tile.lanes)
        together = min(together, 2)
        for first in range(0, len(sums), together):
            work, batch = iter(self.work), []
            for channel in range(first, first + together):
                lane, constants = tile.lanes[channel % 2], list[Register]()
                for name in lane.names:
                    register = next(work)
                    constants.append(asm.alias(f"{name}{self.work.index(register)}", register))
                    if tile.uniform:
                        self.header[f"{name}{channel % 2}"].fetch(constants[-1])
                    else:
                        self.weights.access("ldr", constants[-1], address)
                        address += 4
                batch.append((lane, sums[channel], constants))
            if tile.shape.format.mixes and first % 2 == 0:
                for even, odd in zip(*sums[first : first + 2], strict=True):
                    asm.sub(odd, odd, even)
            for lane, values, constants in batch:
                for total in values if tile.shape.long else ():
                    lane.emit_long(asm, total, self.products.highs[total], constants)
                if not tile.shape.long:
                    lane.emit(asm, values, constants)

    def _store(self, fetch_counter: Callable[[], object], step: int) -> None:
        asm, tile, output = self.asm, self.tile, self.output
        sums = self.products.sums[: None if tile.shared else tile.channels]
        if tile.tabled:
            table = self.table.fetch(self.work[1])
            for value in (value for values in sums for value in values):
                asm.ldrb(value, f"[{table}, {value}]")
        assert output.home
        output.home.fetch(output.register)
        fetch_counter()
        if tile.shared and tile.shape.pixels > 1:
            self.header["stride"].fetch(asm.alias("stride", self.work[2]))
        for channel in range(1, len(sums)):
            with ExitStack() as unless:
                if tile.channels % 2 and (tile.shared or tile.blocks > 1):
                    asm.comment("The last pair has only one channel.")
                    asm.cmp(self.blocks_left.fetch(self.work[3]), 1)
                    unless.enter_context(asm.skipped_if("eq"))
                output.access(tile.element.store, sums[channel][0], channel * tile.element.nbytes)
                self._store_others(sums[channel], channel * tile.element.nbytes)
        self._store_others(sums[0], 0)
        output.leave(tile.element.store, sums[0][0], step)

    def _store_others(self, values: list[Register], address: int) -> None:
        """A channel's results, but for the first pixel's."""
        asm, tile, place = self.asm, self.tile, self.output.register
        for pixel, value in enumerate(values[1:], 1):
            if tile.shared:
                asm.add(asm.alias("place", self.work[3]), place, "stride")
                asm.access(tile.element.store, value, place := "place", address)
            else:
                self.output.access(tile.element.store, value, address + pixel * tile.pixel_stride)
