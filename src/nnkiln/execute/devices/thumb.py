"""Reading Thumb code: which instructions need aligned addresses, and which a core lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import capstone

from nnkiln.execute.devices.core import AlignedAccess
from nnkiln.execute.devices.device import Cost

# Conditional forms are left out: a hook inside an IT block disturbs Unicorn.
_WORD_ALIGNED = re.compile(r"(v?(ldm|stm)(ia|db)?|ldrd|strd|vldr|vstr)(\.w)?")
_BASE = re.compile(r"\[(\w+)")
_REGISTER_NAMES = {"sb": "r9", "sl": "r10", "fp": "r11", "ip": "r12"}

TRAP = b"\xff\xde"
"""UDF, which is undefined on every core."""
_LACKING = {
    "ARM_CORTEX_M0": re.compile(r"cbn?z|it[te]*"),
    "ARM_CORTEX_M3": re.compile(
        r"(s|u|q|sh|uh|uq)(add8|add16|sub8|sub16|asx|sax)|qd?(add|sub)|sel|pkh..|[su]sat16|usada?8"
        r"|[su]xt(a.*|b16)|sm(ul|la|lal)[btw][bt]|sm(u[as]|l[as]l?)dx?|smm.*|umaal"
    ),
}
"""What each of Unicorn's models may execute although the core itself would not."""


@cache
def _disassembler() -> capstone.Cs:
    mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8
    return capstone.Cs(capstone.CS_ARCH_ARM, mode)


def disassemble(code: bytes, address: int) -> Iterator[tuple[int, str, str]]:
    """Yield each instruction's address, mnemonic and operands, which are empty if unknown."""
    offset = 0
    while offset + 2 <= len(code):
        size = 4 if code[offset + 1] >= 0xE8 else 2
        known = list(_disassembler().disasm_lite(code[offset : offset + size], address + offset))
        yield (address + offset, known[0][2], known[0][3]) if known else (address + offset, "", "")
        offset += size


def lacking_instructions(cpu: str, code: bytes, address: int) -> list[int]:
    if not (pattern := _LACKING.get(cpu)):
        return []
    return [at for at, mnemonic, _ in disassemble(code, address) if pattern.fullmatch(mnemonic)]


def block_cost(code: bytes) -> Cost:
    return Cost(sum(1 for _ in disassemble(code, 0)))


def aligned_accesses(code: bytes, address: int) -> Iterator[AlignedAccess]:
    """Find the accesses that need alignment, apart from those based on SP or PC."""
    conditional = 0
    for at, mnemonic, operands in disassemble(code, address):
        if conditional:
            conditional -= 1
        elif re.fullmatch(r"it[te]*", mnemonic):
            conditional = len(mnemonic) - 1
        elif _WORD_ALIGNED.fullmatch(mnemonic):
            bracketed = _BASE.search(operands)
            base = bracketed[1] if bracketed else operands.partition(",")[0].rstrip("!")
            if base not in ("sp", "pc"):
                text = f"{mnemonic} {operands}"
                yield AlignedAccess(at, _REGISTER_NAMES.get(base, base), 0, 4, text)
