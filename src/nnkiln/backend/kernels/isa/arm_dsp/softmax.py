"""Softmax of int8 values, in three passes over a pixel's channels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.arm_dsp.four_channels import LANES, keep_greater
from nnkiln.backend.kernels.isa.arm_dsp.pointers import rewind
from nnkiln.backend.kernels.portable import pixelwise
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target

_MOST_CHANNELS = 4095
"""Each adds up to 2**19 to the total."""
_TOGETHER, _UNROLL = 4, 2


class Softmax(pixelwise.Softmax):
    """The arithmetic is that of the portable kernel. The table is reversed, so that USAT gives the
    index, and the second pass leaves each index in the output for the third."""

    name = "arm-dsp softmax"
    shrinks = True

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._count = step.output.shape[-1]
        if self._count > _MOST_CHANNELS:
            raise Declined(f"it has more than {_MOST_CHANNELS} channels")
        self._routine = self._assemble()
        self.stack_bytes = self._routine.stack_bytes

    def pixel_cost(self) -> Cost:
        return self._routine.cost

    def write_pixel(self, unit: Unit, pointers: list[str]) -> list[str]:
        table = unit.constant("exponentials", self.powers[::-1])
        return [f"{self._routine.add_to(unit)}({', '.join(pointers)}, {table});"]

    @property
    def _parameters(self) -> list[str]:
        inputs = ["const int8_t *input", "const int8_t *mask"][: len(self.step.inputs)]
        return [*inputs, "int8_t *output", "const int32_t *table"]

    @property
    def _summary(self) -> str:
        return f"Softmax of {self._count} {'masked ' * self.masked}values."

    def _assemble(self) -> Routine:
        asm = Thumb(*self._parameters)
        values = asm.registers("value", _TOGETHER)
        floor, total, left = map(asm.register, ("floor", "total", "left"))
        scale, shift = asm.alias("scale", floor), asm.alias("shift", total)

        def in_groups(body: Callable[[Sequence[Register]], None]) -> None:
            together = 1 if self.small_code else _TOGETHER
            groups, rest = divmod(self._count, together)
            asm.repeat(
                groups, 1 if self.small_code else _UNROLL, left, lambda: body(values[:together])
            )
            if rest:
                body(values[:rest])

        def each(some: Sequence[Register], *steps: Callable[[Register], None]) -> None:
            for step in steps:
                for value in some:
                    step(value)

        self._greatest(asm, floor, values, left)
        asm.offset(floor, 1 - len(self.powers))
        asm.set(total, 0)
        asm.comment("Add up the exponentials, each rounded to Q12.19.")
        in_groups(
            lambda some: each(
                some,
                lambda value: asm.stream("ldrsb", value, "input", 1),
                lambda value: asm.sub(value, value, floor),
                lambda value: asm.usat(value, 8, value),
                lambda value: asm.stream("strb", value, "output", 1),
                lambda value: asm.ldr(value, f"[table, {value}, lsl #2]"),
                lambda value: asm.add(value, value, 1 << 11),
                lambda value: asm.add(total, total, value, "lsr #12"),
            )
        )
        self._reciprocal(asm, values)
        rewind(asm, self._count, stored=True)
        asm.comment("Each share is ((power * reciprocal >> shift) + 1 >> 1) - 128.")
        in_groups(
            lambda some: each(
                some,
                lambda value: asm.stream("ldrb", value, "input", 1),
                lambda value: asm.ldr(value, f"[table, {value}, lsl #2]"),
                lambda value: asm.smmlar(value, value, scale, value),
                lambda value: asm.lsr(value, value, shift),
                lambda value: asm.sub(value, value, 255),
                lambda value: asm.ssat(value, 8, value, "asr #1"),
                lambda value: asm.stream("strb", value, "output", 1),
            )
        )
        return asm.finish("softmax", self._summary)

    def _greatest(self, asm: Thumb, best: Register, values: list[Register], left: Register) -> None:
        """Masked values go to the output, which then is the input."""
        value, spare, ceiling = values[:3]
        words, rest = divmod(self._count, LANES)

        def take(width: str, step: int) -> None:
            asm.stream(f"ldr{width}", value, "input", step)
            if self.masked:
                asm.stream(f"ldr{width}", ceiling, "mask", step)
                asm.ssub8(spare, value, ceiling)
                asm.sel(value, ceiling, value)
                asm.stream(f"str{width}", value, "output", step)
            keep_greater(asm, best, value, spare)

        asm.set(best, 0x80808080)
        asm.repeat(words, 1 if self.small_code else _TOGETHER, left, lambda: take("", LANES))
        for bits in (16, 8) if words else ():
            asm.lsr(value, best, bits)
            keep_greater(asm, best, value, spare)
        asm.repeat(rest, LANES, left, lambda: take("b", 1))
        asm.sxtb(best, best)
        rewind(asm, self._count, stored=self.masked)

    def _reciprocal(self, asm: Thumb, values: list[Register]) -> None:
        """SMMLAR of x, 2m - 2**32 and x is x * m / 2**31, for a multiplier m of a half or more."""
        scaled, reciprocal, error = map(asm.alias, ("scaled", "reciprocal", "error"), values)
        asm.comment("Scale the total into [1, 2). From 512 on, every share rounds to 0.")
        asm.cmp("total", 1 << 28)
        asm.it("hi")
        asm.movhi("total", 1 << 28)
        asm.clz(error, "total")
        asm.lsl(scaled, "total", error)
        asm.rsb("shift", error, 34)
        asm.comment("Three Newton steps in Q2.29 give its reciprocal.")
        asm.set(error, -1010580540)
        asm.set(reciprocal, 1515870810)
        asm.smmlar(error, error, scaled, error)
        asm.add(reciprocal, error)
        with asm.unrolled(3):
            asm.smmlar(error, reciprocal, scaled, reciprocal)
            asm.rsb(error, error, 1 << 29)
            asm.add(error, error)
            asm.smmulr(error, error, reciprocal)
            asm.add(reciprocal, reciprocal, error, "lsl #2")
        asm.qadd(reciprocal, reciprocal, reciprocal)
        asm.lsl("scale", reciprocal, 1)
