"""Layer, RMS and L2 normalization of int8 values, a pixel at a time.

The passes are: the mean and its subtraction, if there is one; a sum of squares and its inverse
root; and the scaling, which ends in each channel's gain and offset, if there are any.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.arm_dsp.four_channels import LANES
from nnkiln.backend.kernels.isa.arm_dsp.pointers import rewind
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import prove_requantizer
from nnkiln.backend.kernels.portable.pixelwise import Pixelwise
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import Array
from nnkiln.targets import Target

_ROOT_OF_HALF = 1518500250
_NEWTON_STEPS = 5


class UnitLength(Pixelwise[core.UnitLength]):
    """The reference rounds twice, the second time with halves away from zero. A product with a
    little more than the power of two does that."""

    name = "arm-dsp l2 normalization"
    operator = core.UnitLength
    shrinks = True

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._count, zero_point = step.output.shape[-1], self.op.zero_point
        self._rounds_twice = self._count * max(127 - zero_point, zero_point + 128) ** 2 >= 2**21
        """Otherwise no sum of squares is so large that the shift goes to the right."""
        self._routine = self._assemble()
        self.stack_bytes = self._routine.stack_bytes

    def pixel_cost(self) -> Cost:
        return self._routine.cost

    def write_pixel(self, unit: Unit, pointers: list[str]) -> list[str]:
        if self.op.gains:
            pointers = [*pointers, unit.constant("gains", self._packed(self.op.gains.lines))]
        return [f"{self._routine.add_to(unit)}({', '.join(pointers)});"]

    def _packed(self, lines: Array) -> Array:
        return lines.T.ravel()

    @property
    def _parameters(self) -> list[str]:
        gains = ["const int32_t *gains"] * bool(self.op.gains)
        return ["const int8_t *input", "int8_t *output", *gains]

    @property
    def _summary(self) -> str:
        kind = "Layer" if self.op.centring else "RMS" if self.op.gains else "L2"
        return f"{kind} normalization of {self._count} values."

    def _assemble(self) -> Routine:
        asm = Thumb(*self._parameters)
        values = asm.registers("value", LANES)
        total, zero, left, *_ = map(asm.register, ("total", "zero", "left", "scale", "up", "down"))
        unroll, (words, rest) = 1 if self.small_code else 4, divmod(self._count, LANES)

        def each_word(body: Callable[[str, int], None]) -> None:
            """The body is told how its loads and stores end, and their bytes."""
            asm.repeat(words, unroll, left, lambda: body("", LANES))
            asm.repeat(rest, LANES, left, lambda: body("b", 1))

        def add_up(width: str, step: int) -> None:
            asm.stream(f"ldr{width}", values[0], "input", step)
            asm.eor(values[0], values[0], "#0x80808080" if step > 1 else 0x80)
            asm.usada8(total, values[0], zero, total)

        def centre(width: str, step: int) -> None:
            asm.stream(f"ldr{width}", values[0], "input", step)
            for move in (total, zero):
                asm.qadd8(values[0], values[0], move)
            asm.stream(f"str{width}", values[0], "output", step)

        def square(width: str, step: int) -> None:
            asm.stream(f"ldr{width}", values[0], "input", step)
            asm.sxtab16(values[1], zero, values[0])
            if step == 1:
                asm.smlabb(total, values[1], values[1], total)
                return
            asm.sxtab16(values[0], zero, values[0], "ror #8")
            for value in values[:2]:
                asm.smlad(total, value, value, total)

        def scale(some: Sequence[Register]) -> None:
            for value in some:
                asm.stream("ldrsb", value, "input", 1)
            for value in some:
                asm.mla(value, value, "up", zero)
                asm.smmulr(value, value, "scale")
                if self._rounds_twice:
                    asm.lsl(value, value, 2)
                    asm.smmulr(value, value, "down")
                asm.ssat(value, 8, value)
                if self.op.gains:
                    _apply_gain(asm, value, self.op.gains, [*values[2:], total])
                asm.stream("strb", value, "output", 1)

        if self.op.centring:
            asm.set(total, 0)
            asm.set(zero, 0)
            each_word(add_up)
            rewind(asm, self._count, stored=False)
            self._moves(asm, self.op.centring, -128 * self._count, values)
            asm.set(values[0], 0x01010101)
            for move in (total, zero):
                asm.uxtb(move, move)
                asm.mul(move, move, values[0])
            each_word(centre)
            rewind(asm, self._count, stored=True)
        asm.set(total, 0)
        asm.set(zero, both_halves(-self.op.zero_point))
        each_word(square)
        rewind(asm, self._count, stored=False)
        self._inverse_root(asm, values)
        asm.set(zero, 2)
        asm.lsl("up", zero, "up")
        asm.set(zero, -self.op.zero_point)
        asm.mul(zero, zero, "up")
        together = 1 if self.small_code else 2 if self.op.gains else LANES
        groups, rest = divmod(self._count, together)
        asm.repeat(groups, max(unroll // 2, 1), left, lambda: scale(values[:together]))
        scale(values[:rest])
        return asm.finish("normalize", self._summary)

    def _moves(
        self, asm: Thumb, centring: core.Centring, correction: int, spare: Sequence[Register]
    ) -> None:
        """From a sum in `total`, set it and `zero` to two bytes that together centre a value."""
        low, high = (np.array([centring.bias + self._count * end]) for end in (-128, 127))
        if (mean := prove_requantizer(centring.requantization, low, high)) is None:
            raise Declined("its mean overflows when rescaled")
        asm.comment("The mean can move a value further than one saturating sum of bytes does.")
        asm.offset("total", correction + centring.bias + int(mean.offsets[0]))
        for register, constant in zip(spare, mean.constants[0].tolist(), strict=False):
            asm.set(register, constant)
        mean.emit(asm, ["total"], spare)
        asm.set("zero", centring.offset)
        asm.sub("zero", "zero", "total")
        asm.ssat("total", 8, "zero")
        asm.sub("zero", "zero", "total")

    def _inverse_root(self, asm: Thumb, values: Sequence[Register]) -> None:
        """From `total`, set `scale`, the left shift `up`, and `down`, a fraction of 2**30.

        Newton's steps come from below, so the root stays under 2 and its cube under 8.
        """
        pairs, twice, cube, ratio = values
        asm.comment("Scale the total by a power of 4 into [2**27, 2**29), and keep half of it.")
        asm.clz(pairs, "total")
        asm.sub(pairs, pairs, 3)
        asm.asrs(pairs, pairs, 1)
        asm.add(twice, pairs, pairs)
        asm.ite("mi")
        asm.lsrmi("up", "total", 2)
        asm.lslpl("up", "total", twice)
        asm.add("up", "up", 2)
        asm.lsr("up", "up", 2)
        asm.lsl("up", "up", 1)
        asm.comment("Newton's steps in Q3.28 give twice its inverse root.")
        asm.set(twice, 1 << 29)
        asm.set(ratio, 3 << 27)

        def improve() -> None:
            asm.asr("scale", twice, 1)
            asm.smmulr(cube, "scale", twice)
            asm.smmulr(cube, cube, twice)
            asm.lsl(cube, cube, 6)
            asm.smmulr(cube, cube, "up")
            asm.smmulr(twice, twice, ratio)
            asm.sub(twice, twice, cube)
            asm.lsl(twice, twice, 4)

        asm.repeat(_NEWTON_STEPS, 1 if self.small_code else _NEWTON_STEPS, "left", improve)
        asm.set(ratio, _ROOT_OF_HALF)
        asm.smmulr("scale", twice, ratio)
        asm.comment("The shift is pairs - 4. The scale takes what that has above 7.")
        asm.sub(cube, pairs, 11)
        asm.usat(cube, 3, cube)
        asm.lsl("scale", "scale", cube)
        asm.cmp("total", 1)
        asm.it("ls")
        asm.mvnls("scale", "#0x80000000")
        asm.sub("up", pairs, 4)
        asm.usat("up", 3, "up")
        if self._rounds_twice:
            asm.rsb(cube, pairs, 4)
            asm.usat(cube, 3, cube)
            asm.set("down", 1 << 30)
            asm.lsr("down", "down", cube)
            asm.add("down", "down", 1)


def _apply_gain(asm: Thumb, value: Register, gains: core.Gains, spare: list[Register]) -> None:
    slope, addend, kink = constants = list(map(asm.alias, ("slope", "addend", "kink"), spare))
    asm.load_words("gains", constants)
    asm.mla(value, value, slope, addend)
    asm.emit("and", kink, kink, value, "asr #31")
    asm.emit("add" if gains.lift > 0 else "sub", value, value, abs(gains.lift))
    asm.add(value, value, kink)
    asm.ssat(value, 8, value, f"asr #{gains.BITS}")
