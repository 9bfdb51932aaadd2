"""What the calls of vendors' drivers share."""

from __future__ import annotations

from importlib import resources
from string import Template

import numpy as np

from nnkiln.backend.kernels.offload import CACHE_LINE
from nnkiln.backend.kernels.syntax import when, wrapped
from nnkiln.backend.kernels.unit import SELF, Unit


def blob(unit: Unit, stem: str, content: bytes) -> str:
    """It starts on a cache line, since a driver's hooks may clean it.

    C has no empty arrays, and a driver takes no null pointer.
    """
    return unit.constant(stem, np.frombuffer(content or bytes(1), np.uint8), CACHE_LINE)


def driver_function(unit: Unit, package: str, stem: str, nbytes: int) -> str:
    """Add the function in `c/STEM.c.in`, and give its name."""
    source = resources.files(package).joinpath("c", f"{stem}.c.in").read_text("utf-8")
    return unit.function(stem, Template(source).substitute(self=SELF).rstrip("\n"), nbytes)


def checked(function: str, *arguments: object) -> list[str]:
    call = f"const int status = {function}({', '.join(map(str, arguments))});"
    return [*wrapped(call), *when("status", ["return status;"])]
