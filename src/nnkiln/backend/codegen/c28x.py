"""Our ISO C, for a core whose `char` has 16 bits and which so has no 8-bit types.

Both 8-bit types become `int16_t`, which C promotes as it would them. Sizes are written as
multiples of a word's, so the result means the same where `char` has 8 bits.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

_COMMENT = r"/\*.*?\*/|\"(?:\\.|[^\"\\\n])*\""
_NARROWING = re.compile(r"\((u?)int8_t\)")
_PREFIXES = re.compile(r"(?:[-+~!*&\s]|\((?:u?int\d+_t|float)\))*")
_NAME = re.compile(r"(?:[\w.]|->)+")
_CLAMPED = re.compile(r"\(?clamp\(")


def in_words(text: str, regions: Iterable[str] = ()) -> str:
    """`regions` are the context's pointers, from which the code has offsets in octets."""
    kept: list[str] = []

    def hide(match: re.Match[str]) -> str:
        kept.append(match[0])
        return f"\0{len(kept) - 1}\0"

    code = _without_narrowing(re.sub(_COMMENT, hide, text, flags=re.S))
    code = re.sub(r"\bu?int8_t\b", "int16_t", code)
    # After a cast, as in `(int8_t *)net->arena + 4`, an offset counts elements instead.
    offset = rf"((?:\(net->|inner\.)(?:{'|'.join(regions)}) \+ )(\d+)"
    code = re.sub(offset, lambda match: match[1] + _half(match[2]), code)
    code = re.sub(
        r"(#define \w+(?:_BYTES|(?<!_ERROR)_ALIGNMENT) )(\d+)",
        lambda match: f"{match[1]}({_half(match[2])} * sizeof(int16_t))",
        code,
    )
    code = re.sub(r"\bbytes\[(\w+_BYTES)\]", r"words[\1 / sizeof(int16_t)]", code)
    return re.sub(r"\0(\d+)\0", lambda match: kept[int(match[1])], code)


def _half(octets: str) -> str:
    assert int(octets) % 2 == 0
    return str(int(octets) // 2)


def _without_narrowing(code: str) -> str:
    """A cast to an 8-bit type keeps the low bits, which takes arithmetic here."""
    for match in reversed(list(_NARROWING.finditer(code))):
        end = _operand_end(code, match.end())
        operand = code[match.end() : end]
        if _CLAMPED.match(operand):
            narrowed = f"(int16_t){operand}"
        elif match[1]:
            narrowed = f"((int16_t){operand} & 0xff)"
        else:
            narrowed = f"((((int16_t){operand} & 0xff) ^ 0x80) - 0x80)"
        code = code[: match.start()] + narrowed + code[end:]
    return code


def _operand_end(code: str, position: int) -> int:
    """Pass over prefix operators, a primary expression, and its calls and subscripts."""
    prefixes = _PREFIXES.match(code, position)
    assert prefixes
    position = prefixes.end()
    while True:
        if name := _NAME.match(code, position):
            position = name.end()
        elif code[position] in "([":
            depth = 1
            while depth:
                position += 1
                depth += (code[position] in "([") - (code[position] in ")]")
            position += 1
        else:
            return position
