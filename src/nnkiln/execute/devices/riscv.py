"""Counting RV32IMC instructions, and finding those that need aligned addresses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import capstone

from nnkiln.execute.devices.core import AlignedAccess
from nnkiln.execute.devices.device import Cost

_WIDTHS = {"lw": 4, "sw": 4, "c.lw": 4, "c.sw": 4, "lh": 2, "lhu": 2, "sh": 2}
_OPERAND = re.compile(r"(\S*)\((\w+)\)")


@cache
def _disassembler() -> capstone.Cs:
    return capstone.Cs(capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC)


def _instructions(code: bytes) -> Iterator[slice]:
    offset = 0
    while offset < len(code):
        size = 4 if code[offset] & 3 == 3 else 2
        yield slice(offset, offset + size)
        offset += size


def block_cost(code: bytes) -> Cost:
    return Cost(sum(1 for _ in _instructions(code)))


def aligned_accesses(code: bytes, address: int) -> Iterator[AlignedAccess]:
    """Many RISC-V microcontrollers trap on any misaligned load or store."""
    for place in _instructions(code):
        for at, _, name, operands in _disassembler().disasm_lite(
            code[place], address + place.start
        ):
            if name in _WIDTHS and (found := _OPERAND.search(operands)) and found[2] != "sp":
                offset = int(found[1] or "0", 0)
                yield AlignedAccess(at, found[2], offset, _WIDTHS[name], f"{name} {operands}")
