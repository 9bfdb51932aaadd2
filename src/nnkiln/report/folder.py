"""Saving a build into a folder that may also hold the user's own files, and other models'.

The report, `NAME.json`, lists each file with its SHA-256. That is the proof that a file is this
model's and is unedited, without which none is overwritten or removed.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from nnkiln.report.documents import GENERATOR, Document, to_json
from nnkiln.support.errors import InputError
from nnkiln.support.loading import reading
from nnkiln.support.saving import backup_name, replace_files
from nnkiln.support.stamps import has_first_line, in_the_way, with_first_line

Listing = dict[str, str | None]
"""A model's files and their digests. A report from version 0.1.0 has no digests."""

_BANNER_BYTES = 1024
_LARGEST_REPORT = 1 << 26
_WITHIN_FOLDER = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")
_ADVICE = "Move it away, or choose another --name or output folder."


def save_build(
    folder: Path,
    report: Document,
    files: Mapping[str, str | bytes],
    editable: Mapping[str, str] | None = None,
    recognises: Callable[[bytes], bool] = lambda _: False,
) -> list[Path]:
    """Write the files, replacing an earlier build of the same name and nothing else.

    Anything else in the way is an error, except that an `editable` file which the user has edited
    is left alone and listed as `kept`. A file that has no digest, but which its banner or
    `recognises` shows to be this model's, may have been edited. It is replaced after a copy is
    made, which the report lists under `backups`.
    """
    name = report["name"]
    contents = {file: c.encode() if isinstance(c, str) else c for file, c in files.items()}
    with reading(folder):
        earlier = _Earlier(folder, name, recognises)
        if "network" in earlier.others:
            contents.pop("network.h", None)  # Only an alias here, but that model's own header.
        for file, content in contents.items():
            earlier.make_way(file, content)
        kept = [file for file in editable or () if earlier.keeps(file)]
        for file, text in (editable or {}).items():
            if file not in kept:
                contents[file] = with_first_line(file, text.encode())
        stale = earlier.stale([*contents, *kept], bool(editable))
    listing = {"files": list(contents), "sha256": {f: _digest(c) for f, c in contents.items()}}
    listing |= {"kept": kept} if editable else {}
    listing |= {"backups": list(earlier.backups)} if earlier.backups else {}
    contents[f"{name}.json"] = to_json(report | listing).encode()
    replace_files(folder, contents | earlier.backups, stale)
    return [folder / file for file in contents]


def saving_notices(path: Path) -> list[str]:
    """What the save that wrote this report did to spare the user's edits."""
    report = json.loads(path.read_bytes())
    notices = [
        f"kept your {path.parent / file}. Delete it to get a new one."
        for file in report.get("kept", ())
    ]
    if backups := report.get("backups"):
        notices.append(
            f"the earlier files in {path.parent} had no checksums to show that they were unedited,"
            f" so they are kept as {', '.join(backups)}"
        )
    return notices


class _Earlier:
    """What the folder holds, and whose it is."""

    def __init__(self, folder: Path, name: str, recognises: Callable[[bytes], bool]) -> None:
        self._folder, self._name, self._recognises = folder, name, recognises
        found = {path.stem: _listing(path) for path in sorted(folder.glob("*.json"))}
        self.others = {model: files for model, files in found.items() if files is not None}
        report = folder / f"{name}.json"
        if name not in self.others and report.is_file() and report.stat().st_size:
            raise in_the_way(report, False, _ADVICE)
        self._own = self.others.pop(name, {})
        self.backups: dict[str, bytes] = {}

    def make_way(self, file: str, new: bytes) -> None:
        path = self._folder / file
        old = path.read_bytes() if path.is_file() else b""
        if not old or _digest(old) == _digest(new):
            return
        listings = [self._own]
        if self._is_shared(file):
            listings += self.others.values()
        elif self._own.get(file) != _digest(old):
            self._refuse_anothers(file)
        digests = [listing[file] for listing in listings if file in listing]
        if _digest(old) in digests:
            return
        if any(digests) or not self._looks_ours(file, old, listed=bool(digests)):
            raise in_the_way(path, bool(digests), _ADVICE)
        self._back_up(file, old)

    def keeps(self, file: str) -> bool:
        """Whether a file that the user may edit is theirs now."""
        path = self._folder / file
        if not has_first_line(path):
            return path.is_file()
        if file not in self._own:
            self._refuse_anothers(file)
        return False

    def stale(self, wanted: Iterable[str], project: bool) -> list[str]:
        """What an earlier build with other options left. Project files outlast `--project`."""
        folder, name, needed = self._folder, self._name, set(wanted).union(*self.others.values())
        # A header there would hide the one beside the model.
        beside = folder.glob(f"project/{name}[._]*") if project else ()
        stale = [f"project/{path.name}" for path in beside if has_first_line(path)]
        for file, digest in self._own.items():
            path = folder / file
            if file in needed or not path.is_file():
                continue
            old = path.read_bytes()
            if b"Stamp 1:" in old[:_BANNER_BYTES]:
                continue
            if digest is None and self._looks_ours(file, old, listed=True):
                self._back_up(file, old)
            elif digest != _digest(old):
                continue
            stale.append(file)
        return [file for file in dict.fromkeys(stale) if file not in needed]

    def _is_shared(self, file: str) -> bool:
        """A vendor's header or our pipeline's source, which any model here may bring."""
        if file.startswith(("ll_aton_", "nnkiln_", "tensorflow/")):
            return True
        named = rf"({'|'.join(map(re.escape, (self._name, *self.others)))})[._]"
        return "/" not in file and file.endswith(".h") and not re.match(named, file)

    def _refuse_anothers(self, file: str) -> None:
        for model, listing in self.others.items():
            if file in listing:
                raise InputError(
                    f"{self._folder / file} belongs to the model {model}",
                    "Choose another --name or output folder.",
                )

    def _looks_ours(self, file: str, content: bytes, listed: bool) -> bool:
        opening = content[:_BANNER_BYTES]
        if listed:
            return b"\0" in opening or b"generated by nnkiln" in opening.lower()
        start = b"" if self._is_shared(file) else rb"/\* %b: " % self._name.encode()
        banner = start + rb".*[Gg]enerated by nnkiln\b.*Do not edit"
        return bool(re.match(banner, opening, re.DOTALL)) or self._recognises(content)

    def _back_up(self, file: str, content: bytes) -> None:
        self.backups[backup_name(self._folder, file)] = content


def _listing(path: Path) -> Listing | None:
    """None unless it is the report that saving the model of that name wrote."""
    try:
        small = path.is_file() and path.stat().st_size <= _LARGEST_REPORT
        report = json.loads(path.read_bytes()) if small else None
    except (OSError, ValueError, RecursionError):
        return None
    match report:
        case {"generator": generator, "name": name, "files": list(files), **rest}:
            digests = rest.get("sha256", {})
            # What `profile --json` prints has no digests either, but names its toolchain.
            saved = bool(digests) or "toolchain" not in rest
            if saved and isinstance(digests, dict) and (generator, name) == (GENERATOR, path.stem):
                return {f: digests.get(f) for f in map(str, files) if _WITHIN_FOLDER.fullmatch(f)}
    return None


def _digest(content: bytes) -> str:
    """Git on Windows changes the line ends of text."""
    text = b"\0" not in content
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if text else content).hexdigest()
