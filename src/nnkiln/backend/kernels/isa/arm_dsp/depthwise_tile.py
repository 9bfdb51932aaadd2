"""A depthwise tile: one channel of a few outputs that lie along one axis of any window.

Each input value is loaded once and packed with the one before it, so that one SMLAD takes two
taps, and that pair serves every output that reads it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_constants import (
    STAGE_CONSTANTS,
    Constants,
    records,
)
from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.ir.ops import Axis

MOST_TAPS = 64
"""In a line, since they are written out."""
_MOST_TAPS_HELD = 8
_FREE_REGISTERS = 11
"""For sums, weights and input values: all but three pointers."""

_Product = tuple[str, int, int]
"""A mnemonic, the output that it adds to, and the register of weights that it takes."""


@dataclass(frozen=True, eq=False)
class Tile:
    op: core.Depthwise
    constants: Constants
    axis: Axis
    """Its taps make one line of the window."""
    packed: bool
    """Whether weights are stored as bytes. If not, they are halfwords that include the gain."""
    centred: bool
    """Whether each input has its zero point taken off, so that the padding can be left out."""
    aligned: bool
    """Whether each channel starts on a word."""

    @cached_property
    def sections(self) -> list[range]:
        """The taps of a line whose weights are in registers together."""
        taps = self.axis.taps
        size = -(-taps // -(-taps // _MOST_TAPS_HELD))
        size += size % 2
        return [range(taps)[start : start + size] for start in range(0, taps, size)]

    @property
    def widest(self) -> int:
        return _FREE_REGISTERS - (len(self.sections[0]) + 1) // 2 - 2

    @property
    def line_bytes(self) -> int:
        return self.axis.taps if self.packed else 4 * ((self.axis.taps + 1) // 2)

    @cached_property
    def _words(self) -> Array:
        words = self.constants.words(self.packed)
        if self.centred:
            words[:, 0] += self.constants.gains * (self.op.bias - self.op.folded_bias)
        return words

    @cached_property
    def _bias_bytes(self) -> int:
        """Three, if that saves a byte. The word that holds them then starts with the octet."""
        return 3 if not self.aligned and abs(self._words[:, 0]).max() < 2**23 else 4

    @property
    def header_bytes(self) -> int:
        return self._bias_bytes + 5 if self.packed else 4 * len(self.constants.names)

    @cached_property
    def stream(self) -> Array:
        """For each channel: its constants, then each line's weights."""
        op, constants, taps = self.op, self.constants, self.axis.taps
        if self.packed:
            (biases, scales), octets = self._words.T, (constants.octets, 1)
            header = [(biases, 4), (scales, 4), octets]
            if self._bias_bytes == 3:
                header = [octets, (biases, 3), (scales, 4)]
            return records(self.aligned, *header, (op.weights, 1))
        lines = op.centred_weights.reshape(len(op.weights), -1, taps)
        # The later value of a pair is its low half.
        order = [min(tap ^ 1, taps - 1) for tap in range(taps + taps % 2)]
        return records(
            True, (self._words, 4), (lines[..., order] * constants.gains[:, None, None], 2)
        )

    def _load_bias(self, asm: Thumb, register: Register) -> None:
        asm.access("ldr", register, "weights")
        if self._bias_bytes == 3:
            asm.asr(register, register, 8)

    @property
    def _applies_gain(self) -> bool:
        return self.packed and bool((self.constants.gains != 1).any())

    def take_registers(self, asm: Thumb, outputs: int, free: Sequence[Register]) -> Registers:
        pool = [*free, *asm.registers("free", asm.registers_left)]
        held = (len(self.sections[0]) + 1) // 2
        stems = {"sum": outputs, "taps": held, "value": len(pool) - outputs - held}
        names = ([asm.alias(f"{s}{n}", pool.pop()) for n in range(c)] for s, c in stems.items())
        return Registers(*names)

    def start(self, asm: Thumb, sums: Sequence[Register]) -> None:
        """Set the sums. `weights` points at the channel's constants."""
        if self._applies_gain:
            asm.set(sums[0], 0)
        else:
            self._load_bias(asm, sums[0])
        for each in sums[1:]:
            asm.mov(each, sums[0])

    def line(
        self,
        asm: Thumb,
        registers: Registers,
        inside: Sequence[range],
        apart: int,
        first: int,
        after_loads: Callable[[], None] | None = None,
    ) -> None:
        """Add one line's products. `source` is at position `first`, and they are `apart` bytes.

        `after_loads` follows the first loads of weights that need no other register.
        """
        real = {self.axis.positions(x)[tap] for x, taps in enumerate(inside) for tap in taps}
        for section in self.sections:
            self._load_weights(asm, registers, section, None if section.start else after_loads)
            uses = self._uses(section, inside)
            order = sorted(uses, key=lambda position: (position % self.axis.dilation, position))
            places = [
                (position - first) * apart if position in real else None for position in order
            ]
            self._multiply(asm, registers, places, [uses[position] for position in order])

    def _load_weights(
        self,
        asm: Thumb,
        registers: Registers,
        section: range,
        after_loads: Callable[[], None] | None,
    ) -> None:
        """Loads come in rows, in which Cortex-M4 takes a cycle for each."""
        pairs = list(zip(section[::2], registers.taps, strict=False))

        def load_byte(register: Register, tap: int) -> None:
            asm.access("ldrsb", register, "weights", self.header_bytes + tap)
            asm.offset(register, -self.op.weight_zero_point)

        for first, register in pairs:
            if self.packed:
                load_byte(register, min(first + 1, section[-1]))
            else:
                asm.access("ldr", register, "weights", self.header_bytes + 2 * first)
        if after_loads:
            after_loads()
        whole = pairs[: len(section) // 2 * self.packed]
        for start in range(0, len(whole), 2):
            some = list(zip(whole[start:], registers.values[:2], strict=False))
            for (first, _), spare in some:
                load_byte(spare, first)
            for (_, register), spare in some:
                asm.pkhbt(register, register, spare, "lsl #16")

    def _uses(self, section: range, inside: Sequence[range]) -> dict[int, list[_Product]]:
        """For each position that is loaded, the products that can be added once it has been."""
        uses: dict[int, list[_Product]] = {}
        for x, real in enumerate(inside):
            for index, first in enumerate(section[::2]):
                pair = section[2 * index :][:2]
                taken = [tap for tap in pair if tap in real or not self.centred]
                for tap in taken:
                    uses.setdefault(self.axis.positions(x)[tap], [])
                if taken:
                    single = "smlabt" if taken == [first] and len(pair) > 1 else "smlabb"
                    product = ("smlad" if len(taken) > 1 else single, x, index)
                    uses[self.axis.positions(x)[taken[-1]]].append(product)
        return uses

    def _multiply(
        self,
        asm: Thumb,
        registers: Registers,
        places: Sequence[int | None],
        uses: Sequence[list[_Product]],
    ) -> None:
        """A value's last product waits until the next is packed, and the load after that follows.

        So PKHBT and the load each have a multiplication beside them, and no result is awaited.
        """
        values, waiting = deque(registers.values[:3]), list[tuple[Register, ...]]()

        def load(register: Register, place: int | None) -> None:
            if place is None:
                asm.set(register, both_halves(self.op.padding))
            else:
                asm.access(element_of(self.op.dtype).load, register, "source", place)

        ahead = len(values) - 1
        for register, place in zip(values, places[:ahead], strict=False):
            load(register, place)
        for index, (place, products) in enumerate(zip(places, uses, strict=True)):
            value, before = values[0], values[-1]
            if self.centred:
                asm.offset(value, -self.op.input_zero_point)
            pairs = any(mnemonic == "smlad" for mnemonic, _, _ in products)
            if pairs and (place, places[index - 1]) != (None, None):
                asm.pkhbt(value, value, before, "lsl #16")
            for each in waiting:
                asm.emit(*each)
            if index + ahead < len(places):
                load(before, places[index + ahead])
            waiting = [
                (mnemonic, registers.sums[x], value, registers.taps[n], registers.sums[x])
                for mnemonic, x, n in products
            ]
            while len(waiting) > 1:
                asm.emit(*waiting.pop(0))
            values.rotate(-1)
        for each in waiting:
            asm.emit(*each)

    def store(self, asm: Thumb, registers: Registers, output: Register, apart: int) -> None:
        """Requantize the sums, and move `weights` from this channel's constants to the next's."""
        constants, sums = self.constants, registers.sums
        spare = [*registers.values, *registers.taps]
        for name, index in (("scale", 0), ("octet", 1), ("addend", 1), ("divisor", 2), ("bias", 2)):
            asm.alias(name, spare[index])
        asm.access("ldr", "scale", "weights", 4)
        if self._applies_gain or (self.packed and constants.rounds_twice):
            asm.access("ldrb", "octet", "weights", 8 if self._bias_bytes == 4 else 0)
        if self._applies_gain:
            self._load_bias(asm, "bias")
            for each in sums:
                asm.mla(each, each, "octet", "bias")
        if constants.rounds_twice:
            if self.packed:
                constants.make_divisor(asm, "octet")
            else:
                asm.access("ldr", "divisor", "weights", 8)
            asm.set("addend", constants.addend)
        for stage in constants.stages:
            for each in sums:
                constants.emit(asm, stage, each, each, *STAGE_CONSTANTS[stage])
        for x, each in enumerate(sums):
            asm.access(element_of(self.op.dtype).store, each, output, x * apart)
        asm.offset("weights", self.stream[0].nbytes)


@dataclass(frozen=True)
class Registers:
    sums: list[Register]
    taps: list[Register]
    values: list[Register]
