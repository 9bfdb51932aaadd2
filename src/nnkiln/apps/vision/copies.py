"""Saving annotated copies of the sources, and never over a file of the user's."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from PIL import Image

from nnkiln.apps.samples import images
from nnkiln.apps.vision import video
from nnkiln.apps.vision.sources import Frame, Source
from nnkiln.support.errors import InputError
from nnkiln.support.loading import reading
from nnkiln.support.stamps import check_replaceable, save_stamped


def plan_copies(
    sources: Sequence[Source], destination: Path, others: Iterable[Path]
) -> dict[Source, Path]:
    """`destination` is a folder, or a file for the only source. `others` are also being read."""
    with reading(destination):
        named = destination.suffix.lower() in (*images.SUFFIXES, *video.SUFFIXES)
        if named and not destination.is_dir():
            _check_file(sources, destination)
            paths = {sources[0]: destination}
        elif destination.is_file():
            raise InputError(f"cannot write into {destination}: it is a file, not a folder")
        else:
            paths = _in_folder(sources, destination)
        read = [*others, *(source.path for source in sources)]
        identities = {_identity(path): path for path in read if path.is_file()}
        for path in filter(Path.is_file, paths.values()):
            if original := identities.get(_identity(path)):
                raise InputError(
                    f"saving to {destination} would replace {original}", "Choose another -o."
                )
    for path in paths.values():
        check_replaceable(path)
    return paths


@contextmanager
def saving(paths: dict[Source, Path]) -> Iterator[Callable[[Frame, Image.Image], None]]:
    """Give a function that saves a frame's annotated picture."""
    with ExitStack() as open_video:
        record: list[Callable[[Image.Image], None]] = []

        def save(frame: Frame, picture: Image.Image) -> None:
            path = paths[frame.source]
            if not frame.source.moves:
                return _save_image(path, picture)
            if frame.index == 0:
                open_video.close()
                film = video.recording(path, picture.size, frame.rate)
                record[:] = [open_video.enter_context(film)]
            return record[0](picture)

        yield save


def _save_image(path: Path, picture: Image.Image) -> None:
    content = io.BytesIO()
    try:
        picture.save(content, Image.registered_extensions()[path.suffix.lower()], quality=90)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {error}") from error
    save_stamped(path, content.getvalue())


def _suffixes(source: Source) -> tuple[str, ...]:
    """Those that its copy may have. The first is the default."""
    return (".mp4", *video.CODECS) if source.moves else (".png", *images.SUFFIXES)


def _check_file(sources: Sequence[Source], path: Path) -> None:
    if len(sources) > 1:
        raise InputError(f"{path} is one file, for {len(sources)} sources", "Give -o a folder.")
    if path.suffix.lower() not in (suffixes := _suffixes(sources[0])):
        raise InputError(
            f"cannot save a copy of {sources[0].path} as {path}",
            f"Give a folder, or a name that ends in {', '.join(suffixes[1:])}.",
        )


def _in_folder(sources: Sequence[Source], folder: Path) -> dict[Source, Path]:
    """Equal names are numbered. Some file systems take no notice of case."""
    paths, taken = {}, set[str]()
    for source in sources:
        first = folder / source.name
        if first.suffix.lower() not in _suffixes(source):
            first = first.with_name(first.name + _suffixes(source)[0])
        names = (first.with_stem(f"{first.stem}-{n}") if n > 1 else first for n in count(1))
        paths[source] = next(path for path in names if str(path).lower() not in taken)
        taken.add(str(paths[source]).lower())
    return paths


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
