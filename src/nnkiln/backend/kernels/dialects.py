"""How each kind of C spells a type, a pointer and a narrowing."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.backend.kernels.syntax import c_type

Kind = str | np.dtype[Any]
"""A type, or its name in C99."""


class Dialect:
    """C99, with GCC's and Clang's extensions where the compiler has them."""

    iso = False
    """Whether it must do without extensions, even under `#if`."""
    calls_by_pointer = False
    """Whether that is how steps are kept out of line."""
    word_bytes = 1
    """The octets in a `char`."""
    space = ""
    """What qualifies a pointer into the arena or the constants."""
    local_table = "static const"

    def type(self, kind: Kind) -> str:
        return kind if isinstance(kind, str) else c_type(kind)

    def pointer(self, kind: Kind, const: bool = False) -> str:
        """The type of a pointer into the arena or the constants. A name may follow at once."""
        return f"{self.space}{'const ' * const}{self.type(kind)} *"

    def cast_bytes(self, kind: Kind, address: str, const: bool = False) -> str:
        """Cast a pointer to bytes. Going through `void *` tells the compiler that it is aligned."""
        direct = self.type(kind) in (self.type("int8_t"), self.type("uint8_t"))
        through = "" if direct else f"({self.pointer('void')})"
        return f"({self.pointer(kind, const)}){through}{address}"

    def narrow(self, kind: Kind, operand: str) -> str:
        """Keep the low bits of a value that may not fit. Both it and the result bind as a cast."""
        return f"({self.type(kind)}){operand}"

    def size(self, nbytes: int) -> str:
        """A number of octets, as `sizeof` would count them."""
        return str(nbytes)

    def storage(self, size: str) -> str:
        """Declare an array of a size that `size` gave."""
        return f"uint8_t bytes[{size}]"

    def identifier(self, name: str) -> str:
        return name


class Iso(Dialect):
    iso = True
    calls_by_pointer = True


class C28x(Iso):
    """A core whose `char` has 16 bits, and which so has no 8-bit types.

    Both become `int16_t`, which C promotes as it would them. Sizes are multiples of a word's, so
    the code means the same where `char` has 8 bits.
    """

    word_bytes = 2

    def type(self, kind: Kind) -> str:
        name = super().type(kind)
        return "int16_t" if name in ("int8_t", "uint8_t") else name

    def narrow(self, kind: Kind, operand: str) -> str:
        match super().type(kind):
            case "uint8_t":
                return f"((int16_t){operand} & 0xff)"
            case "int8_t":
                return f"((((int16_t){operand} & 0xff) ^ 0x80) - 0x80)"
        return super().narrow(kind, operand)

    def size(self, nbytes: int) -> str:
        assert nbytes % 2 == 0
        return f"({nbytes // 2} * sizeof(int16_t))"

    def storage(self, size: str) -> str:
        return "int16_t words[1]" if size == "1" else f"int16_t words[{size} / sizeof(int16_t)]"


class OpenCl(Dialect):
    """OpenCL C 1.2. A function declares a parameter as an array where it is a local one."""

    iso = True
    space = "__global "
    local_table = "const"

    def identifier(self, name: str) -> str:
        taken = ("clamp", "half", "kernel", "global", "local", "constant", "private")
        return name + "_" * (name in taken)


def dialect_for(word_bytes: int, iso_c: bool = False) -> Dialect:
    return C28x() if word_bytes > 1 else Iso() if iso_c else Dialect()
