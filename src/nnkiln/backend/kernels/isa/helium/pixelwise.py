"""Softmax and L2 normalization. The passes are on vectors, and what lies between is Arm DSP's."""

from __future__ import annotations

from collections.abc import Callable

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.isa.arm_dsp import softmax, unit_length
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, WORD_LANES, Helium

_MOST_UNROLLED = 8


def _each_vector(
    asm: Helium, count: int, lane_bytes: int, small_code: bool, body: Callable[[int], None]
) -> None:
    """The body is told its bytes of input. Without a loop, the vectors must all be full."""
    lanes = VECTOR_BYTES // lane_bytes
    if count % lanes == 0 and count // lanes <= (1 if small_code else _MOST_UNROLLED):
        with asm.unrolled(count // lanes):
            body(lanes)
        return
    asm.set("left", count)
    with asm.lane_loop("left", count, lane_bytes):
        body(lanes)


def _passed(count: int, lanes: int) -> int:
    return -(-count // lanes) * lanes


class Softmax(softmax.Softmax):
    name = "helium softmax"

    def _assemble(self) -> Routine:
        asm, count = (
            Helium("const int8_t *input", "int8_t *output", "const int32_t *table"),
            self._count,
        )
        # VADDVA sums into an even register.
        floor, total, _ = map(asm.register, ("floor", "total", "left"))
        values = asm.registers("value", 3)
        asm.alias("scale", floor)
        asm.alias("shift", total)
        index, power, bound = map(asm.vector, ("index", "power", "bound"))

        def greatest(lanes: int) -> None:
            asm.emit("vldrb.u8", index, "[input]", lanes)
            asm.emit("vmaxv.s8", floor, index)

        def add_up(lanes: int) -> None:
            asm.emit("vldrb.s32", index, "[input]", lanes)
            asm.emit("vsub.i32", index, index, floor)
            asm.emit("vmax.s32", index, index, bound)
            asm.emit("vstrb.32", index, "[output]", lanes)
            asm.emit("vldrw.u32", power, f"[table, {index}, uxtw #2]")
            asm.emit("vrshr.s32", power, power, 12)
            asm.emit("vaddva.s32", total, power)

        def share(lanes: int) -> None:
            asm.emit("vldrb.u32", index, "[output]")
            asm.emit("vldrw.u32", power, f"[table, {index}, uxtw #2]")
            asm.emit("vqrdmulh.s32", power, power, "reciprocal")
            asm.emit("vrshl.s32", power, "shift")
            asm.emit("vmin.s32", power, power, bound)
            asm.emit("vadd.i32", power, power, floor)
            asm.emit("vstrb.32", power, "[output]", lanes)

        asm.set(floor, -128)
        _each_vector(asm, count, 1, self.small_code, greatest)
        asm.offset("input", -_passed(count, VECTOR_BYTES))
        asm.offset(floor, 1 - len(self.powers))
        asm.set(total, 0)
        asm.emit("vmov.i32", bound, 0)
        asm.comment("Add up the exponentials, each rounded to Q12.19.")
        _each_vector(asm, count, 4, self.small_code, add_up)
        asm.offset("output", -_passed(count, WORD_LANES))
        self._reciprocal(asm, values)
        asm.mvn("shift", "shift")
        asm.set(floor, -128)
        asm.emit("vmov.i32", bound, 255)
        _each_vector(asm, count, 4, self.small_code, share)
        return asm.finish("softmax", f"Softmax of {count} values.")


class UnitLength(unit_length.UnitLength):
    name = "helium l2 normalization"

    def _assemble(self) -> Routine:
        asm, count = Helium("const int8_t *input", "int8_t *output"), self._count
        total, zero, *_ = map(asm.register, ("total", "zero", "left", "scale", "up", "down"))
        values = asm.registers("value", 4)
        lanes, bound = asm.vector("lanes"), asm.vector("bound")

        def square(step: int) -> None:
            asm.emit("vldrb.s16", lanes, "[input]", step)
            asm.emit("vadd.i16", lanes, lanes, zero)
            asm.emit("vmladava.s16", total, lanes, lanes)

        def scale(step: int) -> None:
            asm.emit("vldrb.s32", lanes, "[input]", step)
            asm.emit("vadd.i32", lanes, lanes, zero)
            asm.emit("vshl.s32", lanes, "up")
            asm.emit("vqrdmulh.s32", lanes, lanes, "scale")
            asm.emit("vadd.i32", lanes, lanes, lanes)
            asm.emit("vqrdmulh.s32", lanes, lanes, "down")
            asm.emit("vmin.s32", lanes, lanes, bound)
            asm.emit("vstrb.32", lanes, "[output]", step)

        asm.set(total, 0)
        asm.set(zero, -self.op.zero_point)
        _each_vector(asm, count, 2, self.small_code, square)
        asm.offset("input", -_passed(count, VECTOR_BYTES // 2))
        self._inverse_root(asm, values)
        asm.comment("No value is longer than the whole, so only 128 itself is out of range.")
        asm.emit("vmov.i32", bound, 127)
        _each_vector(asm, count, 4, self.small_code, scale)
        return asm.finish("unit_length", f"L2 normalization of {count} values.")
