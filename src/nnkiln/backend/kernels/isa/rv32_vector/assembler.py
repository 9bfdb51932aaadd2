"""The assembler for RISC-V vectors. Each lane is one channel, or one element of a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from nnkiln.backend.kernels.assembly.assembler import Operand, Register
from nnkiln.backend.kernels.isa.rv32.machine import Rv32

WORDS_IN_A_REGISTER = 4
"""At the least VLEN, for which costs are counted."""


class Rvv(Rv32):
    """A vector is `group` registers of words. As narrower lanes, it fills only the first of them.

    Two vectors are temporaries: an operation here may overwrite them, `address` and `spare`.
    """

    def __init__(self, *parameters: str, group: int = 8) -> None:
        super().__init__(*parameters)
        self._group, self._bits = group, 0
        self._vectors: dict[Register, str] = {}
        self.first, self.lanes, self.address = map(self.register, ("first", "lanes", "address"))
        self.narrow, self.wide = self.vector("narrow"), self.vector("wide")

    def vector(self, name: str) -> Register:
        self._vectors[name] = f"v{self._group * len(self._vectors)}"
        return name

    @contextmanager
    def strips(self, count: int, bits: int = 32) -> Iterator[None]:
        """Cover `count` lanes, from `first` on, as many `lanes` at a time as the core has."""
        self.set(self.first, 0)
        self.comment(", ".join(f"{name}={place}" for name, place in self._vectors.items()))
        with self.loop(-(-count // (WORDS_IN_A_REGISTER * self._group))) as top:
            self.minus(self.lanes, self.constant(count), self.first)
            self._bits = 0
            self.width(bits, self.lanes)
            yield
            self.plus(self.first, self.first, self.lanes)
            with self.unless(self.first, "eq", self.constant(count)):
                self.jump(top)

    def width(self, bits: int, lanes: Register = "zero") -> None:
        """Work on lanes of this many bits. A loop must end with the width that it began with."""
        if bits != self._bits:
            self.vsetvli(lanes, lanes, f"e{bits}, m{self._group * bits // 32}, ta, ma")
            self._bits = bits

    def round_down(self, down: bool) -> None:
        """Say whether VSMUL and VSSRA round down, or to the nearest with halves up."""
        self.csrwi("vxrm", 2 * down)

    def point(self, pointer: Register, base: Register, distance: int = 0, size: int = 1) -> None:
        """At the strip's first lane, in an array of `size`-byte values at `base + distance`."""
        if size > 1:
            self.shift("lsl", pointer, self.first, size.bit_length() - 1)
        self.plus(pointer, pointer if size > 1 else self.first, base)
        self.offset(pointer, distance)

    def at(self, pointer: Register) -> str:
        return f"({self._spell(pointer)})"

    def strip(self, mnemonic: str, vector: Register, base: Register, distance: int = 0) -> None:
        """Load or store the strip's part of an array."""
        self.point(self.address, base, distance, 4 if "32" in mnemonic else 1)
        self.emit(mnemonic, vector, self.at(self.address))

    def load_widened(self, vector: Register, pointer: Register) -> None:
        """Load signed bytes into lanes of the present width."""
        self.emit("vle8.v", self.narrow, self.at(pointer))
        self.emit(f"vsext.vf{self._bits // 8}", vector, self.narrow)

    def with_scalar(self, stem: str, vector: Register, value: int) -> None:
        """Combine each lane with a constant."""
        self.emit(f"{stem}.vx", vector, vector, self.constant(value))

    def store_bytes(
        self,
        places: Mapping[Register, int],
        output: Register,
        bounds: tuple[int, int] = (-128, 127),
        zero_point: int = 0,
    ) -> None:
        """Add the zero point to vectors, clamp them, and store each at its distance."""
        while self._bits > 8:
            self.width(self._bits // 2)
            for vector in places:
                self.emit("vnclip.wi", vector, vector, 0)
                if self._bits == 16 and zero_point:
                    self.with_scalar("vsadd", vector, zero_point)
        for vector, distance in places.items():
            for stem, bound, limit in zip(("vmax", "vmin"), bounds, (-128, 127), strict=True):
                if bound != limit:
                    self.with_scalar(stem, vector, bound)
            self.strip("vse8.v", vector, output, distance)

    def _spell(self, operand: Operand) -> str:
        return self._vectors.get(str(operand)) or super()._spell(operand)
