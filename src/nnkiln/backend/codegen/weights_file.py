"""`NAME_weights.bin`: constants that the firmware finds at run time, as in external flash.

It opens with five little-endian words: the magic number, the format's version, the build's ID, the
file's length, and the CRC-32 of everything after the header.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nnkiln.backend.codegen.arrays import little_endian
from nnkiln.backend.kernels.dialects import Dialect
from nnkiln.backend.kernels.syntax import names_in
from nnkiln.backend.kernels.unit import Constant, Function, Unit
from nnkiln.backend.schedule.plan import Region

_MAGIC, _VERSION = int.from_bytes(b"NNKW", "little"), 1
_HEADER = struct.Struct("<5I")
_WORD = 4


@dataclass(frozen=True)
class WeightsFile:
    region: Region
    content: bytes
    addresses: list[tuple[str, str]]
    """Each constant's symbol, and the C that finds it from a context."""

    @property
    def header(self) -> tuple[int, ...]:
        return _HEADER.unpack_from(self.content)


def movable(unit: Unit, elsewhere: Iterable[str]) -> list[Constant]:
    """The constants that only functions with a context name, and `elsewhere` does not."""
    texts = [each.text for each in unit.definitions if isinstance(each, Function)]
    contextless = [text for text in texts if f"{unit.name}_context *net" not in text]
    pinned = names_in([*contextless, *elsewhere])
    constants = (each for each in unit.definitions if isinstance(each, Constant))
    return [each for each in constants if each.symbol not in pinned]


def pack(constants: Sequence[Constant], build_id: int, dialect: Dialect) -> WeightsFile:
    parts = [(little_endian(c.values), max(c.alignment, c.values.itemsize)) for c in constants]
    file, offsets = _file(parts, build_id)
    for constant, offset in zip(constants, offsets, strict=True):
        pointer = f"({dialect.pointer('void', const=True)})(net->weights + {offset})"
        address = f"(({dialect.pointer(constant.values.dtype, const=True)}){pointer})"
        file.addresses.append((constant.symbol, address))
    return file


def bundle(files: Sequence[tuple[Region, bytes]], build_id: int) -> tuple[WeightsFile, list[int]]:
    """One file that holds these whole, and where each starts."""
    return _file([(content, region.alignment) for region, content in files], build_id)


def _file(parts: Sequence[tuple[bytes, int]], build_id: int) -> tuple[WeightsFile, list[int]]:
    """Each part comes with its alignment."""
    body, offsets = bytearray(), []
    for content, alignment in parts:
        body += bytes(-(_HEADER.size + len(body)) % max(alignment, _WORD))
        offsets.append(_HEADER.size + len(body))
        body += content
    strictest = max([_WORD, *(alignment for _, alignment in parts)])
    body += bytes(-(_HEADER.size + len(body)) % strictest)
    size = _HEADER.size + len(body)
    header = _HEADER.pack(_MAGIC, _VERSION, build_id, size, zlib.crc32(body))
    return WeightsFile(Region("weights", size, strictest), header + body, []), offsets
