"""The arena as static variables, and the linker fragment that puts it in a board's memories."""

from __future__ import annotations

from nnkiln.export.exporter import Files, Product
from nnkiln.export.layout import Part, npu_of

_FRAGMENTS = {"gnu": ".ld", "xtensa": ".x", "ti": ".cmd"}


def write(product: Product) -> Files:
    layout = product.layout
    parts = layout.parts if layout else []
    context = {
        "cache": layout.board.cache if layout and npu_of(product.program) else None,
        "arenas": [part for part in parts if part.label == "arena"],
        "moved": [part for part in parts if _needs_placing(part)],
    }
    files = product.render_named(__name__, "static.h", "static.c", **context)
    if layout:
        linker = layout.board.linker
        template = "fragment.cmd" if linker == "ti" else "fragment.ld"
        files[product.name + _FRAGMENTS[linker]] = product.render(__name__, template, **context)
    return Files(files)


def _needs_placing(part: Part) -> bool:
    """The firmware's own script already puts variables and constants somewhere."""
    usual = {"arena": "data", "weights": "code"}
    return part.label in usual and usual[part.label] not in part.bank.holds
