"""What a project links for an NPU or a vendor's library, from the paths that the user gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from nnkiln.support.errors import InputError

_LIBRARIES, _SOURCES = (".a", ".lib", ".o", ".obj"), (".c", ".s")


@dataclass(frozen=True)
class Driver:
    """Each path is spelled as one argument of a CMake command."""

    projects: list[str] = field(default_factory=list)
    includes: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)


def find_driver(paths: Sequence[str]) -> Driver:
    """A folder is a CMake project, or else holds headers and libraries."""
    driver = Driver()
    for path in map(Path, paths):
        if (path / "CMakeLists.txt").is_file():
            driver.projects.append(_argument(path))
        elif path.is_dir():
            driver.includes.append(_argument(path))
            driver.libraries.extend(map(_argument, sorted(path.glob("*.a"))))
        elif not path.exists():
            raise InputError(f"--driver names {path}, which does not exist")
        elif path.suffix.lower() in (*_LIBRARIES, *_SOURCES):
            kind = driver.sources if path.suffix.lower() in _SOURCES else driver.libraries
            kind.append(_argument(path))
        else:
            raise InputError(
                f"--driver cannot use {path}",
                "Give a library, a C file, a folder of headers and libraries, or a CMake project.",
            )
    if paths and not (driver.projects or driver.sources or driver.libraries):
        raise InputError(
            f"--driver finds no code in {', '.join(paths)}",
            "Give a library, a C file, or a folder that has a library or a CMakeLists.txt.",
        )
    return driver


def _argument(path: Path) -> str:
    """In brackets, CMake expands nothing."""
    text = path.resolve().as_posix()
    if any(mark in text for mark in (";", "$<", "\n")):
        raise InputError(f"CMake cannot take the path {text!r}", "Move the driver to another.")
    fence = next("=" * n for n in count(1) if f"]{'=' * n}" not in text)
    return f"[{fence}[{text}]{fence}]"
