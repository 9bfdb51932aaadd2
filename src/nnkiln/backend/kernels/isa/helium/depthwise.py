"""Depthwise convolutions."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.helium import float_tile
from nnkiln.backend.kernels.isa.helium.assembler import (
    VECTOR_BYTES,
    WORD_LANES,
    Cursor,
    Helium,
    load,
)
from nnkiln.backend.kernels.isa.helium.requantizer import (
    Requantizer,
    clamp,
    lane_channels,
)
from nnkiln.backend.kernels.isa.helium.windows import Lanes, Tap
from nnkiln.backend.kernels.nests.sliding import WindowOp
from nnkiln.backend.kernels.requantizers.lane_scaling import octets
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array


def _emit_all(asm: Helium, instructions: Sequence[tuple[str, ...]]) -> None:
    for instruction in instructions:
        asm.emit(*instruction)


class Weighted(Lanes[WindowOp]):
    """Reads a stream: for each block of channels, its constants in the order of their use."""

    parameter = ("const uint32_t *weights",)
    reads_padding = True
    stream: Array

    def blocks(self, lanes: int) -> Array:
        """The channels of each block. Lanes past the last repeat it."""
        self.lanes = lanes
        channels = np.array(self.block_starts())[:, None] + np.arange(lanes)
        blocks: Array = np.minimum(channels, self.channels - 1)
        return blocks

    def next_pixel(self, asm: Helium) -> None:
        asm.offset(asm.arguments[3], -self.stream.nbytes)

    def argument(self, unit: Unit, inside: range) -> list[str]:
        return [unit.constant("weights", self.stream.view("<u4"))]


class Depthwise(Weighted[core.Depthwise]):
    """Products of int8 have 16 bits, and two of them are added before they are widened.

    Other types, and the rare weights for which that would overflow, have 32-bit products.
    """

    name = "helium depthwise"
    operator = core.Depthwise

    def prepare(self) -> int:
        op = self.op
        self._requantizer = Requantizer.of(op)
        weights = op.centred_weights.reshape(self.channels, -1)
        low, high = op.accumulator_range()
        small = weights.min() >= -128 and weights.max() <= 127
        self._paired = (
            op.dtype == np.int8
            and small
            and not ((weights[:, 1:] == -128) & (weights[:, :-1] == -128)).any()
            # VQDMLAH saturates where the reference would wrap.
            and max(-low.min(), high.max()) < 2**31
        )
        self._weight_type = np.dtype(np.int8 if small else np.int16)
        # A block of 16 takes about 5/3 of the instructions of a block of 8.
        fewer = 5 * -(-self.channels // 16) <= 3 * -(-self.channels // 8)
        blocks = self.blocks(16 if self._paired and fewer else 8)
        vectors = [blocks[:, lanes] for lanes in lane_channels(self.lanes // WORD_LANES)]
        self.stream = np.hstack(
            [
                *(octets(op.folded_bias[channels], "<i4") for channels in vectors),
                octets(weights[blocks].swapaxes(1, 2), self._weight_type.newbyteorder("<").str),
                *map(self._requantizer.pack, vectors),
            ]
        )
        return self.lanes

    def enter(self, asm: Helium, spare: Register) -> None:
        self._weights = asm.arguments[3]
        self._sums = asm.vectors("sums", self.lanes // WORD_LANES)
        self._free = deque(asm.vectors("work", 4))
        """The vector that has been free the longest is taken, which lets the most be reordered."""
        self._scalars = self._requantizer.set_scalars(asm, asm.register)
        if self._paired:
            self._high_half = asm.register("high_half")
            asm.set(self._high_half, 2**15)

    def begin(self, asm: Helium, spare: Register) -> None:
        self._constants = Cursor(asm, self._weights)
        for sums in self._sums:
            asm.emit("vldrw.u32", sums, self._constants.next(VECTOR_BYTES, 4))
        self._settle()

    def _settle(self) -> None:
        """A loop over the window's rows must find the pointer at its weights."""
        if self.op.window.rows.taps >= 2 * self.rows_together:
            self._constants.move(self._constants.read)

    def _load_weights(self, asm: Helium, vector: Register) -> None:
        nbytes = self.lanes * self._weight_type.itemsize
        if nbytes == VECTOR_BYTES:  # As words, an offset reaches further.
            asm.emit("vldrw.u32", vector, self._constants.next(nbytes, 4))
        else:
            asm.emit(load(self._weight_type, self.lane_bytes), vector, self._constants.next(nbytes))

    def take(self, asm: Helium, taps: Sequence[Tap]) -> None:
        """Even lanes' products are paired from the first tap on, and odd lanes' from the second.

        So only one vector of products waits at a time, and four registers do for all the rest.
        The last of a tap's additions go between the next one's loads, which use another pipe.
        """
        free, parts = self._free, range(1 if self._paired and self.lanes == 8 else 2)
        waiting: dict[int, Register] = {}
        late: list[tuple[str, ...]] = []
        for index, tap in enumerate(taps):
            value, factor = free.popleft(), free.popleft()
            tap(value)
            _emit_all(asm, late[:1])
            self._load_weights(asm, factor)
            _emit_all(asm, late[1:])
            order, late = sorted(parts, key=lambda part: (index + part) % 2 == 0), []
            products = [free.popleft(), factor] if len(order) > 1 else [factor]
            for part, vector in zip(order, products, strict=True):
                asm.emit(f"vmull{'bt'[part]}.s{8 if self._paired else 16}", vector, value, factor)
            free.append(value)
            for part, vector in zip(order, products, strict=True):
                if self._paired and (index + part) % 2 == 0 and index < len(taps) - 1:
                    waiting[part] = vector
                    continue
                _emit_all(asm, late)
                if earlier := waiting.pop(part, None):
                    asm.emit("vadd.i16", vector, vector, earlier)
                    free.append(earlier)
                low, *high = self._sums[part :: len(parts)]
                late = [("vadd.i32", low, low, vector)]
                if self._paired:  # Times 2**15 and doubled, a word leaves its high half.
                    asm.emit("vqdmlah.s32", *high, vector, self._high_half)
                    late.insert(0, ("vmovlb.s16", vector, vector))
                free.append(vector)
        _emit_all(asm, late)
        self._settle()

    def end(self, asm: Helium, spare: Register) -> Register:
        requantizer, constants = self._requantizer, self._constants
        for sums in self._sums:
            requantizer.scale(asm, [sums], constants, list(self._free), self._scalars)
            self._free.rotate(2)
        constants.move(constants.read)
        requantizer.narrow(asm, self._sums, self._scalars)
        requantizer.clamp(asm, self._sums[:1], self._free[0], spare)
        return self._sums[0]


class FloatDepthwise(Weighted[core.FloatDepthwise]):
    name = "helium float depthwise"
    operator = core.FloatDepthwise

    def prepare(self) -> int:
        if self.op.weight_bits < 8:
            raise Declined("its weights have 4 bits")
        matrix = self.op.weights.reshape(self.channels, -1)
        self.stream = float_tile.pack_floats(self.op, matrix, self.blocks(WORD_LANES))
        return self.lanes

    def enter(self, asm: Helium, spare: Register) -> None:
        self._sums, self._value, self._factor = map(asm.vector, ("sums", "value", "factor"))

    def begin(self, asm: Helium, spare: Register) -> None:
        asm.fill(self._sums, 0, self.dtype, spare)

    def take(self, asm: Helium, taps: Sequence[Tap]) -> None:
        for tap in taps:
            tap(self._value)
            float_tile.load_weights(asm, self.op, self._factor, asm.arguments[3])
            asm.emit("vfma.f32", self._sums, self._value, self._factor)

    def end(self, asm: Helium, spare: Register) -> Register:
        float_tile.scale_and_bias(asm, self.op, [self._sums], self._factor, asm.arguments[3])
        clamp(asm, [self._sums], self.op.activation.bounds, self.dtype, self._factor, spare)
        return self._sums
