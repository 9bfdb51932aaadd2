"""Run another program."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnkiln.support.errors import InputError


def run_program(
    command: Sequence[str | Path],
    failure: str,
    environment: Mapping[str, str],
    folder: Path | None = None,
    seconds: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """All that it prints is in `stdout`. `failure` is the error if it cannot be started."""
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except OSError as error:
        raise InputError(failure, f"{command[0]}: {error.strerror}.") from None
