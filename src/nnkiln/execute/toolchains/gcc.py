"""The GCC that most firmware for a target is built with, which `verify` checks beside zig."""

from __future__ import annotations

import shutil

from nnkiln.execute.toolchains.toolchain import GCC_NAMES, Toolchain, find_toolchain
from nnkiln.support.errors import InputError
from nnkiln.targets import Target

_PROBE = "#include <stdint.h>\nint main(void) { return 0; }\nvoid nnkiln_entry(void) {}\n"
_SCRIPT = "ENTRY(nnkiln_entry)\nSECTIONS { .text : { *(.text .text.*) } }\n"


def gcc_on_path(target: Target) -> str | None:
    """Its name, if the target has one and it is installed."""
    if target.word_bytes > 1 or target.vendor_compiler or target.architecture == "hexagon":
        return None
    native = not target.bare_metal and target.runs_here
    name = "gcc" if native else GCC_NAMES.get(target.architecture or "", ("", ""))[1]
    return name if name and shutil.which(name) else None


def second_toolchain(first: Toolchain) -> tuple[Toolchain | None, str | None]:
    """That GCC with the same flags, or else a warning if it is there but builds nothing."""
    name = gcc_on_path(first.target)
    if name is None:
        return None, None
    try:
        gcc = find_toolchain(first.target, name, first.float_abi, first.cflags)
        objects = gcc.compile({"probe.c": _PROBE})
        gcc.link_image(objects, _SCRIPT) if gcc.target.bare_metal else gcc.link_program(objects)
    except InputError:
        return (
            None,
            f"{name} was not checked: it builds no program at all with these flags",
        )
    return gcc, None
