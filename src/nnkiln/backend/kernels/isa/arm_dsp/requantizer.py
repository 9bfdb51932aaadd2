"""Requantizers of two to six instructions, each proved equal to the reference before use.

A requantizer is a tiny program. The proof runs that very program, through the meanings below.
A 16-bit output has too many steps to try, so it gets only programs that are the reference's own
arithmetic rearranged. Running those at a sample of steps shows that nothing overflows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Assembler, Operand, Register
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.requantizers.line import fit_line
from nnkiln.backend.kernels.requantizers.staircase import Staircase, find_staircase
from nnkiln.ir import Array
from nnkiln.ir.ops import Requantization
from nnkiln.ir.ops.requantization import Rounding, shorten

Instruction = tuple[str, tuple[Operand, ...]]
"""A mnemonic and its operands: `x` is the value, `c0` onward the channel's constants."""

_HALF = 2**31

_MEANINGS: dict[str, Callable[..., Array]] = {
    "mov": lambda value: np.asarray(value),
    "add": lambda a, b: a + b,
    "add_sign": lambda a: a + (a >> 31),
    "add_bias": lambda a, word: a + (word >> 8),
    "asr": lambda a, shift: a >> shift,
    "lsl": lambda a, shift: a << (shift & 255),
    "smmla": lambda a, b, addend: addend + ((a * b) >> 32),
    "smmlar": lambda a, b, addend: addend + ((a * b + _HALF) >> 32),
    "smmlsr": lambda a, b, addend: addend + ((_HALF - a * b) >> 32),
    "smmulr": lambda a, b: (a * b + _HALF) >> 32,
    "ssat": lambda bits, a, shift: np.clip(a >> shift, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1),
    "usat": lambda bits, a, shift: np.clip(a >> shift, 0, 2**bits - 1),
}

_SATURATIONS = {
    (-128, 127): ("ssat", 8),
    (0, 255): ("usat", 8),
    (0, 32767): ("usat", 15),
    (-32768, 32767): ("ssat", 16),
}


@dataclass(frozen=True)
class Clamp:
    """Any bounds by saturation alone, which knows few: slide each bound to one of those in turn."""

    minimum: int
    maximum: int

    @property
    def _limits(self) -> tuple[int, int]:
        return next((a, b) for a, b in _SATURATIONS if a <= self.minimum and self.maximum <= b)

    @property
    def lift(self) -> int:
        """What must have been added to the value beforehand, where that is free."""
        low, high = self._limits
        return low - self.minimum if self.minimum > low else high - self.maximum

    def program(self, shift: int = 0) -> tuple[Instruction, ...]:
        low, high = self._limits
        mnemonic, bits = _SATURATIONS[low, high]
        saturate: Instruction = (mnemonic, ("x", bits, "x", 0))
        first: Instruction = (mnemonic, ("x", bits, "x", shift))
        if self.minimum > low and self.maximum < high:
            up, down = high - self.maximum - self.lift, self.maximum - high
            return (first, ("add", ("x", "x", up)), saturate, ("add", ("x", "x", down)))
        return (first, ("add", ("x", "x", -self.lift)), saturate) if self.lift else (first,)


def emit_program(
    asm: Assembler,
    program: Sequence[Instruction],
    values: Sequence[Register],
    constants: Sequence[Register] = (),
    addend: Register | None = None,
) -> None:
    """Apply a program to several values of one channel, an instruction at a time.

    Unless it is given a register, the addend replaces the first constant, which is dead by then.
    """
    names: dict[Operand, Operand] = {f"c{i}": register for i, register in enumerate(constants)}
    names["addend"] = addend or names.get("c0", "")
    for mnemonic, operands in program:
        last = operands[-1]
        if mnemonic == "mov":
            asm.set(str(names[operands[0]]), int(last))
            continue
        # What prepares a constant runs once for the channel.
        for value in values if operands[0] == "x" else values[:1]:
            if mnemonic in ("ssat", "usat"):
                asm.emit(mnemonic, value, operands[1], value, *[f"asr #{last}"] * bool(last))
            elif mnemonic == "add_sign":
                asm.add(value, value, value, "asr #31")
            elif mnemonic == "add_bias":
                asm.add(value, value, names[last], "asr #8")
            elif mnemonic == "add":
                asm.offset(value, int(last))
            else:
                asm.emit(mnemonic, *({**names, "x": value}.get(o, o) for o in operands))


@dataclass(frozen=True)
class Code:
    """A requantizer without its constants, which is all that a routine depends on."""

    program: tuple[Instruction, ...]
    names: tuple[str, ...]

    @property
    def adds_bias(self) -> bool:
        """Whether sums start from zero."""
        return "bias" in self.names

    def emit(self, asm: Thumb, values: Sequence[Register], constants: Sequence[Register]) -> None:
        emit_program(asm, self.program, values, constants)

    def emit_long(
        self, asm: Thumb, low: Register, high: Register, constants: Sequence[Register]
    ) -> None:
        """For a 64-bit accumulator, whose high word's product goes in with the addend."""
        scale, addend, *rest = constants
        # The program reads the low word as signed.
        asm.add(high, high, low, "lsr #31")
        asm.mla(high, high, scale, addend)
        emit_program(asm, self.program, [low], [scale, high, *rest])


@dataclass(frozen=True, eq=False)
class Requantizer:
    """Takes `gain * accumulator + offset` to the stored value. It may overwrite its constants."""

    program: tuple[Instruction, ...]
    constants: Array
    """A row for each channel."""
    offsets: Array
    names: tuple[str, ...]
    """Of the constants."""

    @property
    def width(self) -> int:
        return int(self.constants.shape[1])

    @property
    def code(self) -> Code:
        return Code(self.program, self.names)

    def emit(self, asm: Thumb, values: Sequence[Register], constants: Sequence[Register]) -> None:
        self.code.emit(asm, values, constants)

    def run(self, accumulators: Array, gain: int, long: bool = False) -> Array | None:
        """Give the results, or None if any register would overflow."""
        registers: dict[Operand, Array] = {f"c{i}": c for i, c in enumerate(self.constants.T)}
        start = gain * accumulators + self.offsets
        if not all(map(_fits, registers.values())) or not (long or _fits(start)):
            return None
        registers["x"] = start.astype(object) if long else start
        for mnemonic, (result, *sources) in self.program:
            registers[result] = _MEANINGS[mnemonic](*(registers.get(s, s) for s in sources))
            if not _fits(registers[result]):
                return None
        return registers["x"]


def _fits(values: Array) -> bool:
    return bool(values.min() >= -_HALF and values.max() < _HALF)


def prove_requantizer(
    requantization: Requantization,
    low: Array,
    high: Array,
    gain: int = 1,
    shared: bool = False,
    long: bool = False,
    bias: Array | None = None,
) -> Requantizer | None:
    """Find the shortest requantizer that is right for accumulators from `low` to `high`.

    `gain` is a power of two. With `shared`, the instructions must not depend on the scales, so
    that layers can share them. With `long`, a wide requantization's accumulators have two words.
    Given each channel's `bias`, it first tries one that adds that itself, whose constants and bias
    together take 8 bytes. That costs about two more instructions an output.
    """
    wide = requantization.rounding is Rounding.WIDE
    if not wide:
        wraps = (low < -_HALF) | (high >= _HALF)
        low, high = np.where(wraps, -_HALF, low), np.where(wraps, _HALF - 1, high)
        if long or not requantization.rises_over(low, high).all():
            return None
    staircase = find_staircase(requantization, low, high)
    witnesses = staircase.witnesses()
    expected = requantization.apply(witnesses)
    candidates = _wide_candidates(staircase, gain) if wide else _candidates(staircase, gain, shared)
    if bias is not None and requantization.rounding is Rounding.TWICE:
        candidates = _with_bias(list(candidates), bias, gain)
    # No instruction makes its result fall as the accumulator rises, unless it overflows.
    for candidate in candidates:
        results = candidate.run(witnesses, gain, long)
        if results is not None and np.array_equal(results, expected):
            return candidate
    return None


def _with_bias(candidates: list[Requantizer], bias: Array, gain: int) -> Iterator[Requantizer]:
    """The divisor is a power of two, so its exponent can go in a byte below the bias."""
    for plain in (each for each in candidates if each.names == ("scale", "divisor")):
        scales, divisors = plain.constants.T
        at = next(n for n, (mnemonic, _) in enumerate(plain.program) if mnemonic == "smmlar")
        program = (
            *plain.program[:at],
            ("add_bias", ("x", "x", "c1")),
            plain.program[at],
            ("mov", ("c0", -1)),
            ("lsl", ("c1", "c0", "c1")),
            *plain.program[at + 1 :],
        )
        words = 256 * bias + np.frexp(-divisors)[1] - 1
        yield Requantizer(program, np.stack([scales, words], 1), -gain * bias, ("scale", "bias"))
    yield from candidates


def _wide_candidates(staircase: Staircase, gain: int) -> Iterator[Requantizer]:
    """The reference rounds `x * multiplier / 2**bits` once. The multiplier has room to grow."""
    requantization, no_offsets = staircase.requantization, np.zeros_like(staircase.low)
    clamp = Clamp(requantization.minimum, requantization.maximum)
    multipliers = shorten(np.array(requantization.multipliers) + no_offsets)
    bits = np.where(multipliers, 14 + gain.bit_length() - np.array(requantization.shifts), 32)
    addends = no_offsets + requantization.zero_point + clamp.lift
    if bits.max() <= 32:
        program = (("smmlar", ("x", "x", "c0", "c1")), *clamp.program())
        constants = np.stack([multipliers << 32 - bits, addends], 1)
        yield Requantizer(program, constants, no_offsets, ("scale", "addend"))

    rest = np.maximum(bits - 32, 1)
    program = (("smmla", ("x", "x", "c0", "c1")), ("asr", ("x", "x", "c2")), *clamp.program())
    constants = np.stack([multipliers << 32 + rest - bits, 2 * addends + 1 << rest - 1, rest], 1)
    yield Requantizer(program, constants, no_offsets, ("scale", "addend", "shift"))


def _candidates(staircase: Staircase, gain: int, shared: bool) -> Iterator[Requantizer]:
    requantization, channels = staircase.requantization, len(staircase.low)
    clamp = Clamp(requantization.minimum, requantization.maximum)
    # The last two programs round twice, so any other rounding tries a line first.
    fitting = not shared or requantization.rounding is not Rounding.TWICE
    if fitting and staircase.whole and (line := fit_line(staircase, gain, clamp.lift)):
        fitted = (("smmla", ("x", "x", "c0", "c1")), *clamp.program(line.shift))
        yield Requantizer(fitted, line.constants, line.offsets, ("slope", "addend"))

    multipliers = np.broadcast_to(requantization.multipliers, channels).astype(np.int64)
    shifts = np.broadcast_to(requantization.shifts, channels).astype(np.int64)
    start: tuple[Instruction, ...] = (("asr", ("x", "x", gain.bit_length() - 1)),) * (gain > 1)
    if requantization.rounding is Rounding.DOWN:
        # The product's high word is its floor, if the multiplier loses no bit on the way.
        raised = np.maximum(shifts + 1, 0)
        slopes, lost = np.divmod(multipliers, 1 << raised - shifts - 1)
        if not lost.any():
            addends = np.full(channels, requantization.zero_point + clamp.lift)
            floor = (("lsl", ("x", "x", "c2")), ("smmla", ("x", "x", "c0", "c1")))
            constants, names = np.stack([slopes, addends, raised], 1), ("scale", "addend", "raise")
            yield Requantizer((*start, *floor, *clamp.program()), constants, 0 * addends, names)
        return

    # Negative ties round down in the reference. Below a ReLU's floor that cannot show.
    sign: tuple[Instruction, ...] = (("add_sign", ("x", "x")),)
    sign *= requantization.minimum < requantization.zero_point
    end: tuple[Instruction, ...] = (
        *sign,
        ("mov", ("addend", requantization.zero_point + clamp.lift)),
        ("smmlsr", ("x", "x", "c1", "addend")),
        *clamp.program(),
    )
    no_offsets = np.zeros(channels, np.int64)

    # The reference's own two roundings. x + x * (2m - 2**32) / 2**32 is x * m / 2**31.
    vanishing = multipliers == 0
    if (vanishing | (shifts < 0)).all():
        first = np.where(vanishing, -_HALF, 2 * multipliers - 2**32)
        second = -(1 << np.where(vanishing, 0, 32 + shifts))
        program = (*start, ("smmlar", ("x", "x", "c0", "x")), *end)
        yield Requantizer(program, np.stack([first, second], 1), no_offsets, ("scale", "divisor"))

    # Scales of a half and more. Raising the product again makes the second rounding idle.
    raised = np.maximum(shifts, 0) + 1
    second = -(1 << np.maximum(32 - raised + np.minimum(shifts, 0), 0))
    up: Instruction = ("lsl", ("x", "x", "c2"))
    program = (*start, up, ("smmulr", ("x", "x", "c0")), up, *end)
    constants = np.stack([multipliers, second, raised], 1)
    yield Requantizer(program, constants, no_offsets, ("scale", "divisor", "raise"))
