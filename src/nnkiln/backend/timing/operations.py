"""What a Thumb instruction reads and writes, and which of a pipeline's rules applies to it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from nnkiln.targets.timing import Role

CONDITION = "(?:eq|ne|cs|cc|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"

_SCALAR = {
    "branch": rf"(b|bl|bx|blx){CONDITION}?$|cbn?z|tb[bh]",
    "loop_end": r"le(tp)?$",
    "it": r"it[te]*$",
    "load_list": r"ldm|pop|ldrd|vldm|vpop",
    "store_list": r"stm|push|strd|vstm|vpush",
    "narrow_load": rf"ldrs?[bh]{CONDITION}?$",
    "load": r"ldr",
    "store": r"str",
    "divide": r"[su]div",
    "long_multiply": r"[su]m(ull|lal|lsld|aal)",
    "multiply_add": r"ml[as]|sm(la|ls|mla|mls)",
    "multiply": r"mul|sm(ul|ua|us|mul)",
    "pack": r"pkh|[su]sat|[su]xta",
    "extend": r"[su]xt|[su]bfx|bf[ic]|rev|rbit",
    "simd": r"(s|u|q|sh|uh|uq)(add|sub|asx|sax)|qd|usad",
    "simple": r"add|sub|mov(?!t)|lsl|lsr|asr",
    "float_load": r"vldr",
    "float_store": r"vstr",
    "float_divide": r"vdiv|vsqrt",
    "float_multiply_add": r"vfn?m[as]|vn?ml[as]",
    "float_add": r"vadd|vsub",
    "float_multiply": r"vn?mul|vcvt|vrint",
    "float_move": r"v(?!ps|ctp)",
    "alu": r"",
}
_VECTOR = {
    "vector_memory": r"vld|vst",
    "vector_dot": r"vr?ml[as]l?d?a[vl]",
    "vector_to_scalar": r"vaddl?v|vm(ax|in)(nm)?a?v|vabav",
    "vector_multiply": r"vq?r?d?m(ul|l[as])|vfm|vcvt|vcm[ul]|.*\.f\d",
    "vector_shift": r"vq|vrsh|vshll|vshrn|vmov[ln]|vs[lr]i",
    "vector_integer": r"",
}
"""The first pattern that fits a mnemonic's start gives its kind."""

_REGISTER = re.compile(r"\b([rsdq]\d+|sp|lr|pc)\b")
_RANGE = re.compile(r"([rsd])(\d+) *- *[rsd](\d+)")
_OTHER_NAMES = {"sb": "r9", "sl": "r10", "fp": "r11", "ip": "r12"}
_NO_RESULT = re.compile(r"cm[pn]|tst|teq|vcmp|vpt|vctp|vmsr|vst")
_KEEPS_PART = re.compile(r"movt|bf[ic]|vq?r?(mov|shr)u?n[bt]|vs[lr]i|vm(ax|in)(nm)?a?v")
_ACCUMULATES = re.compile(
    r"vfn?m[as]|vn?ml[as]s?t?$|vq.*mlas?h|vr?ml[as]l?d?a(v|lvh)a|vaddl?va|[su]m(lal|lsld|aal)"
)
_ONE_SOURCE = re.compile(r"mov|mvn|[su]xt|rev|rbit|clz|neg|adr|v|[dw]ls")


@dataclass(frozen=True, eq=False, slots=True)
class Operation:
    kind: str
    reads: tuple[tuple[str, Role], ...]
    writes: tuple[str, ...]
    words: int
    """The registers or lanes that it moves, one after another."""
    base: str | None
    """The register that holds its address."""
    displacement: int | None
    """From `base`, if that is a constant and `base` stays as it is."""
    moves_base: bool
    indexed: bool
    indirect: bool
    """Whether it branches to an address in a register or in memory."""
    nbytes: int
    """That it loads or stores."""


@cache
def decode(mnemonic: str, operands: str) -> Operation:
    """`operands` are spelled as an assembler takes them, with physical registers."""
    operands = re.sub(r"\b(sb|sl|fp|ip)\b", lambda name: _OTHER_NAMES[name[0]], operands)
    operands = _RANGE.sub(_spell_range, operands)
    name = mnemonic.partition(".")[0]
    before, _, bracketed = operands.partition("[")
    data, address = _REGISTER.findall(before), _REGISTER.findall(bracketed)
    vector = any(each[0] == "q" for each in data)
    table, spelled = (_VECTOR, mnemonic) if vector else (_SCALAR, name)
    kind = next(kind for kind, pattern in table.items() if re.match(pattern, spelled))
    moves_base = "!" in operands or bool(re.search(r"\] *,", operands))
    if kind.endswith("_list") and not address:
        stacks = "push" in name or "pop" in name
        address, data = (["sp"], data) if stacks else (data[:1], data[1:])
        moves_base |= stacks
    elif vector and kind != "vector_memory":  # A lane, as in `vmov r0, q1[2]`.
        data, address, moves_base = data + address, [], False
    data = [half for each in data for half in _halves(each)]
    if kind in ("float_load", "float_store") and len(data) > 1:
        kind = f"{kind.removeprefix('float_')}_list"
    if kind in ("simple", "alu") and re.search(r", *(lsl|lsr|asr|ror)\b", operands):
        kind = "shifted"

    words, nbytes = len(data), _bytes_moved(name, mnemonic, kind, len(data))
    if kind == "vector_memory" and any(each[0] == "q" for each in address):
        kind, words = "vector_gather", 128 // _lane_bits(mnemonic)
    writes, sources = _split(name, kind, data, two_operands=operands.count(",") == 1)
    reads = [*_with_roles(name, kind, writes, sources), *((r, Role.ADDRESS) for r in address)]
    offset = re.search(r"#(-?\w+) *\]", operands)
    constant = len(address) == 1 and not moves_base
    return Operation(
        kind,
        tuple(reads),
        tuple(writes),
        words,
        address[0] if address else None,
        (int(offset[1], 0) if offset else 0) if constant else None,
        moves_base,
        indexed=len(address) > 1,
        indirect="pc" in writes or (kind == "branch" and bool(data or address) and name[0] != "c"),
        nbytes=nbytes,
    )


def _spell_range(span: re.Match[str]) -> str:
    return ", ".join(f"{span[1]}{n}" for n in range(int(span[2]), int(span[3]) + 1))


def _halves(register: str) -> list[str]:
    if register[0] != "d":
        return [register]
    return [f"s{2 * int(register[1:]) + half}" for half in (0, 1)]


def _lane_bits(mnemonic: str) -> int:
    bits = re.search(r"\.\D?(\d+)$", mnemonic)
    return int(bits[1]) if bits else 32


def _bytes_moved(name: str, mnemonic: str, kind: str, registers: int) -> int:
    if kind == "vector_memory":
        element = {"b": 8, "h": 16, "w": 32}.get(name[4:5], _lane_bits(mnemonic))
        return 16 * element // _lane_bits(mnemonic)
    if narrow := re.match(rf"(ld|st)rs?([bh]){CONDITION}?$", name):
        return 1 if narrow[2] == "b" else 2
    return 4 * registers * ("load" in kind or "store" in kind)


def _split(
    name: str, kind: str, data: list[str], two_operands: bool
) -> tuple[list[str], list[str]]:
    """The registers that it writes, and those that it reads as operands."""
    if "load" in kind or name.startswith("vld"):
        return data, []
    if "store" in kind or kind in ("branch", "loop_end") or _NO_RESULT.match(name):
        return [], data
    results = 1
    if (
        kind == "long_multiply"
        or re.match(r"vr?ml[as]ld?av|vr?mlalv|vaddlv", name)
        or (name.startswith("vmov") and len(data) == 4 and kind == "float_move")
    ):
        results = 2
    in_place = _KEEPS_PART.match(name) or (two_operands and not _ONE_SOURCE.match(name))
    return data[:results], data if in_place else data[results:]


def _with_roles(
    name: str, kind: str, writes: list[str], sources: list[str]
) -> list[tuple[str, Role]]:
    if not writes and kind != "branch" and ("store" in kind or name.startswith("vst")):
        return [(each, Role.STORED) for each in sources]
    roles = [Role.FACTOR if "multiply" in kind else Role.OPERAND] * len(sources)
    if kind == "multiply_add":
        roles[-1] = Role.ACCUMULATOR
    elif kind in ("shifted", "extend", "pack") and sources:
        roles[-1] = Role.SHIFTED
    kept = writes if _ACCUMULATES.match(name) else []
    return [*zip(sources, roles, strict=True), *((each, Role.ACCUMULATOR) for each in kept)]
