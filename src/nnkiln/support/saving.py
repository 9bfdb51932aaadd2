"""Replacing a set of files all together, or not at all."""

import contextlib
import shutil
import uuid
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from nnkiln.support.errors import InputError


def replace_files(folder: Path, contents: Mapping[str, bytes], stale: Iterable[str] = ()) -> None:
    """Write `contents` into `folder` and remove `stale`. On failure, earlier files stay whole."""
    touched = [*contents, *stale]
    scratch = folder / f".nnkiln-{uuid.uuid4().hex[:12]}"
    try:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"cannot write into {folder}: it is a file, not a folder")
        for name in touched:
            if (folder / name).is_dir():
                raise InputError(f"cannot write {folder / name}: a folder has that name")
        new, old = scratch / "new", scratch / "old"
        for name in touched:
            for root in (new, old, folder):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (new / name).write_bytes(content)
        with contextlib.ExitStack() as undo:
            for name in touched:
                if (folder / name).exists():
                    (folder / name).replace(old / name)
                    undo.callback((old / name).replace, folder / name)
            for name in contents:
                (new / name).replace(folder / name)
                undo.callback((folder / name).unlink)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"cannot write into {folder}: {error.strerror}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def backup_name(folder: Path, file: str) -> str:
    """A name for a copy of `file` that is not taken, and that no build would compile."""
    names = (f"{file}.{number}.bak" if number else f"{file}.bak" for number in count())
    return next(name for name in names if not (folder / name).exists())
