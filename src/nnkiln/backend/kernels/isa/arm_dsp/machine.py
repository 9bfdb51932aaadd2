"""The DSP extension as a scalar core, for the kernels that it shares with Cortex-M3."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.isa.arm_dsp import requantizer
from nnkiln.backend.kernels.isa.arm_dsp.requantizer import Clamp, emit_program, prove_requantizer
from nnkiln.backend.kernels.isa.armv7m.machine import Armv7m
from nnkiln.backend.kernels.requantizers.staircase import Staircase
from nnkiln.backend.kernels.scalar.instruction_set import Core
from nnkiln.backend.kernels.scalar.machine import WORD, Cursor, Machine
from nnkiln.backend.kernels.scalar.requantizer import Requantizer


class ArmDsp(Armv7m):
    def clamp(self, value: Register, minimum: int, maximum: int, shift: int = 0) -> None:
        clamp = Clamp(minimum, maximum)
        # Lifting the value first must not overflow it.
        if not 0 < shift < 23 or abs(clamp.lift) > 255:
            super().clamp(value, minimum, maximum, shift)
            return
        self.offset(value, clamp.lift << shift)
        emit_program(self, clamp.program(shift), [value])


@dataclass(frozen=True, eq=False)
class Program(Requantizer):
    """It keeps all its constants in registers, and leaves `spare` alone."""

    program: tuple[requantizer.Instruction, ...]

    def stage(self, asm: Machine, source: Cursor) -> Cursor:
        """They need no copy."""
        source.advance(4 * self.width)
        return Cursor(asm, source.register, source.pending - 4 * self.width)

    def prepare(
        self, asm: Machine, constants: Cursor, work: Sequence[Register]
    ) -> Callable[[Register], None]:
        work = [*work, *asm.registers("constant", self.width - len(work))]
        for index, register in enumerate(work):
            constants.load(WORD, register, 4 * index)
        rest = [instruction for instruction in self.program if instruction[0] != "mov"]
        addend = asm.register("addend") if len(rest) < len(self.program) else None
        emit_program(asm, self.program, [], (), addend)
        return lambda value: emit_program(asm, rest, [value], work, addend)


def _fit(staircase: Staircase) -> Requantizer | None:
    found = prove_requantizer(staircase.requantization, staircase.low, staircase.high)
    if found is None:
        return None
    return Program(staircase.requantization, found.constants, found.offsets, found.program)


CORE = Core("arm-dsp", ArmDsp, _fit)
