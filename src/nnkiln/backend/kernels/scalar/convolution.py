"""Convolutions and dense layers: pack a few pixels, then multiply them by all the weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.nests.convolution import Pixel, Pixels
from nnkiln.backend.kernels.nests.product import Call, MatrixProduct
from nnkiln.backend.kernels.nests.unpacking import STACK_BYTES, Layout, Unpacking, narrow_range
from nnkiln.backend.kernels.scalar import lanes
from nnkiln.backend.kernels.scalar.im2col import Im2col
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.tile import Tile, TileShape
from nnkiln.backend.kernels.scalar.weights import Coding
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_NARROW_ROW = 5
"""In rows of up to this many pixels, tiles may span rows. Each tile then has its own im2col."""

_PRODUCTS, _SMALL_CODE_PRODUCTS = 32, 8
_PACKED, _SMALL_CODE_PACKED = 4, 1
_SMALL_BLOCK, _LARGE_BLOCK = 1024, 40960
"""Bytes of weights in scratch. Only three pixels share a block, unless it is the whole layer."""


@dataclass(frozen=True, eq=False)
class _Part:
    """The channels of each group that one call of a tile computes."""

    first: int
    blocks: int
    channels: int
    """In each block."""
    streams: Array
    layout: Layout
    calls: int = 1
    """Unpacked weights come a few blocks at a time, and `blocks` is for each call."""


class Convolution(MatrixProduct[core.Convolution]):
    name = "conv"
    operator = core.Convolution
    isa: ClassVar[InstructionSet]

    @classmethod
    def variants(cls, step: core.Step, target: Target) -> Iterator[Callable[[], Convolution]]:
        lone = step.rows * step.output.shape[2] == 1
        for narrow in (True,) if lone else (False, True):
            for small_code in (False, True):
                yield partial(cls, step, target, small_code, narrow)
        assert isinstance(step.op, core.Convolution)
        if (values := narrow_range(step.op)) and len(values) < 2**step.op.weight_bits:
            for block_bytes in (_SMALL_BLOCK,) if lone else (_SMALL_BLOCK, _LARGE_BLOCK):
                for small_code in (False, True):
                    yield partial(
                        cls, step, target, small_code, lone, Unpacking(values, block_bytes)
                    )

    def __init__(
        self,
        step: core.Step,
        target: Target,
        small_code: bool,
        narrow: bool = False,
        unpacking: Unpacking | None = None,
    ) -> None:
        """If `narrow`, it takes one pixel at a time as it is stored, and a 1x1 needs no panel."""
        self.narrow, self.unpacking = narrow, unpacking
        # Sums of 16-bit values fill a word each.
        widest = lanes.PIXELS if step.output.dtype.itemsize == 1 else 2
        self.widest = 1 if self.narrow else widest
        super().__init__(step, target, small_code, self.widest, _NARROW_ROW)
        if narrow:
            kind = "dense" if step.rows * step.output.shape[2] == 1 else "low-scratch conv"
            self.name = f"{self.isa.name} {kind}"
        op, isa, taps = self.op, self.isa, self.matrix.shape[1]
        self._coding = Coding(isa, op, small_code, nibbles=op.weight_bits == 4 and not unpacking)
        stretch = taps
        if self.widest == lanes.PIXELS:
            centred = self.matrix.astype(np.int16) - op.weight_zero_point
            stretch = lanes.longest_stretch(centred, op.dtype)
        products = (
            _SMALL_CODE_PRODUCTS if small_code else isa.dense_products if self.narrow else _PRODUCTS
        )
        self._shape = TileShape(op.dtype, self.narrow, taps, stretch, self.output_stride, products)
        most = isa.dense_channels if self.narrow else isa.tile_channels
        self._parts = self._pack(1 if small_code else most)
        self._in_place = self.narrow and self.flat
        self._tiles: dict[int, list[Call]] = {}
        self.scratch_bytes = 4 * self.unpacked_words + self._panel_bytes(self.most_pixels)
        # No other routines keep as much as the widest.
        widest = min(self.widest, self.most_pixels)
        self.stack_bytes = self.stack_for((Pixel(0, 0, range(self.taps)),) * widest)
        self.stack_bytes = max(self.stack_bytes, STACK_BYTES if unpacking else 0)

    def _pack(self, most: int) -> list[_Part]:
        """Blocks that divide the channels evenly need only one routine."""
        count, header = len(self.matrix) // self.op.groups, self._coding.header()
        sizes = range(min(most, count), (most - 1) // 2, -1)
        size = next((size for size in sizes if count % size == 0), min(most, count))
        whole, rest = np.split(np.arange(count), [count - count % size])
        parts = []
        for within in (whole.reshape(-1, size), *[rest[None]] * (rest.size > 0)):
            layout = self._coding.layout(self.matrix.shape[1], within.shape[1])
            runs = [(1, len(within))]
            if self.unpacking:
                runs = self.unpacking.blocks(len(within), 4 * layout.record)
            for calls, blocks in runs:
                run, within = np.split(within, [calls * blocks])
                streams = [
                    np.append(header, self._coding.blocks(self.matrix, start + run))
                    for start in range(0, len(self.matrix), count)
                ]
                first, channels = int(run[0, 0]), run.shape[1]
                parts.append(_Part(first, blocks, channels, np.array(streams), layout, calls))
        return parts

    def _panel_bytes(self, pixels: int) -> int:
        if self._in_place:
            return 0
        nbytes = self._shape.panel_bytes(min(pixels, self.widest), self._coding.excess != 0)
        return nbytes + -nbytes % 4

    def scratch_for(self, rows: int) -> int:
        return 4 * self.unpacked_words + self._panel_bytes(rows * self.step.output.shape[2])

    def overlap_offset(self, rows: int) -> int | None:
        return None if self._in_place else super().overlap_offset(rows)

    def im2col(self, pixels: Pixels) -> Routine | None:
        if self._in_place:
            return None
        unroll = _SMALL_CODE_PACKED if self.small_code else _PACKED
        return Im2col(self.isa.machine, self.windows, pixels, self.narrow, unroll).routine()

    def calls(self, pixels: Pixels) -> list[Call]:
        if (count := len(pixels)) not in self._tiles:
            tile = partial(Tile, self.isa.machine, self._coding, self._shape, count)
            self._tiles[count] = [
                Call(
                    tile(part.blocks, part.channels).routine(),
                    part.streams,
                    output=part.first,
                    layout=part.layout,
                    blocks=part.calls,
                    channels=part.blocks * part.channels,
                )
                for part in self._parts
            ]
        return self._tiles[count]
