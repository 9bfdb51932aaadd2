"""Sums and maxima over whole images, four channels at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.isa.arm_dsp.four_channels import (
    LANES,
    MOST_SUMMED,
    add_lanes,
    keep_greater,
)
from nnkiln.backend.kernels.nests.reduction import AssembledReduction, ReductionOp
from nnkiln.backend.lowering import core

EachPixel = Callable[[Callable[[], None]], None]


class _Reduction(AssembledReduction[ReductionOp]):
    shrinks = True
    most_pixels = MOST_SUMMED

    def prepare(self) -> None:
        if self.dtype != "int8" or self.step.output.dtype.itemsize > 4:
            raise Declined(f"it works on {self.dtype}")
        if self.channels < LANES:
            raise Declined("it has fewer than four channels")

    @abstractmethod
    def four(self, asm: Thumb, work: list[Register], each_pixel: EachPixel, done: int) -> None:
        """Take in four channels, but for the first `done`, and move `output` past their results."""

    def routine(self, pixels: int, stride: int) -> Routine:
        asm = Thumb(*self.parameters)
        source, output = asm.arguments
        word, pixels_left, words_left = map(asm.register, ("word", "pixels_left", "words_left"))
        work = [word, *asm.registers("work", 2 + LANES)]

        def each_pixel(body: Callable[[], None]) -> None:
            def one() -> None:
                asm.stream("ldr", word, source, stride)
                body()

            asm.repeat(pixels, 1 if self.small_code else 8, pixels_left, one)
            asm.offset(source, LANES - pixels * stride)

        asm.repeat(
            self.channels // LANES, 1, words_left, lambda: self.four(asm, work, each_pixel, 0)
        )
        if done := -self.channels % LANES:
            asm.comment("The last four channels overlap those before them.")
            asm.offset(source, -done)
            asm.offset(output, -done * self.step.output.dtype.itemsize)
            self.four(asm, work, each_pixel, done)
        return asm.finish(f"{self.op.name}_pixels", self.summary(pixels))


class Sum(_Reduction[core.Sum]):
    name = "arm-dsp sum"
    operator = core.Sum

    def four(self, asm: Thumb, work: list[Register], each_pixel: EachPixel, done: int) -> None:
        word, halves, sums = work[0], work[1:3], work[3:]
        for register in halves:
            asm.set(register, 0)
        each_pixel(lambda: add_lanes(asm, halves, word))
        asm.load_words("output", sums, move=False)
        for lane in range(done, LANES):
            asm.sxtah(sums[lane], sums[lane], halves[lane % 2], *["ror #16"] * (lane >= 2))
        asm.store_words("output", sums)


class ReduceMax(_Reduction[core.ReduceMax]):
    name = "arm-dsp reduce-max"
    operator = core.ReduceMax

    def four(self, asm: Thumb, work: list[Register], each_pixel: EachPixel, done: int) -> None:
        word, greatest, spare = work[:3]
        asm.access("ldr", greatest, "output")
        each_pixel(lambda: keep_greater(asm, greatest, word, spare))
        asm.stream("str", greatest, "output", LANES)
