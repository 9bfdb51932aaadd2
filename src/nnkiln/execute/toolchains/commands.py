"""Running tools."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from nnkiln.support.errors import InputError
from nnkiln.support.programs import run_program

ZIG = (sys.executable, "-P", "-m", "ziglang")
"""With -P, Python files in the user's directory cannot shadow the standard library."""

_SHOWN_LINES = 20


def run_tool(command: Sequence[str | Path], failure: str, folder: Path | None = None) -> str:
    """Give what the tool prints. If it fails, raise `failure` with the tool's own message.

    The tool runs in the user's directory, where their relative paths hold. `folder` has our
    temporary files, and is left out of the message.
    """
    # Zig would otherwise keep a copy of every object in a cache of its own, which has no bound.
    environment = {"ZIG_LOCAL_CACHE_DIR": str(folder / "zig")} if folder else {}
    done = run_program(_direct(command), failure, environment)
    if done.returncode == 0:
        return done.stdout
    message = done.stdout.replace(f"{folder}{os.sep}", "") if folder else done.stdout
    lines = [line[:200] for line in message.splitlines()]
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES:] = [f"... and {len(lines) - _SHOWN_LINES} more lines"]
    raise InputError(failure, *(lines or [f"It exited with status {done.returncode}."]))


def _direct(command: Sequence[str | Path]) -> Sequence[str | Path]:
    """Zig's module only starts the program beside it, and adds a sixth to a small file's build."""
    if tuple(command[: len(ZIG)]) == ZIG and (package := find_spec("ziglang")) and package.origin:
        return [Path(package.origin).with_name("zig"), *command[len(ZIG) :]]
    return command
