"""Cadence's xt-clang, found by the variables that NXP's SDK has its users set."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nnkiln.execute.toolchains.commands import ZIG, run_tool
from nnkiln.support.errors import InputError
from nnkiln.support.progress import announce

_FLAGS = ("-O2", "-mlongcalls", "-ffunction-sections", "-fdata-sections")
_VARIABLES = {
    "XCC_DIR": "the folder XtensaTools of your Xtensa Xplorer, which holds bin/xt-clang",
    "XTENSA_CORE": "the name of your DSP's configuration, such as rt700_hifi4_RI23_11_nlib",
}


@dataclass(frozen=True)
class XtClang:
    name: str
    program: str | None = None
    """From `--cc`. If it is an xt-clang, it takes the place of XCC_DIR."""
    cflags: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        return " ".join([self.name, *self._flags()])

    def library(self, files: Mapping[str, str]) -> bytes:
        command = [self._locate(), *self._flags()]
        with tempfile.TemporaryDirectory(prefix="nnkiln-") as temporary:
            folder = Path(temporary)
            for file, text in files.items():
                (folder / file).write_text(text, "utf-8", newline="\n")
            sources = [folder / file for file in files if file.endswith(".c")]
            for source in sources:
                announce(f"Building {source.name} with {self.name}")
                failure = f"{self.name} could not compile {source.name}"
                run_tool([*command, "-c", source, "-o", source.with_suffix(".o")], failure, folder)
            archive, objects = folder / "model.a", [each.with_suffix(".o") for each in sources]
            run_tool([*ZIG, "ar", "rcsD", archive, *objects], "cannot make the library", folder)
            return archive.read_bytes()

    def _flags(self) -> list[str]:
        return [f"--xtensa-core={self._variable('XTENSA_CORE')}", *_FLAGS, *self.cflags]

    def _locate(self) -> str:
        if self.program and self.name in Path(self.program).name.lower():
            found, place = shutil.which(self.program), f"at {self.program}"
        else:
            folder = Path(self._variable("XCC_DIR"), "bin").absolute()
            found, place = shutil.which(self.name, path=folder), f"in {folder}"
        if found:
            return found
        raise InputError(
            f"there is no {self.name} {place}",
            f"Set XCC_DIR to {_VARIABLES['XCC_DIR']}, or give --cc its full path.",
        )

    def _variable(self, name: str) -> str:
        # Windows' `set` keeps any quotes and spaces round a value.
        if value := os.environ.get(name, "").strip().strip('"'):
            return value
        raise InputError(
            f"--lib needs Cadence's {self.name}, and {name} is not set",
            *(f"Set {each} to {meaning}." for each, meaning in _VARIABLES.items()),
            "Or leave --lib out, and add the C files to your DSP's project.",
        )
