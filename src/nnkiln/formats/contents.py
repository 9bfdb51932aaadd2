"""Get the bytes of a model's files."""

from __future__ import annotations

import stat
from pathlib import Path

from nnkiln.formats.foreign import FORMATS, unknown_folder
from nnkiln.formats.limits import MAX_FILE_BYTES, count_external_data
from nnkiln.support.errors import InputError

_LFS_POINTER = b"version https://git-lfs"


def read_contents(path: Path) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise unknown_folder(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is a device or a pipe, not a model file", f"Give {FORMATS}.")
        if status.st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is too large",
                f"It has {status.st_size:,} bytes, and the limit is {MAX_FILE_BYTES:,}.",
            )
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist", "Check the model's path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read", f"{error.strerror}.") from None


def read_parameters(path: Path) -> bytes:
    """Read a file of weights, which counts toward the limits as part of its model."""
    data = read_contents(path)
    if data.startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer", "Run `git lfs pull` to get the weights.")
    count_external_data(len(data))
    return data
