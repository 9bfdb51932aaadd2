"""L2 normalization of int8 values: a sum of squares, its inverse root, and a pass that scales."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb, both_halves
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.arm_dsp.four_channels import LANES
from nnkiln.backend.kernels.portable.pixelwise import Pixelwise
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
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
        self._count = step.output.shape[-1]
        self._routine = self._assemble()
        self.stack_bytes = self._routine.stack_bytes

    def pixel_cost(self) -> Cost:
        return self._routine.cost

    def write_pixel(self, unit: Unit, pointers: str) -> str:
        return f"{self._routine.add_to(unit)}({pointers});"

    def _assemble(self) -> Routine:
        asm = Thumb("const int8_t *input", "int8_t *output")
        values = asm.registers("value", LANES)
        total, zero, left, *_ = map(asm.register, ("total", "zero", "left", "scale", "up", "down"))
        unroll, (words, rest) = 1 if self.small_code else 4, divmod(self._count, LANES)

        def square_four() -> None:
            asm.stream("ldr", values[0], "input", LANES)
            asm.sxtab16(values[1], zero, values[0])
            asm.sxtab16(values[0], zero, values[0], "ror #8")
            for value in values[:2]:
                asm.smlad(total, value, value, total)

        def square_one() -> None:
            asm.stream("ldrsb", values[0], "input", 1)
            asm.offset(values[0], -self.op.zero_point)
            asm.mla(total, values[0], values[0], total)

        def scale(some: Sequence[Register]) -> None:
            for value in some:
                asm.stream("ldrsb", value, "input", 1)
            for value in some:
                asm.mla(value, value, "up", zero)
                asm.smmulr(value, value, "scale")
                asm.lsl(value, value, 2)
                asm.smmulr(value, value, "down")
                asm.ssat(value, 8, value)
                asm.stream("strb", value, "output", 1)

        asm.set(total, 0)
        asm.set(zero, both_halves(-self.op.zero_point))
        asm.repeat(words, unroll, left, square_four)
        asm.repeat(rest, LANES, left, square_one)
        asm.offset("input", -self._count)
        self._inverse_root(asm, values)
        asm.set(zero, 2)
        asm.lsl("up", zero, "up")
        asm.set(zero, -self.op.zero_point)
        asm.mul(zero, zero, "up")
        together = 1 if self.small_code else LANES
        groups, rest = divmod(self._count, together)
        asm.repeat(groups, max(unroll // 2, 1), left, lambda: scale(values[:together]))
        scale(values[:rest])
        return asm.finish("unit_length", f"L2 normalization of {self._count} values.")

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
        asm.rsb(cube, pairs, 4)
        asm.usat(cube, 3, cube)
        asm.set("down", 1 << 30)
        asm.lsr("down", "down", cube)
        asm.add("down", "down", 1)
