"""Finding QEMU, and saying how to install it."""

from __future__ import annotations

import os
import platform
import shutil
from pathlib import Path

from nnkiln.support.errors import InputError
from nnkiln.targets import Target

INSTALLING = {
    "Linux": "sudo apt install qemu-system-arm qemu-user (or your distribution's own packages)",
    "macOS": "brew install qemu",
    "Windows": "winget install SoftwareFreedomConservancy.QEMU",
}


def locate(program: str) -> str | None:
    # The Windows installer leaves the search path alone.
    installed = Path(os.environ.get("PROGRAMFILES", "/"), "qemu")
    return shutil.which(program) or shutil.which(program, path=installed)


def find_qemu(target: Target) -> list[str]:
    """Give the start of the command that emulates `target`."""
    assert target.qemu
    name = target.qemu.program
    if not target.qemu.emulates_board and platform.system() != "Linux":
        raise InputError(
            f"running code for {target.name} needs {name}, which exists only on Linux",
            "`nnkiln compile` works here. On Windows, WSL can run the rest.",
        )
    if program := locate(name):
        return [program, *target.qemu.options]
    system = platform.system().replace("Darwin", "macOS")
    raise InputError(
        f"running code for {target.name} needs {name}, which is not installed",
        f"Install QEMU 7.2 or newer: {INSTALLING.get(system, INSTALLING['Linux'])}",
        "`nnkiln compile` works without it, and `nnkiln doctor` checks the installation.",
    )
