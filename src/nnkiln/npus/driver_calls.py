"""What the calls of both vendors' drivers share."""

from __future__ import annotations

from importlib import resources
from string import Template

import numpy as np

from nnkiln.backend.kernels.syntax import wrapped
from nnkiln.backend.kernels.unit import SELF, Unit

ALIGNMENT = 16
"""Both drivers demand it of every address."""

CALL_INSTRUCTIONS = 60
"""Our share of a job. The driver's own is unknown."""


def blob(unit: Unit, stem: str, content: bytes) -> str:
    """C has no empty arrays, and a driver takes no null pointer."""
    return unit.constant(stem, np.frombuffer(content or bytes(1), np.uint8), ALIGNMENT)


def driver_function(unit: Unit, package: str, stem: str, nbytes: int) -> str:
    """Add the function in `c/STEM.c.in`, and give its name."""
    source = resources.files(package).joinpath("c", f"{stem}.c.in").read_text("utf-8")
    return unit.function(stem, Template(source).substitute(self=SELF).rstrip("\n"), nbytes)


def checked(function: str, *arguments: object) -> list[str]:
    call = f"const int status = {function}({', '.join(map(str, arguments))});"
    return [*wrapped(call), "if (status) return status;"]
