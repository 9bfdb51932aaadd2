"""Running sums and maxima over whole images, four channels at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.contract import Declined, Op
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.isa.arm_dsp.four_channels import (
    LANES,
    MOST_SUMMED,
    add_lanes,
    keep_greater,
)
from nnkiln.backend.kernels.nests.loops import Level, levels, rounds, write_nest
from nnkiln.backend.kernels.portable import pixelwise
from nnkiln.backend.kernels.syntax import c_type, linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

EachPixel = Callable[[Callable[[], None]], None]


class Total(pixelwise.Total[Op]):
    """Channels beyond the last four are left to the portable loop."""

    shrinks = True

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.stack_bytes = 36
        self._words, self._rest = divmod(step.output.shape[3], LANES)
        if step.inputs[0].dtype != "int8" or step.output.dtype.itemsize > 4:
            raise Declined(f"it works on {step.inputs[0].dtype}")
        if not self._words:
            raise Declined("it has fewer than four channels")

    @abstractmethod
    def four(self, asm: Thumb, word: Register, output: Register, each_pixel: EachPixel) -> None:
        """Fold four channels of some pixels into the totals, and move `output` past those."""

    def _calls(self, rows: int) -> list[tuple[list[Level], int, Routine]]:
        """The loops round each routine, and where it starts. A lane holds only so many pixels."""
        *outer, inner = levels(self.step.inputs, rows, skip=1) or [Level(1, (0,))]
        (stride,) = inner.strides
        chunks, rest = divmod(inner.count, MOST_SUMMED)
        calls = []
        if chunks:
            nest = [*outer, Level(chunks, (MOST_SUMMED * stride,))]
            calls.append((nest, 0, self._routine(MOST_SUMMED, stride)))
        if rest:
            calls.append((outer, chunks * MOST_SUMMED * stride, self._routine(rest, stride)))
        return calls

    def _routine(self, pixels: int, stride: int) -> Routine:
        asm = Thumb("const int8_t *source", f"{c_type(self.step.output.dtype)} *output")
        source, output = asm.arguments
        word, pixels_left, words_left = map(asm.register, ("word", "pixels_left", "words_left"))

        def each_pixel(body: Callable[[], None]) -> None:
            def one() -> None:
                asm.stream("ldr", word, source, stride)
                body()

            asm.repeat(pixels, 1 if self.small_code else 8, pixels_left, one)
            asm.offset(source, LANES - pixels * stride)

        asm.repeat(self._words, 1, words_left, lambda: self.four(asm, word, output, each_pixel))
        summary = f"Fold {pixels} pixels of {LANES * self._words} channels into the totals."
        return asm.finish(f"{self.op.name}_pixels", summary)

    @cached_property
    def _rest_cost(self) -> int:
        return 7 * self._rest * self.step.inputs[0].shape[2]

    def cost(self, rows: int) -> Cost:
        words = total(rounds(nest) * routine.cost for nest, _, routine in self._calls(rows))
        return words + Cost(rows * self._rest_cost)

    def write(self, unit: Unit, rows: int) -> list[str]:
        lines = self.write_start()
        for nest, start, routine in self._calls(rows):
            symbol = routine.add_to(unit)

            def call(indices: list[str], symbol: str = symbol, start: int = start) -> list[str]:
                return [f"{symbol}({linear('input', indices[0], start)}, output);"]

            lines += write_nest(nest, 1, call)
        return lines + self.write_channels(rows, LANES * self._words) if self._rest else lines


class Sum(Total[core.Sum], pixelwise.Sum):
    name = "arm-dsp sum"

    def four(self, asm: Thumb, word: Register, output: Register, each_pixel: EachPixel) -> None:
        halves, totals = asm.registers("halves", 2), asm.registers("total", LANES)
        for register in halves:
            asm.set(register, 0)
        each_pixel(lambda: add_lanes(asm, halves, word))
        asm.load_words(output, totals, move=False)
        for lane, running in enumerate(totals):
            asm.sxtah(running, running, halves[lane % 2], *["ror #16"] * (lane >= 2))
        asm.store_words(output, totals)


class ReduceMax(Total[core.ReduceMax], pixelwise.ReduceMax):
    name = "arm-dsp greatest"

    def four(self, asm: Thumb, word: Register, output: Register, each_pixel: EachPixel) -> None:
        greatest, spare = asm.register("greatest"), asm.register("spare")
        asm.access("ldr", greatest, output)
        each_pixel(lambda: keep_greater(asm, greatest, word, spare))
        asm.stream("str", greatest, output, LANES)
