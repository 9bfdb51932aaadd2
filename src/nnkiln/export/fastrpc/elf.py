"""The dynamic tag that Qualcomm's linker gives every Hexagon library, and LLD does not."""

import io
import struct

_ENTRY = struct.Struct("<II")
_DT_HEXAGON_VER, _VERSION = 0x70000001, 3
"""The Hexagon ABI requires 3. Without the tag a loader assumes 2."""

SPARE_TAG = ("--enable-new-dtags", "-rpath=.")
"""Makes LLD write a DT_RUNPATH, whose place the version takes."""


def with_abi_version(library: bytes) -> bytes:
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile

    dynamic = ELFFile(io.BytesIO(library)).get_section_by_name(".dynamic")
    assert isinstance(dynamic, DynamicSection)
    index = [tag.entry.d_tag for tag in dynamic.iter_tags()].index("DT_RUNPATH")
    patched = bytearray(library)
    _ENTRY.pack_into(patched, dynamic["sh_offset"] + index * _ENTRY.size, _DT_HEXAGON_VER, _VERSION)
    return bytes(patched)
