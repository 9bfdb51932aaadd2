"""Built files, kept under a hash of everything that went into them."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from nnkiln.support.errors import InputError

_LAYOUT = "builds-v1"


def cache_folder() -> Path:
    chosen = os.environ.get("NNKILN_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("nnkiln", appauthor=False)).absolute()


def cached(ingredients: object, name: str, make: Callable[[Path], None]) -> Path:
    """Give the file that `make` writes to the path it is passed, calling it only on a miss.

    `make` may put other files beside that path. The result appears by one rename, so
    concurrent processes see either a whole file or none.
    """
    key = hashlib.sha256(json.dumps([name, ingredients]).encode()).hexdigest()[:32]
    entry = cache_folder() / _LAYOUT / key / name
    try:
        if not entry.exists():
            entry.parent.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=entry.parent.parent, prefix="work-") as folder:
                make(Path(folder, name))
                entry.parent.mkdir(exist_ok=True)
                # If another process got there first, its copy may be running: leave it.
                if not entry.exists():
                    Path(folder, name).replace(entry)
    except OSError as error:
        if not os.access(entry, os.R_OK):
            raise InputError(
                f"cannot write to the build cache in {cache_folder()}: {error.strerror}",
                "Set NNKILN_CACHE to a folder that you can write to.",
            ) from error
    return entry
