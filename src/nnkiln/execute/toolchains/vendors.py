"""Compilers that only a core's vendor has. They build `--lib`, and never code to run here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

from nnkiln.execute.toolchains.cadence import XtClang
from nnkiln.execute.toolchains.ti import TiCompiler


class VendorCompiler(Protocol):
    @property
    def description(self) -> str: ...

    def library(self, files: Mapping[str, str]) -> bytes:
        """Build the `.c` files, or raise InputError saying how to set the compiler up."""


VENDOR_COMPILERS: Mapping[str, Callable[[str, str | None, tuple[str, ...]], VendorCompiler]] = {
    "cl2000": TiCompiler,
    "cl6x": TiCompiler,
    "xt-clang": XtClang,
}
"""Each is made from its name, `--cc` and `--cflags`."""
