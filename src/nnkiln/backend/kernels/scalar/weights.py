"""A layer's weights, biases and requantizers, in the order that its routines read them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.nests.unpacking import Layout
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.machine import INT8, UINT8, Cursor, Machine
from nnkiln.backend.kernels.scalar.requantizer import choose_requantizer
from nnkiln.backend.lowering import core
from nnkiln.ir import Array


class Coding:
    """How a layer's constants are stored.

    A stream has a header, then for each block of channels their weights, tap by tap and padded
    to a whole word, and each channel's bias and requantizer. A requantizer that all channels share
    is the header instead.
    """

    def __init__(
        self, isa: InstructionSet, op: core.Weighted, small_code: bool, nibbles: bool = False
    ) -> None:
        low, high = op.accumulator_range()
        self.requantizer = choose_requantizer(isa.fit, op.requantization, low, high, small_code)
        self.shared = not op.requantization.per_channel
        self.nibbles = nibbles
        self._biases = op.folded_bias + self.requantizer.offsets
        self._lift = 8 if nibbles else 0 if isa.machine.signed_loads else 128
        self.excess = self._lift + op.weight_zero_point
        """By how much a loaded weight is greater than the centred one."""

    def header(self) -> Array:
        return self.requantizer.constants[: self.shared].astype(np.uint32).ravel()

    def layout(self, taps: int, channels: int) -> Layout:
        """For blocks of so many channels, with a byte for each weight."""
        words, ends = -(-taps * channels // 4), 1 if self.shared else 1 + self.requantizer.width
        return Layout(len(self.header()), words + channels * ends, range(words), self._lift)

    def blocks(self, matrix: Array, channels: Array, bias_first: bool = False) -> Array:
        """`matrix` has a row for each channel, and `channels` a row for each block.

        With `bias_first`, a block's first bias precedes its weights.
        """
        stored: Array = (matrix[channels].astype(np.int16) + self._lift).astype(np.uint8)
        stored = stored.transpose(0, 2, 1).reshape(len(channels), -1)
        stored = np.pad(stored, ((0, 0), (0, -stored.shape[1] % (8 if self.nibbles else 4))))
        if self.nibbles:
            stored = stored[:, ::2] | stored[:, 1::2] << 4
        ends = self._biases[:, None]
        if not self.shared:
            ends = np.hstack([ends, self.requantizer.constants])
        words = np.ascontiguousarray(stored).view("<u4")
        ends = ends[channels].reshape(len(channels), -1).astype(np.uint32)
        return np.hstack([ends[:, :bias_first], words, ends[:, bias_first:]])


class Reader:
    """Writes the code that reads a stream."""

    def __init__(self, asm: Machine, coding: Coding, stream: Register) -> None:
        self.asm, self.coding, self.cursor = asm, coding, Cursor(asm, stream)
        self._header: Cursor | None = None
        self._odd = False

    def start(self) -> None:
        """Copy the header to the stack frame."""
        if self.coding.shared:
            self._header = self.coding.requantizer.stage(self.asm, self.cursor)

    def weight(self, register: Register) -> None:
        """Load the next weight. With nibbles, each round of a loop must take an even number."""
        asm, nibbles = self.asm, self.coding.nibbles
        self.cursor.load(INT8 if asm.signed_loads and not nibbles else UINT8, register)
        if nibbles and self._odd:
            asm.shift("lsr", register, register, 4)
        elif nibbles:
            asm.low_bits(register, register, 4, signed=False)
        self._odd = nibbles and not self._odd
        self.cursor.advance(not self._odd)

    def end_weights(self, count: int) -> None:
        """Pass the padding after a block of so many."""
        nbytes = (count + 1) // 2 if self.coding.nibbles else count
        self.cursor.advance(self._odd + -nbytes % 4)
        self._odd = False

    def bias(self, register: Register) -> None:
        self.asm.load_words(self.cursor, [register])

    def requantizer(self, work: Sequence[Register]) -> Callable[[Register], None]:
        """Take the next channel's. What this gives is valid until the stream is next read."""
        requantizer = self.coding.requantizer
        if self._header:
            return requantizer.prepare(self.asm, self._header, work)
        self.cursor.hold(requantizer.width)
        constants = Cursor(self.asm, self.cursor.register, self.cursor.pending)
        self.cursor.advance(4 * requantizer.width)
        return requantizer.prepare(self.asm, constants, work)
