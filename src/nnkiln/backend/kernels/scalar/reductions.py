"""Sums over whole images, a channel at a time."""

from __future__ import annotations

from typing import ClassVar

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.nests.reduction import AssembledReduction
from nnkiln.backend.kernels.scalar.instruction_set import InstructionSet
from nnkiln.backend.kernels.scalar.machine import WORD, Cursor
from nnkiln.backend.lowering import core

_UNROLLED = 8


class Sum(AssembledReduction[core.Sum]):
    shrinks = True
    name = "sum"
    operator = core.Sum
    isa: ClassVar[InstructionSet]

    def prepare(self) -> None:
        if self.dtype.name not in ("int8", "uint8", "int16") or self.step.output.dtype != WORD:
            raise Declined(f"it sums {self.dtype} into {self.step.output.dtype}")

    def routine(self, pixels: int, stride: int) -> Routine:
        asm, nbytes = self.isa.machine(*self.parameters), self.dtype.itemsize
        source, sums = (Cursor(asm, name) for name in asm.arguments)
        total = asm.register("total")
        pixels_left, channels_left = asm.cell("pixels_left"), asm.cell("channels_left")

        def add(count: int) -> None:
            for _ in range(count):
                source.load(self.dtype, asm.spare)
                source.advance(stride * nbytes)
                asm.plus(total, total, asm.spare)

        with channels_left.rounds(self.channels, [source, sums]):
            sums.load(WORD, total)
            asm.walk(pixels, 1 if self.small_code else _UNROLLED, pixels_left, [source], add)
            source.advance((1 - pixels * stride) * nbytes)
            asm.store_words(sums, [total])
        return asm.finish("sum_pixels", self.summary(pixels))
