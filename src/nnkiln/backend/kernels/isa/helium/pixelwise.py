"""Softmax and normalization. The passes are on vectors, and what lies between is Arm DSP's."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.isa.arm_dsp import softmax, unit_length
from nnkiln.backend.kernels.isa.arm_dsp.pointers import rewind
from nnkiln.backend.kernels.isa.helium.assembler import VECTOR_BYTES, WORD_LANES, Helium
from nnkiln.ir import Array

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
        asm, count = Helium(*self._parameters), self._count
        # VADDVA sums into an even register.
        total, floor, _ = asm.pinned("total", 4), asm.register("floor"), asm.register("left")
        values = asm.registers("value", 3)
        asm.alias("scale", floor)
        asm.alias("shift", total)
        index, power, bound = map(asm.vector, ("index", "power", "bound"))

        def greatest(lanes: int) -> None:
            asm.emit("vldrb.u8", index, "[input]", lanes)
            if self.masked:
                asm.emit("vldrb.u8", bound, "[mask]", lanes)
                asm.emit("vmin.s8", index, index, bound)
                asm.emit("vstrb.8", index, "[output]", lanes)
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
        rewind(asm, _passed(count, VECTOR_BYTES), stored=self.masked)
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
        return asm.finish("softmax", self._summary)


class UnitLength(unit_length.UnitLength):
    name = "helium l2 normalization"

    def _packed(self, lines: Array) -> Array:
        padded = np.pad(lines, ((0, 0), (0, -self._count % WORD_LANES)))
        return padded.reshape(len(lines), -1, WORD_LANES).swapaxes(0, 1).ravel()

    def _assemble(self) -> Routine:
        asm, count, gains = Helium(*self._parameters), self._count, self.op.gains
        # VADDVA sums into an even register.
        names = ("zero", "total") if gains else ("total", "zero")
        for name in (*names, "left", "scale", "up", "down"):
            asm.register(name)
        total, zero = "total", "zero"
        values = asm.registers("value", 4)
        lanes, bound, constant = map(asm.vector, ("lanes", "bound", "constant"))

        def add_up(step: int) -> None:
            asm.emit("vldrb.u8", lanes, "[input]", step)
            asm.emit("vaddva.s8", total, lanes)

        def centre(step: int) -> None:
            asm.emit("vldrb.u8", lanes, "[input]", step)
            for move in (total, zero):
                asm.emit("vqadd.s8", lanes, lanes, move)
            asm.emit("vstrb.8", lanes, "[output]", step)

        def square(step: int) -> None:
            asm.emit("vldrb.s16", lanes, "[input]", step)
            asm.emit("vadd.i16", lanes, lanes, zero)
            asm.emit("vmladava.s16", total, lanes, lanes)

        def scale(step: int) -> None:
            asm.emit("vldrb.s32", lanes, "[input]", step)
            asm.emit("vadd.i32", lanes, lanes, zero)
            asm.emit("vshl.s32", lanes, "up")
            asm.emit("vqrdmulh.s32", lanes, lanes, "scale")
            if self._rounds_twice:
                asm.emit("vadd.i32", lanes, lanes, lanes)
                asm.emit("vqrdmulh.s32", lanes, lanes, "down")
            asm.emit("vmin.s32", lanes, lanes, bound)
            if gains:
                apply_gains(gains.BITS)
            asm.emit("vstrb.32", lanes, "[output]", step)

        def apply_gains(bits: int) -> None:
            for mnemonic in ("vmul.i32", "vadd.i32"):
                asm.emit("vldrw.u32", constant, "[gains]", VECTOR_BYTES)
                asm.emit(mnemonic, lanes, lanes, constant)
            asm.emit("vldrw.u32", constant, "[gains]", VECTOR_BYTES)
            asm.emit("vshr.s32", "signs", lanes, 31)
            asm.emit("vand", constant, constant, "signs")
            asm.emit("vadd.i32", lanes, lanes, total)
            asm.emit("vadd.i32", lanes, lanes, constant)
            asm.emit("vqshl.s32", lanes, lanes, 24 - bits)
            asm.emit("vshr.s32", lanes, lanes, 24)

        def each_vector(lane_bytes: int, body: Callable[[int], None], stores: bool) -> None:
            _each_vector(asm, count, lane_bytes, self.small_code, body)
            rewind(asm, _passed(count, VECTOR_BYTES // lane_bytes), stores)

        if self.op.centring:
            asm.set(total, 0)
            each_vector(1, add_up, stores=False)
            self._moves(asm, self.op.centring, 0, values)
            each_vector(1, centre, stores=True)
        asm.set(total, 0)
        asm.set(zero, -self.op.zero_point)
        each_vector(2, square, stores=False)
        self._inverse_root(asm, values)
        asm.comment("No value is longer than the whole, so only 128 itself is out of range.")
        asm.emit("vmov.i32", bound, 127)
        if gains:
            asm.vector("signs")
            asm.set(total, gains.lift)
        _each_vector(asm, count, 4, self.small_code, scale)
        return asm.finish("normalize", self._summary)
