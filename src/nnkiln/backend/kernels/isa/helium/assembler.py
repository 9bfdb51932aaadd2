"""The assembler for Helium: Thumb-2, eight vector registers, lane masks and hardware loops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from nnkiln.backend.kernels.assembly.assembler import Operand, Register
from nnkiln.backend.kernels.assembly.records import Instruction
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb

VECTOR_BYTES = 16
VECTORS = 8
WORD_LANES = 4

_FIRST_SAVED_VECTOR = 4
_MOST_MASKED = 4
"""So many instructions can follow one VPST."""
_MOST_OFFSET = 127
"""Of a vector load or store, in elements."""
_WIDTHS = {1: "b", 2: "h", 4: "w"}
_NEEDS_FLOATS = """\
#if !(__ARM_FEATURE_MVE & 2)
#error "This model needs Helium's floating point. Without that, use --target cortex-m33."
#endif
"""


def load(dtype: np.dtype[Any], lane_bytes: int = 0) -> str:
    """The mnemonic that loads values, widening each to a lane. That needs a base below r8."""
    sign = "s" if dtype.kind == "i" and lane_bytes > dtype.itemsize else "u"
    return f"vldr{_WIDTHS[dtype.itemsize]}.{sign}{8 * (lane_bytes or dtype.itemsize)}"


def store(dtype: np.dtype[Any], lane_bytes: int = 0) -> str:
    """The mnemonic that stores the low bits of each lane. That needs a base below r8."""
    return f"vstr{_WIDTHS[dtype.itemsize]}.{8 * (lane_bytes or dtype.itemsize)}"


def lane_type(dtype: np.dtype[Any]) -> str:
    """The suffix of arithmetic on lanes of this type."""
    return f"{'s' if dtype.kind == 'i' else dtype.kind}{8 * dtype.itemsize}"


class Helium(Thumb):
    """`lr` counts hardware loops, unless the routine takes all fourteen registers."""

    def __init__(self, *parameters: str) -> None:
        super().__init__(*parameters)
        self._vectors: dict[Register, str] = {}
        self._vectors_taken = 0

    def pinned(self, name: str, number: int) -> Register:
        """Name one particular register. Those below it are no longer handed out."""
        self._numbers[name] = number
        self._taken = max(self._taken, number + 1)
        return name

    def vector(self, name: str) -> Register:
        if self._vectors_taken == VECTORS:
            raise AssertionError(f"no vector register is left for {name}")
        self._vectors[name] = f"q{self._vectors_taken}"
        self._vectors_taken += 1
        return name

    def vectors(self, stem: str, count: int) -> list[Register]:
        return [self.vector(f"{stem}{index}") for index in range(count)]

    def half(self, vector: Register, index: int) -> Register:
        """The low or high 64 bits of a vector."""
        name = f"{vector}_{('low', 'high')[index]}"
        self._vectors[name] = f"d{2 * int(self._vectors[vector][1:]) + index}"
        return name

    def single(self, vector: Register, lane: int) -> Register:
        """One 32-bit lane of a vector, as the FPU knows it."""
        name = f"{vector}_lane{lane}"
        self._vectors[name] = f"s{WORD_LANES * int(self._vectors[vector][1:]) + lane}"
        return name

    def fill(
        self,
        vector: Register,
        value: float,
        dtype: np.dtype[Any],
        spare: Register,
        lane_bytes: int = 0,
    ) -> None:
        """Put one value in every lane."""
        dtype = np.dtype(f"{dtype.kind}{lane_bytes}") if lane_bytes else dtype
        octets = np.array(value, dtype.newbyteorder("<")).tobytes()
        if len(set(octets)) == 1:
            self.emit("vmov.i8", vector, octets[0])
        else:
            self.set(spare, int.from_bytes(octets, "little"))
            self.emit(f"vdup.{8 * dtype.itemsize}", vector, spare)

    # Masks.

    def mask(self, lanes: int, lane_bytes: int, spare: Register) -> None:
        """Let masked instructions work on the first few lanes alone."""
        self.set(spare, lanes)
        self.emit(f"vctp.{8 * lane_bytes}", spare)

    def masked(self, mnemonic: str, *operands: Operand, when: bool = True) -> None:
        """Outside the mask a load gives zeros, and neither it nor a store touches memory."""
        if not when:
            self.emit(mnemonic, *operands)
            return
        items = self._block.items
        for governed in range(1, min(_MOST_MASKED, len(items))):
            if items[-1 - governed] == Instruction("vps" + "t" * governed, ()):
                items[-1 - governed] = Instruction("vpst" + "t" * governed, ())
                break
        else:
            self.emit("vpst")
        self.emit(mnemonic.replace(".", "t."), *operands)

    # Loops.

    @contextmanager
    def hardware_loop(self, runs: int) -> Iterator[None]:
        """Its body must be shorter than 4 KB, and hold no other hardware loop."""
        if runs == 1:
            yield
            return
        self.set("lr", runs)
        with self.loop(runs) as top:
            yield
            self.le("lr", top)

    @contextmanager
    def lane_loop(self, count: Register, elements: int, lane_bytes: int) -> Iterator[None]:
        """Run over `count` lanes, about `elements`. The core masks those past the end."""
        self.emit(f"dlstp.{8 * lane_bytes}", "lr", count)
        with self.loop(-(-elements * lane_bytes // VECTOR_BYTES)) as top:
            yield
            self.letp("lr", top)

    @contextmanager
    def rounds(self, count: int, counter: Register) -> Iterator[None]:
        """A counted loop, or its body alone."""
        if count == 1:
            yield
            return
        with self.counted(count, counter):
            yield

    # Entry and exit.

    def finish(self, stem: str, summary: str) -> Routine:
        floats = any(".f32" in each.mnemonic for each in self._body.instructions())
        return replace(super().finish(stem, summary), guard=_NEEDS_FLOATS * floats)

    def _physical_names(self) -> dict[Register, str]:
        return super()._physical_names() | self._vectors

    def _saved_vectors(self) -> list[str]:
        last = 2 * self._vectors_taken - 1
        return [f"{{d{2 * _FIRST_SAVED_VECTOR}-d{last}}}"] * (last > 2 * _FIRST_SAVED_VECTOR)

    def _saved_bytes(self) -> int:
        vectors = max(self._vectors_taken - _FIRST_SAVED_VECTOR, 0)
        return super()._saved_bytes() + VECTOR_BYTES * vectors

    def _enter(self) -> None:
        names = self._physical_names()
        self._directives([f"{name} .req {physical}" for name, physical in names.items()])
        self.emit("push", f"{{{', '.join(self._saved())}}}")
        for registers in self._saved_vectors():
            self.vpush(registers)
        self.offset("sp", -self._frame_bytes)

    def _return(self) -> None:
        self.offset("sp", self._frame_bytes)
        for registers in self._saved_vectors():
            self.vpop(registers)
        self.emit("pop", f"{{{', '.join([*self._saved()[:-1], 'pc'])}}}")
        self._directives([f".unreq {name}" for name in (*self._numbers, *self._vectors)])


class Cursor:
    """A pointer that is moved whenever a place is too far for the offset of a load or store."""

    def __init__(self, asm: Helium, register: Register, position: int = 0) -> None:
        self._asm, self.register, self.position = asm, register, position
        self.read = 0
        """How far `next` has come."""

    def move(self, position: int) -> None:
        self._asm.offset(self.register, position - self.position)
        self.position = position

    def at(self, position: int, element_bytes: int = 1) -> str:
        if abs(position - self.position) > _MOST_OFFSET * element_bytes:
            self.move(position)
        distance = position - self.position
        return f"[{self.register}, #{distance}]" if distance else f"[{self.register}]"

    def next(self, nbytes: int, element_bytes: int = 1) -> str:
        """The address of the next of some constants. Such loads do not wait for each other."""
        self.read += nbytes
        return self.at(self.read - nbytes, element_bytes)

    def then(self, position: int, following: int, element_bytes: int = 1) -> str:
        """The address of `position`, which leaves the pointer at `following` if that is near."""
        self.move(position)
        if not 0 < abs(following - position) <= _MOST_OFFSET * element_bytes:
            return f"[{self.register}]"
        self.position = following
        return f"[{self.register}], #{following - position}"
