"""Users' names: those that become C identifiers and file names, and those in messages."""

import re
import unicodedata
from collections.abc import Sequence

from nnkiln.support.errors import InputError

_LONGEST = 100

_KEYWORDS = re.compile(
    r"""alignas|alignof|and|asm|auto|bitand|bitor|bool|break|case|catch|char|class|compl|concept
    |const|const(eval|expr|init)|continue|decltype|default|delete|do|double|else|enum|explicit
    |export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept
    |not|nullptr|operator|or|private|protected|public|register|requires|restrict|return|short
    |signed|sizeof|static|static_assert|struct|switch|template|this|thread_local|throw|true|try
    |typedef|typeid|typename|typeof|union|unsigned|using|virtual|void|volatile|while|xor""",
    re.VERBOSE,
)

# With the model's folder on the include path, NAME.h would hide the C library's header.
_HEADERS = re.compile(
    r"""arm_acle|assert|complex|ctype|errno|features|fenv|float|inttypes|limits|locale|math|newlib
    |setjmp|signal|std(align|arg|atomic|bool|def|int|io|lib)|strings?|time|unistd|wchar""",
    re.VERBOSE | re.IGNORECASE,
)
_WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_TAKEN = re.compile(r"(in|out)put\d+|weights|cache|cache_line|driver_status|error", re.IGNORECASE)


def quoted(name: str) -> str:
    """Give a name from a model as one short line, keeping the end, which tells most."""
    return repr(name if len(name) <= 48 else "..." + name[-45:])


def check_model_name(name: str) -> str:
    if reason := _model_name_fault(name):
        raise InputError(
            f"the name {name[:_LONGEST]!r} {reason}",
            f"It starts every file and C symbol. Try --name {suggest_name(name)}.",
        )
    return name


def suggest_name(text: str) -> str:
    """Make a valid model name from any text, such as a file's stem."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[A-Za-z0-9]+", plain))[: _LONGEST - len("model_")]
    return f"model_{name}".rstrip("_") if _model_name_fault(name) else name


def check_memory_names(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if reason := identifier_fault(name):
            raise InputError(
                f"the memory name {name!r} {reason}", "It names a field of a C struct."
            )
        if _TAKEN.fullmatch(name):
            raise InputError(f"the memory name {name!r} is taken by the header's own names")
        if name.upper() in seen:  # Macros are in capitals, so case does not tell names apart.
            raise InputError(f"the memory {name!r} is given twice", "Give each its own name.")
        seen.add(name.upper())


def _model_name_fault(name: str) -> str | None:
    if _HEADERS.fullmatch(name):
        return f"would hide the C library's {name}.h"
    if name.lower() == "nnkiln":
        return "is the prefix of what all models share"
    if _WINDOWS_DEVICES.fullmatch(name):
        return "cannot be a file's name on Windows"
    return identifier_fault(name)


def identifier_fault(name: str) -> str | None:
    if not (name.isascii() and name.isidentifier()):
        return "is not a C identifier"
    if _KEYWORDS.fullmatch(name):
        return "is a keyword of C or C++"
    if name.startswith("_"):
        return "starts with an underscore, which C reserves"
    if len(name) > _LONGEST:
        return f"is longer than {_LONGEST} characters"
    return None
