"""A static library that links silently into firmware built by GCC, Clang, Keil or IAR."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nnkiln.execute.toolchains.cache import cached
from nnkiln.execute.toolchains.commands import ZIG, run_tool
from nnkiln.execute.toolchains.toolchain import Toolchain

# GNU ld warns when objects disagree on the size of enums or wchar_t, and GCC and Clang do by
# default. The model's interface has neither, which is what the value 0 declares.
_NEUTRAL_ABI = """\
__asm__(".eabi_attribute Tag_ABI_enum_size, 0\\n.eabi_attribute Tag_ABI_PCS_wchar_t, 0");
#line 1
"""

_STACK_NOTE = b".note.GNU-stack\0"


def build_library(name: str, files: Mapping[str, str], toolchain: Toolchain) -> bytes:
    """Give the contents of `libNAME.a`."""
    if toolchain.vendor:
        return toolchain.vendor.library(files)
    bare_metal = toolchain.target.arm is not None
    if bare_metal:
        files = {
            file: _NEUTRAL_ABI + text if file.endswith(".c") else text
            for file, text in files.items()
        }
        toolchain = replace(toolchain, cflags=(*_only_standard(toolchain), *toolchain.cflags))
    elif toolchain.target.pointer_bytes == 8 or toolchain.target.architecture == "arm":
        # Programs under an operating system are position-independent by default.
        toolchain = replace(toolchain, cflags=("-fPIC", *toolchain.cflags))
    objects = toolchain.compile(files)

    def make(output: Path) -> None:
        members = [output.with_name(path.name) for path in objects]
        for member, path in zip(members, objects, strict=True):
            content = path.read_bytes()
            member.write_bytes(_without_stack_note(content) if bare_metal else content)
        run_tool([*ZIG, "ar", "rcsD", output, *members], f"cannot make {output.name}")

    return cached(list(map(str, objects)), f"lib{name}.a", make).read_bytes()


def _only_standard(toolchain: Toolchain) -> list[str]:
    """Keep out of the objects what only their own compiler's tools know."""
    if toolchain.family != "gcc":
        return ["-fno-addrsig"]
    # On Armv6-M, GCC's jump tables call libgcc's __gnu_thumb1_case_uqi and its like.
    return ["-fno-jump-tables"] if toolchain.target.kernels == "armv6m" else []


def _without_stack_note(content: bytes) -> bytes:
    """Rename the empty section by which Clang says that the stack need not be executable.

    If one object has it, GNU ld warns about each that does not, such as newlib's own.
    """
    from elftools.elf.elffile import ELFFile

    if not content.startswith(b"\x7fELF"):  # Clang's -flto gives bitcode.
        return content
    elf = ELFFile(io.BytesIO(content))
    names = elf.get_section(elf.get_shstrndx())
    start, end = names["sh_offset"], names["sh_offset"] + names["sh_size"]
    renamed = content[start:end].replace(_STACK_NOTE, b".comment".ljust(len(_STACK_NOTE), b"\0"))
    return content[:start] + renamed + content[end:]
