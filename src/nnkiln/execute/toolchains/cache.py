"""Built files, kept under a hash of everything that went into them.

A recipe, `KEY.json`, names the digest of what was built and of each header that the build read.
The file itself is `DIGEST/NAME`, so it can be checked, and its path stands for its content.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from nnkiln.support.errors import InputError
from nnkiln.support.sizes import parse_size

_LAYOUT = "builds-v2"
_DEFAULT_SIZE = "4G"
_BLOCK = 4096
_IN_USE_SECONDS = 600
"""An entry that was used this recently stays, since another process may be about to read it."""
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
_PATH_OPTION = re.compile(r"^(@|-[ILBT]|-i(nclude|macros|system|quote|dirafter))")


def cache_folder() -> Path:
    chosen = os.environ.get("NNKILN_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("nnkiln", appauthor=False)).absolute()


def cached(
    ingredients: object, name: str, make: Callable[[Path], None], command: Sequence[str] = ()
) -> Path:
    """Give the file that `make` writes to the path it is passed, calling it only on a miss.

    `command` is what `make` runs. Its words are part of the key, and so are its program and the
    files and folders that it names. `make` may put other files beside its path: if one is a
    compiler's list of dependencies, ending in `.d`, a change to any of those is a miss too.
    Everything appears by a rename, so concurrent processes see either a whole file or none.
    """
    key = json.dumps([name, ingredients, command, list(_named_inputs(command))])
    root = cache_folder() / _LAYOUT
    recipe = root / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    if entry := _look_up(recipe, name):
        return entry
    limit = parse_size(os.environ.get("NNKILN_CACHE_SIZE") or _DEFAULT_SIZE, "NNKILN_CACHE_SIZE")
    try:
        root.mkdir(parents=True, exist_ok=True)
        # On Windows, a virus scanner may still have a new file open.
        with tempfile.TemporaryDirectory("", "work-", root, ignore_cleanup_errors=True) as folder:
            make(Path(folder, name))
            entry = _look_up(recipe, name) or _store(Path(folder, name), recipe)
    except OSError as error:
        raise InputError(
            f"cannot write to the build cache in {cache_folder()}: {error.strerror}",
            "Set NNKILN_CACHE to a folder that you can write to.",
        ) from error
    with suppress(OSError):
        _keep_within(limit, root, entry.stat().st_size)
    return entry


def _look_up(recipe: Path, name: str) -> Path | None:
    try:
        stored = json.loads(recipe.read_bytes())
        entry = recipe.with_name(stored["digest"]) / name
        expected = {str(entry): stored["digest"], **stored["read"]}
    except (OSError, ValueError, LookupError, TypeError):
        return None
    with suppress(OSError):  # The cache may be read-only.
        os.utime(recipe)
        os.utime(entry.parent)
    return entry if all(_digest(file) == digest for file, digest in expected.items()) else None


def _store(built: Path, recipe: Path) -> Path:
    work, digest = built.parent, _digest(built)
    entry = recipe.with_name(digest or "absent") / built.name
    entry.parent.mkdir(exist_ok=True)
    os.utime(entry.parent)
    # If another process got there first, its copy may be running: leave it.
    if not digest or _digest(entry) != digest:
        try:
            built.replace(entry)
        except PermissionError:  # Windows replaces no program that has started meanwhile.
            if _digest(entry) != digest:
                raise
    read = {file: _digest(file) for file in _dependencies(work) if work.name not in file}
    draft = work / recipe.name
    draft.write_text(json.dumps({"digest": digest, "read": read}), "utf-8")
    with suppress(PermissionError):  # On Windows, another process may have it open.
        draft.replace(recipe)
    return entry


def _digest(path: str | Path) -> str | None:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return None


def _dependencies(folder: Path) -> Iterator[str]:
    """The files in the rules for `make` that a compiler's -MD writes."""
    for rules in folder.glob("*.d"):
        text = re.sub(r"\\\r?\n", " ", os.fsdecode(rules.read_bytes()))
        for word in re.findall(r"(?:\\ |\S)+", text):
            if not word.endswith(":"):
                yield re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)


def _named_inputs(command: Sequence[str]) -> Iterator[object]:
    """The state of the program, and of whatever its options and the environment point it to."""
    if not command:
        return
    yield _status(Path(shutil.which(command[0]) or command[0]))
    words = list(command[1:])
    for word in command[1:]:
        if word.startswith("@"):
            with suppress(OSError):
                words += os.fsdecode(Path(word[1:]).read_bytes()).split()
    for variable in _SEARCH_PATHS:
        yield (value := os.environ.get(variable, ""))
        words += value.split(os.pathsep)
    for word in words:
        for part in dict.fromkeys((word, *re.split("[,=]", word))):
            path = Path(named := _PATH_OPTION.sub("", part))
            with suppress(OSError):
                if path.is_file():
                    yield _digest(path)
                elif named and path.is_dir():
                    # A new header there may hide another, and the linker lists no library.
                    yield [_status(each) for each in sorted(path.iterdir())]


def _status(path: Path) -> object:
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return str(path), status.st_size, status.st_mtime_ns
    return str(path)


def _keep_within(limit: int, root: Path, added: int) -> None:
    """Measure the cache only when an eighth of the limit has been added, and make that much room.

    The tally has a byte for each block, since processes can append to a file without a lock.
    """
    with (root / "added").open("ab") as tally:
        tally.write(bytes(added // _BLOCK + 3))
        if tally.tell() * _BLOCK < limit // 8:
            return
        tally.truncate(0)
    entries = []
    for path in root.parent.glob("builds-v[0-9]/*"):
        with suppress(OSError):  # Another process may be removing it.
            sizes = [each.stat().st_size for each in (path, *path.rglob("*"))]
            entries.append((path.stat().st_mtime, sum(max(n, _BLOCK) for n in sizes), path))
    excess = sum(size for _, size, _ in entries) - (limit - limit // 8)
    for _, size, path in sorted(entries):
        with suppress(OSError):
            if excess <= 0 or path.stat().st_mtime > time.time() - _IN_USE_SECONDS:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
            excess -= size
