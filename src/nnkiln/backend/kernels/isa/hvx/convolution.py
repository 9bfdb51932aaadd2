"""Convolutions and dense layers: pack a band, then compute it 128 channels at a time."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.hvx.base import (
    CALL_PACKETS,
    LANES,
    VECTOR,
    HvxKernel,
    as_bytes,
    padded,
    require_bytes,
    vectors_in,
)
from nnkiln.backend.kernels.isa.hvx.im2col import (
    Panel,
    copy_cost,
    pixel_spacing,
    scatter,
    tallest_band,
)
from nnkiln.backend.kernels.isa.hvx.requantizer import Requantizer
from nnkiln.backend.kernels.isa.hvx.tile import SUMMED, Tile, window_sums
from nnkiln.backend.kernels.nests.functions import write_call
from nnkiln.backend.kernels.nests.loops import tight_loop
from nnkiln.backend.kernels.syntax import counter, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array, Shape
from nnkiln.targets import Target

_RAISE = 128


class Convolution(HvxKernel[core.Convolution]):
    operator = core.Convolution

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op = self.op
        require_bytes(op.dtype)
        self._requantizer = Requantizer(op.requantization, op.dtype)
        shape: Shape = op.weights.shape
        channels, down, across, self._depth = shape
        self._channels = channels // op.groups
        self._pitch = self._depth + -self._depth % 4
        self._joined = op.window.columns.dilation == 1
        """Whether the taps of a row are one run of bytes."""
        self._runs = down * (1 if self._joined else across)
        self._run_bytes = down * across * self._pitch // self._runs
        self._whole, self._rest = divmod(self._channels, VECTOR)
        self.most_rows = tallest_band(step)
        self.scratch_bytes = self.scratch_for(min(self.most_rows, step.rows))

    def _panel(self, rows: int) -> Panel:
        return Panel(self.step, self.op, self._depth, self._pitch, rows)

    def _pixels(self, rows: int) -> int:
        return rows * self.step.output.shape[2]

    def _tile(self, rows: int, channels: int) -> Tile:
        vectors = -(-channels // LANES)
        pixels = 1 if self._pixels(rows) == 1 else 4 if vectors > 2 else 8
        return Tile(pixels, vectors, self.op.dtype)

    def _areas(self, rows: int) -> tuple[int, int, int]:
        """Where the windows' sums and the staged output start, and where scratch ends."""
        pixels = self._pixels(rows) + -self._pixels(rows) % SUMMED
        excess = self._panel(rows).nbytes
        stage = excess + (vectors_in(4 * pixels) + 1) * VECTOR
        widest = self._tile(rows, min(self._channels, VECTOR)).vectors * LANES
        return excess, stage, stage + pixels * widest + VECTOR

    def scratch_for(self, rows: int) -> int:
        return self._areas(rows)[2]

    def overlap_offset(self, rows: int) -> int | None:
        """A band has been packed before any of it is written."""
        return 0 if self.op.groups == 1 else None

    def cost(self, rows: int) -> Cost:
        pixels = self._pixels(rows)

        def block(channels: int) -> int:
            tile = self._tile(rows, channels)
            run = 8 + self._run_bytes // 4 * len(tile.packets())
            each = self._runs * run + 4 * tile.pixels * tile.vectors + 10
            return CALL_PACKETS + -(-pixels // tile.pixels) * each + copy_cost(1, pixels, False)

        sums = -(-pixels // SUMMED) * (24 + 12 * self._runs * vectors_in(self._run_bytes))
        blocks = self._whole * block(VECTOR) + (block(self._rest) if self._rest else 0)
        return Cost(self.op.groups * (self._panel(rows).cost + CALL_PACKETS + sums + blocks))

    @cached_property
    def _packed(self) -> Array:
        """A row for each group: its blocks of channels in turn, the narrow one last."""
        groups = range(0, len(self.op.weights), self._channels)
        starts = range(0, self._channels, VECTOR)
        return np.array(
            [
                np.concatenate([self._pack(g + s, min(VECTOR, self._channels - s)) for s in starts])
                for g in groups
            ]
        )

    def _pack(self, first: int, count: int) -> Array:
        """A pixel's spare bytes hold anything. Their weight is zero, once the excess is off."""
        op = self.op
        lanes = first + np.minimum(np.arange(count + -count % LANES), count - 1)
        raised = op.weights[lanes].view(np.uint8) ^ _RAISE
        raised = padded(raised, 3, 4, _RAISE + op.weight_zero_point)
        weights = raised.reshape(len(lanes), -1, 4).swapaxes(0, 1)
        lanes = lanes.reshape(-1, LANES)
        constants = [self._bias[lanes][:, None], self._requantizer.constants(lanes)]
        return np.concatenate([weights.ravel(), as_bytes(np.concatenate(constants, 1)).ravel()])

    @cached_property
    def _bias(self) -> Array:
        return self.op.folded_bias.astype(np.int32)

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, panel, pixels = self.op, self._panel(rows), self._pixels(rows)
        group, (excess, stage, _) = counter("group", op.groups), self._areas(rows)
        origins = unit.constant("origins", padded(panel.origins(), 0, SUMMED))
        starts = (panel.taps[:, :1] if self._joined else panel.taps).ravel()
        jumps = unit.constant("jumps", np.diff(starts, append=starts[-1:]) - self._run_bytes)
        weights = unit.constant("weights", self._packed, VECTOR)
        spacing = pixel_spacing(self.step.output, rows)
        depth_vectors = self._runs * self._run_bytes // 4
        block_bytes = 4 * VECTOR * (depth_vectors + 1 + self._requantizer.vectors)

        def block(index: str, skipped: int, channels: int) -> list[str]:
            tile = self._tile(rows, channels)
            start = (weights, (group, self._packed.shape[1]), (index, block_bytes))
            start_at = skipped * block_bytes
            constants = linear(*start, start_at + tile.vectors * depth_vectors * VECTOR)
            arguments = {
                "hvx *restrict stage": f"(hvx *)(scratch + {stage})",
                "const uint8_t *panel": "scratch",
                "const int32_t *origins": origins,
                "const int32_t *excess": f"(const int32_t *)(void *)(scratch + {excess})",
                "const hvx *weights": f"(const hvx *)({linear(*start, start_at)})",
                "const hvx *constants": f"(const hvx *)({constants})",
                "int32_t tiles": -(-pixels // tile.pixels),
                "const int32_t *jumps": jumps,
                "int32_t runs": self._runs,
                "int32_t rounds": self._run_bytes // 4,
                **self._requantizer.narrower.arguments,
            }
            comment = f"Tiles of {tile.pixels} pixels by {tile.vectors * LANES} channels."
            to = linear("output", (group, self._channels), (index, VECTOR), skipped * VECTOR)
            staged = (f"scratch + {stage}", tile.vectors * LANES, channels, pixels)
            return [
                *write_call(unit, "convolve", comment, arguments, tile.body(self._requantizer)),
                scatter(to, spacing, *staged, spills=spacing == self._channels),
            ]

        lines = panel.write(unit, (group, self._depth))
        lines += self._sum_windows(unit, starts, origins, f"scratch + {excess}", pixels)
        # The narrow block goes first, since its stores spill into the next pixel's channels.
        lines += block("0", self._whole, self._rest) if self._rest else []
        if self._whole:
            whole = block(counter("block", self._whole), 0, VECTOR)
            lines += tight_loop("block", self._whole, whole)
        return tight_loop("group", op.groups, lines)

    def _sum_windows(
        self, unit: Unit, starts: Array, origins: str, excess: str, pixels: int
    ) -> list[str]:
        pieces = [
            (start + offset, min(self._run_bytes - offset, VECTOR))
            for start in starts
            for offset in range(0, self._run_bytes, VECTOR)
        ]
        arguments = {
            "uint8_t *restrict excess": excess,
            "const uint8_t *panel": "scratch",
            "const int32_t *origins": origins,
            "int32_t tiles": -(-pixels // SUMMED),
            "const int32_t *pieces": unit.constant("pieces", np.array(pieces, np.int32)),
            "int32_t piece_count": len(pieces),
            "uint32_t factor": _RAISE + self.op.weight_zero_point,
        }
        comment = "What raising the weights adds to each pixel. A piece is an offset and a length."
        return write_call(unit, "sum_windows", comment, arguments, window_sums(self.op.dtype))
