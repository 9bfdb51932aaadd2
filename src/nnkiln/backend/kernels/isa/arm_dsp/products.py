"""The inner loop of every matrix product: a few pixels of a panel, times a few pairs of channels.

The loop repeats one period, which is written in plain order and then has its loads placed to suit
the core. A Cortex-M4 takes a cycle less for a load that follows another, so there they wait and go
in chains. Other cores deliver a load late, and the M7 runs it free beside a multiplication, so
there each goes as soon as its register is free, even in the period before.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.isa.arm_dsp.formats import Step, WeightFormat
from nnkiln.backend.kernels.isa.arm_dsp.pointers import MOST_WRITEBACK, Cell, Pointer, copied

_DATA_REGISTERS = len(Thumb.physical) - 2
"""All but the two pointers."""
_WORK_REGISTERS = 4
"""What an epilogue may count on."""
_MOST_DOUBLE_OFFSET = 1020


@dataclass(frozen=True)
class Shape:
    """Which sums a tile keeps in registers, and where their factors lie. Distances are in bytes."""

    format: WeightFormat
    pixels: int
    pairs: int = 1
    long: bool = False
    """Whether sums have 64 bits."""
    lines: int = 1
    line_step: int = 0
    pixel_step: int = 0
    taps: tuple[int, ...] = (0,)
    """Each line of the panel is read at these distances, a slot for each."""
    widens: str = ""
    """The instruction that widens one pixel of bytes, if that is read in place of a panel."""
    pipelined: bool = False
    """Whether loads go early, and not in chains."""
    keeps_inputs: bool = True
    """Whether a word that a neighbouring pixel read at the last tap stays in its register."""
    most_instructions: int = 0
    """What bounds the unrolling."""
    round_periods: int | None = None
    """If given, what a round of the loop has, so that layers of all depths have the same code."""

    @property
    def slots(self) -> int:
        return self.lines * len(self.taps)

    @property
    def weight_bytes(self) -> int:
        return 4 * self.pairs * self.format.words * self.slots // self.format.slots

    @property
    def room(self) -> int:
        """The registers that are left for inputs."""
        sums = 2 * self.pixels * self.pairs * (1 + self.long)
        return _DATA_REGISTERS - sums - self.pairs * self.format.words - self.format.temporaries

    @property
    def fits(self) -> bool:
        crowded = 2 * self.pixels * self.pairs * (1 + self.long) > _DATA_REGISTERS - _WORK_REGISTERS
        return self.room >= (2 if self.widens else min(self.pixels, 2)) and not crowded


@dataclass(frozen=True, eq=False)
class _Load:
    register: Register
    pointer: Pointer
    address: int
    ahead: bool = False
    """Whether it serves the next period."""


class Products:
    """It takes all the registers that it needs, so make it before any cell."""

    def __init__(self, asm: Thumb, shape: Shape) -> None:
        """The routine's first two arguments are the panel and the weights."""
        self.asm, self.shape = asm, shape
        self.panel, self.weights = (Pointer(asm, name) for name in asm.arguments[:2])
        # Data takes the low registers, whose loads have 16-bit encodings. It overwrites arguments.
        arguments = asm.arguments[2:]

        def take(stem: str, count: int) -> list[Register]:
            names = (f"{stem}{index}" for index in range(count))
            return [asm.alias(n, arguments.pop(0)) if arguments else asm.register(n) for n in names]

        form, inputs = shape.format, 2 if shape.widens else min(shape.pixels, shape.room)
        self._inputs, self._words = take("input", inputs), take("word", shape.pairs * form.words)
        self.temporaries = take("widened", form.temporaries)
        self.work = self._inputs + self._words + self.temporaries
        """Free once the products are done."""
        self.work += take("work", _WORK_REGISTERS - len(self.work))
        stems = [f"{side}{pair or ''}_" for pair in range(shape.pairs) for side in ("even", "odd")]
        self.sums = [asm.registers(stem, shape.pixels) for stem in stems]
        """For each channel, then each pixel."""
        self.highs = {t: asm.register(f"{t}_high") for s in self.sums for t in s if shape.long}

        lines = form.slots // math.gcd(form.slots, len(shape.taps))
        lines = math.lcm(lines, 2 if shape.widens else 1)
        self._periods = shape.lines // lines
        self._steps = {
            self.panel: lines * shape.line_step,
            self.weights: shape.weight_bytes // self._periods,
        }
        plain = self._plain_period(lines)
        self._period = _hoist_loads(plain) if shape.pipelined else _chain_loads(plain)
        loads = [item for item in self._period if isinstance(item, _Load)]
        self._ahead = [replace(load, ahead=False) for load in loads if load.ahead]
        self._movers = {load.pointer: load for load in reversed(loads)}
        """The first load through each pointer also moves it on."""
        # A load moves its pointer only so far, but two do twice that.
        twice = MOST_WRITEBACK < self._steps[self.panel] <= 2 * MOST_WRITEBACK
        last = [load for load in loads if load.pointer is self.panel][-1:]
        self._moving = [*self._movers.values(), *(last if twice else ())]
        self._peeled = bool(self._ahead) and self._periods > 1
        self._headed = shape.round_periods != 1 or shape.pipelined
        """Whether the first period is written apart, so that it can start the sums itself."""
        self._copies, self.rounds, self._rest = self._unrolling()

    def _plain_period(self, lines: int) -> list[Step | _Load]:
        shape, form = self.shape, self.shape.format
        items: list[Step | _Load] = []
        held: dict[Register, object] = dict.fromkeys(self._inputs)
        """What each register holds, the least recently used first."""

        def fetch(slot: int, pixel: int) -> Register:
            line, tap = divmod(slot, len(shape.taps))
            address = line * shape.line_step + shape.taps[tap] + pixel * shape.pixel_step
            key = address if shape.keeps_inputs else (slot, pixel)
            register = next((r for r, known in held.items() if known == key), None)
            if register is None:
                register = next(iter(held))
                items.append(_Load(register, self.panel, address))
            del held[register]
            held[register] = key
            return register

        def widen(slot: int) -> Register:
            word, pair = self._inputs
            if slot % 2 == 0:
                items.append(_Load(word, self.panel, slot * shape.line_step))
            items.append((shape.widens, pair, word, *["ror #8"] * (slot % 2)))
            return pair

        for slot in range(lines * len(shape.taps)):
            first = widen(slot) if shape.widens else fetch(slot, 0)
            for pair in range(shape.pairs):
                words = self._words[pair * form.words :][: form.words]
                start = (slot // form.slots * shape.pairs + pair) * form.words
                if slot % form.slots == 0:
                    items += [_Load(r, self.weights, 4 * n) for n, r in enumerate(words, start)]
                steps, odd, even = form.unpack(slot % form.slots, words, self.temporaries)
                items += steps
                for pixel in range(shape.pixels):
                    value = fetch(slot, pixel) if pixel else first
                    for channel, weights in ((2 * pair + 1, odd), (2 * pair, even)):
                        items.append(("smlad", self.sums[channel][pixel], value, weights))
        return items

    def _unrolling(self) -> tuple[int, int, int]:
        """For the periods between the first and a peeled last: a round's, the rounds, the rest."""
        between = self._periods - self._headed - self._peeled
        if copies := self.shape.round_periods:
            return copies, *divmod(between, copies)
        most = max(self.shape.most_instructions // len(self._period) - 1 - self._peeled, 1)
        if between <= most:
            return 0, 0, between
        shapes = [(copies, *divmod(between, copies)) for copies in range(1, most + 1)]
        return min((s for s in shapes if s[0] + s[2] <= most), key=lambda s: (s[1], s[0] + s[2]))

    def _address(self, load: _Load, period: int) -> int:
        origin = self._origin if load.pointer is self.weights else 0
        return origin + load.address + (period + load.ahead) * self._steps[load.pointer]

    def start_at(self, origin: int) -> None:
        """Say where the weights begin, and put their pointer where a period would leave it."""
        self._origin = origin
        self.weights.seek(self._address(self._movers[self.weights], -1))

    @property
    def span(self) -> int:
        """How far the weights' pointer goes from the loop's first test to its last."""
        return (self.rounds - 1) * self._copies * self._steps[self.weights]

    @property
    def _test_place(self) -> int:
        """The loop's test borrows the register that this item is about to overwrite."""
        dead = (
            place
            for place, item in enumerate(self._period)
            if not isinstance(item, _Load) and item[0] != "smlad" and item[1] not in item[2:]
        )
        loads = (place for place, item in enumerate(self._period) if isinstance(item, _Load))
        return next(dead, next(loads))

    def set_limit(self, limit: Cell, span: Cell | None = None) -> None:
        """Before `emit`, if there are `rounds`. With `span`, they are counted at run time."""
        end = limit.register or self.work[0]
        moved = self._period.index(self._movers[self.weights]) < self._test_place
        first = (self._headed + moved) * self._steps[self.weights]
        if span:
            self.asm.add(end, self.weights.register, span.fetch(end))
            self.asm.offset(end, first)
        else:
            self.asm.offset(end, first + self.span, self.weights.register)
        limit.put(end)

    def emit(self, limit: Cell, biases: int | None) -> None:
        """Sum from the biases at this address among the weights, or else from zero."""
        asm = self.asm
        for channel, sums in enumerate(self.sums if biases is not None else ()):
            # SMLAD has a separate addend, so only the last pixel's sum needs the bias.
            address = (biases or 0) + channel * (8 if self.shape.long else 4)
            for total in sums if self.shape.long else sums[-1:]:
                self.weights.access("ldr", total, address)
                if self.shape.long:
                    self.weights.access("ldr", self.highs[total], address + 4)
        for load in self._ahead:
            load.pointer.access("ldr", load.register, self._address(load, 0))
        addends = {t: None if biases is None else sums[-1] for sums in self.sums for t in sums}
        if self._headed:
            self._emit_period(0, addends)
        else:
            self._start_sums(addends)
        period = int(self._headed)
        if self.rounds:
            with asm.loop(self.rounds) as top:
                self._emit_period(period, {}, limit)
                self._repeat(period + 1, self._copies - 1)
                asm.bne(top)
            for pointer, step in self._steps.items():
                pointer.position += (self.rounds - 1) * self._copies * step
            period += self.rounds * self._copies
        self._repeat(period, self._rest)
        if self._peeled:
            self._emit_period(self._periods - 1, {})

    def _start_sums(self, addends: dict[Register, Register | None]) -> None:
        for total, addend in () if self.shape.long else addends.items():
            if addend != total:
                self.asm.mov(total, addend or 0)
        last = [load for load in self._moving if load.pointer is self.panel][-1]
        self.panel.seek(self._address(last, -1))

    def _repeat(self, period: int, copies: int) -> None:
        if copies:
            with copied(copies, self._steps):
                self._emit_period(period, {})

    def _partner(self, place: int, address: int) -> _Load | None:
        """Where a chain is just two adjacent words, the second. LDRD then takes no longer."""
        before, first, second, after = (
            self._period[n % len(self._period)] for n in range(place - 1, place + 3)
        )
        if self.shape.pipelined or isinstance(before, _Load) or isinstance(after, _Load):
            return None
        if not (isinstance(first, _Load) and isinstance(second, _Load)):
            return None
        adjacent = first.pointer is second.pointer and second.address == first.address + 4
        near = abs(address - first.pointer.position) <= _MOST_DOUBLE_OFFSET
        return second if adjacent and near and {first, second}.isdisjoint(self._moving) else None

    def _emit_period(
        self, period: int, addends: dict[Register, Register | None], limit: Cell | None = None
    ) -> None:
        """`addends` has what each sum starts from, until it has started."""
        asm, last = self.asm, period == self._periods - 1
        test, done = self._test_place if limit else None, None
        for place, item in enumerate(self._period):
            if limit and place == test:
                # Nothing in a period changes the flags, so the test can hide among its loads.
                dead = item.register if isinstance(item, _Load) else str(item[1])
                asm.cmp(self.weights.register, limit.fetch(dead))
            if isinstance(item, _Load):
                address = self._address(item, period)
                if second := self._partner(place, address):
                    at = f"[{item.pointer.register}, #{address - item.pointer.position}]"
                    asm.ldrd(item.register, second.register, at)
                    done = second
                elif not (item.ahead and last) and item is not done:
                    moves = item in self._moving and (self._periods > 1 or not self._headed)
                    item.pointer.access("ldr", item.register, address, moves)
            elif item[0] != "smlad":
                asm.emit(str(item[0]), *item[1:])
            elif self.shape.long:
                asm.smlald(item[1], self.highs[str(item[1])], *item[2:])
            elif addend := addends.pop(str(item[1]), item[1]):
                asm.smlad(*item[1:], addend)
            else:
                asm.smuad(*item[1:])


def _uses(items: Sequence[Step | _Load]) -> tuple[list[Step], list[tuple[_Load, int, int]]]:
    """The steps, and each load with the first and last gap between them where it can stand.

    Gap `n` is before step `n`. One below zero is in the period before.
    """
    steps = [item for item in items if not isinstance(item, _Load)]
    loads, done = [], 0
    for item in items:
        if isinstance(item, _Load):
            users = [n for n, step in enumerate(steps) if item.register in step[1:]]
            earliest = max((n for n in users if n < done), default=users[-1] - len(steps)) + 1
            loads.append((item, earliest, done))
        else:
            done += 1
    return steps, loads


def _merge(steps: Sequence[Step], gaps: dict[int, list[_Load]]) -> list[Step | _Load]:
    merged: list[Step | _Load] = []
    for gap, step in enumerate(steps):
        merged += [*gaps.get(gap, ()), step]
    return merged


def _chain_loads(items: Sequence[Step | _Load]) -> list[Step | _Load]:
    steps, loads = _uses(items)
    gaps: dict[int, list[_Load]] = {}
    chain = 0
    for load, earliest, latest in loads:
        chain = chain if chain >= earliest else latest
        gaps.setdefault(chain, []).append(load)
    return _merge(steps, gaps)


def _hoist_loads(items: Sequence[Step | _Load]) -> list[Step | _Load]:
    steps, loads = _uses(items)
    gaps: dict[int, list[_Load]] = {}

    def pairs(gap: int) -> bool:
        """Whether a multiplication runs alone here. One after an SXTB16 is paired with that."""
        alone = all(steps[(gap - back) % len(steps)][0] == "smlad" for back in (1, 2))
        return alone and gap % len(steps) not in gaps

    # Those that are needed soonest after their register falls free choose first.
    for load, earliest, latest in sorted(loads, key=lambda each: each[2] - each[1]):
        gap = next(filter(pairs, range(earliest, latest)), earliest)
        gaps.setdefault(gap % len(steps), []).append(replace(load, ahead=gap < 0))
    return _merge(steps, gaps)
