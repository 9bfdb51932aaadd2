"""Sizes in bytes, as people type and read them."""

import re
from decimal import Decimal

from nnkiln.support.errors import InputError

SIZE_HELP = (
    "A size is in bytes (49152, 0xC000) or has a unit: K, k, kB, KB and KiB all mean 1024 bytes, "
    "as in a datasheet, and M, MB and MiB mean 1024 K."
)

_SIZE = re.compile(
    r"""(?: (?P<hexadecimal> 0x[0-9a-f]{1,16} )
          | (?P<whole> [1-9]\d{0,2} (?:[,_]\d{3}){1,4} | \d{1,15} ) (?P<fraction> \.\d{1,15} )? )
        \s* (?: (?P<unit> [kmg] ) i? )? (?: b | bytes? )?""",
    re.VERBOSE | re.IGNORECASE,
)
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def parse_size(size: int | str, what: str) -> int:
    """Read a positive size, rounding a fraction of a unit down to whole bytes."""
    match = _SIZE.fullmatch(str(size).strip())
    if not match or (match["fraction"] and not match["unit"]):
        raise InputError(f"cannot read {size!r} as a size for {what}", SIZE_HELP)
    if match["hexadecimal"]:
        number = Decimal(int(match["hexadecimal"], 16))
    else:
        number = Decimal(match["whole"].replace(",", "") + (match["fraction"] or ""))
    count = int(number * _UNITS[(match["unit"] or "").lower()])
    if count == 0:
        raise InputError(f"{what} must be at least one byte, not {size!r}")
    return count


def format_size(count: int) -> str:
    if count < 1 << 10:
        return f"{count} B"
    return f"{count / (1 << 10):.1f} KiB" if count < 1 << 20 else f"{count / (1 << 20):.2f} MiB"
