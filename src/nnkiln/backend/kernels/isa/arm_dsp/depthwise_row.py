"""One channel along one row of a 3x3 depthwise convolution, with its weights in registers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.pipelining import Instance
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_constants import STAGE_CONSTANTS, Constants
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_orders import ROWS, Loop
from nnkiln.backend.kernels.isa.arm_dsp.elements import element_of
from nnkiln.backend.kernels.isa.arm_dsp.pointers import MOST_WRITEBACK, Pointer, copied
from nnkiln.backend.lowering import core

WEIGHTS = ("upper0", "upper1", "upper2", "lower01", "lower2")
"""Registers: the upper two rows by column, then the bottom row."""
COUNTER, ONE_ROUND = WEIGHTS[-1], 1 << 16
"""All 14 registers are taken, so the innermost loop counts in the idle half of the last weight."""
MOST_ROUNDS = 2**15

REACH = range(-255, 4096)
"""Of a load's or a store's offset."""

_LOWER = (("smlabb", "lower01"), ("smlabt", "lower01"), ("smlabb", "lower2"))

Source = tuple[Pointer, int] | None
"""A pointer and the bytes from it to a row of the window; None for a row of padding."""


@dataclass(frozen=True)
class Row:
    asm: Thumb
    step: core.Step
    op: core.Depthwise
    loop: Loop
    constants: Constants
    values: Sequence[Register]
    """The registers for the loop's results."""
    frame: Mapping[str, int]
    output: Pointer

    def pixel_bytes(self, written: bool) -> int:
        view = self.step.output if written else self.step.inputs[0]
        return view.strides[2] * view.dtype.itemsize

    def lead_in(self, written: bool) -> int:
        """Where a pointer best starts, so that every access moves it on as those in a loop do."""
        step = self.pixel_bytes(written) * (1 if written else self.op.window.columns.stride)
        return -self.pixel_bytes(written) * (step <= MOST_WRITEBACK)

    @cached_property
    def rounds(self) -> list[tuple[bool, list[list[Instance]]]]:
        """Stretches of rounds, and whether each is whole and clear of the padding columns."""

        def reads(name: str, item: int) -> Sequence[Instance]:
            padding = name.startswith("pair") and not self._inside(name, item)
            return () if padding else self.loop.reads[name]

        def steady(some: list[Instance]) -> bool:
            loads = (each for each in some if each[0].startswith(ROWS))
            return len(some) == len(self.loop.reads) and all(self._inside(*each) for each in loads)

        stores = [("store", x) for x in range(self.step.output.shape[2])]
        every = self.loop.order.rounds(reads, stores).values()
        return [(whole, list(some)) for whole, some in groupby(every, steady)]

    def write(self, sources: Sequence[Source], most_copies: int) -> None:
        for steady, rounds in self.rounds:
            if steady and len(rounds) > most_copies + 1:
                sizes = range((most_copies + 1) // 2, most_copies + 1)
                copies = min(sizes, key=lambda n: (len(rounds) % n + len(rounds) // n / 2, n))
                passes = len(rounds) // copies
                self._loop(sources, rounds[:copies], passes)
                rounds = rounds[passes * copies :]
            if steady and rounds:
                self._copies(sources, rounds)
            elif rounds:
                self._rounds(sources, rounds)

    def loops(self, most_copies: int) -> bool:
        """Whether it takes `COUNTER`."""
        return any(steady and len(rounds) > most_copies + 1 for steady, rounds in self.rounds)

    def _steps(self, sources: Sequence[Source], rounds: int) -> dict[Pointer, int]:
        step = self.op.window.columns.stride * self.pixel_bytes(False)
        steps = {source[0]: rounds * step for source in sources if source}
        return steps | {self.output: rounds * self.pixel_bytes(True)}

    def _loop(self, sources: Sequence[Source], rounds: list[list[Instance]], passes: int) -> None:
        asm, steps = self.asm, self._steps(sources, len(rounds))
        starts = {pointer: pointer.position for pointer in steps}
        asm.movt(COUNTER, passes - 1)
        with asm.loop(passes) as more:
            self._copies(sources, rounds)
            for pointer, step in steps.items():
                pointer.seek(starts[pointer] + step)
            asm.subs(COUNTER, COUNTER, ONE_ROUND)
            asm.bpl(more)
        for pointer, step in steps.items():
            pointer.position = starts[pointer] + passes * step

    def _copies(self, sources: Sequence[Source], rounds: list[list[Instance]]) -> None:
        """Where the pointers move as they go, rounds are alike and the assembler repeats one."""
        if self.lead_in(False) and self.lead_in(True):
            with copied(len(rounds), self._steps(sources, 1)):
                self._rounds(sources, rounds[:1])
        else:
            self._rounds(sources, rounds)

    def _rounds(self, sources: Sequence[Source], rounds: list[list[Instance]]) -> None:
        for name, item in (instance for each in rounds for instance in each):
            self._operation(sources, name, item)

    def _column(self, name: str, item: int) -> int:
        columns = self.op.window.columns
        return columns.positions(item).start + (int(name[-1]) if columns.stride > 1 else 0)

    def _inside(self, name: str, item: int) -> bool:
        return 0 <= self._column(name, item) < self.step.inputs[0].shape[2]

    def _register(self, name: str) -> Register:
        if name not in self.loop.numbers:
            return name
        return self.values[self.loop.numbers[name]]

    def _operation(self, sources: Sequence[Source], name: str, item: int) -> None:
        asm, element, constants = self.asm, element_of(self.op.dtype), self.constants
        result, kind = self._register(name), name.rstrip("012")
        taken = [self._register(source) for source, _ in self.loop.reads[name]]
        match kind:
            case "top" | "middle" | "bottom":
                source = sources[ROWS.index(kind)]
                if source and self._inside(name, item):
                    first = next(each for each in sources if each and each[0] is source[0])
                    at = self._column(name, item) * self.pixel_bytes(False) + first[1]
                    self._access(element.load, result, source[0], at, source[1] - first[1])
                else:
                    asm.set(result, self.op.padding)
            case "pair" if self._inside(name, item):
                asm.pkhbt(result, *taken, "lsl #16")
            case "pair":
                asm.set(result, both_halves(self.op.padding))
            case "upper" | "lower":
                upper = ("smlad", name)
                mnemonic, weights = upper if kind == "upper" else _LOWER[int(name[-1])]
                asm.emit(mnemonic, result, taken[0], weights, (*taken, "bias")[1])
            case "bias" | "scale" | "divisor":
                asm.access("ldr", result, "sp", self.frame[name])
            case "addend":
                asm.set(result, constants.addend)
            case "rescale" | "sign" | "divide" | "clamp":
                constants.emit(
                    asm, name, result, taken[0], *map(self._register, STAGE_CONSTANTS[name])
                )
            case "store":
                self._access(element.store, taken[0], self.output, item * self.pixel_bytes(True), 0)

    def _access(self, mnemonic: str, value: Register, pointer: Pointer, at: int, down: int) -> None:
        """A pointer follows the highest of its rows. This access is `down` bytes below that."""
        moves = not down and bool(self.lead_in(pointer is self.output))
        if not moves and at + down - pointer.position not in REACH:
            pointer.seek(at)
        pointer.access(mnemonic, value, at + down, moves)
