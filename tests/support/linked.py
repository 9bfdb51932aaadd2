"""The flash that a model takes in a firmware that only initializes and runs it."""

import io

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from nnkiln.execute.toolchains import find_toolchain

_FIRMWARE = """
#include "net.h"
__attribute__((section(".firmware"))) int nnkiln_entry(net_context *net, net_memory *memory, int n)
{
    return net_init_with(net, memory) + !net_input(net, n) + net_run(net) + !net_output(net, n);
}
"""
_SCRIPT = """ENTRY(nnkiln_entry)
SECTIONS {
  .firmware 0x1000 : { *(.firmware) }
  .text : { *(.text .text.* .rodata .rodata.* .srodata .srodata.*) }
  /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
"""
_WITH_LIBGCC = [
    "-march=rv32imc",
    "-nostdlib",
    "-lgcc",
    "-Wl,--gc-sections,-e,nnkiln_entry,--warn-unresolved-symbols",
]


def linked_flash(build, cc, level):
    """`build` has the name `net`. Libraries are included, but RISC-V's GCC has no C library."""
    target = build.toolchain.target
    tools = find_toolchain(target, cc, build.toolchain.float_abi, level)
    objects = tools.compile({**build.program.files, "firmware.c": _FIRMWARE})
    if tools.family == "gcc" and not target.arm:
        image = tools.link_program(objects, _WITH_LIBGCC)
    else:
        image = tools.link_image(objects, _SCRIPT)
    return sum(
        each["sh_size"]
        for each in ELFFile(io.BytesIO(image.read_bytes())).iter_sections()
        if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and each.name != ".firmware"
    )
