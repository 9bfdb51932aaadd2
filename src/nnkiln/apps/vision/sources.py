"""The files, folders and cameras that a user names, and their frames."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from PIL import Image

from nnkiln.apps.samples import Samples, images
from nnkiln.apps.samples.stream import files_below
from nnkiln.apps.vision import video
from nnkiln.ir import Array
from nnkiln.support.errors import InputError
from nnkiln.support.loading import reading

_CAMERA = re.compile(r"camera|(?:camera:)?(\d{1,4})", re.IGNORECASE)
_SAMPLE_SUFFIXES = (".npy", ".npz", ".csv", ".wav", ".bin")


@dataclass(frozen=True, eq=False)
class Source:
    kind: Literal["image", "video", "camera", "samples"]
    path: Path
    name: Path
    """What its annotated copy is called: its path below the folder that the user named."""
    device: int | str = 0
    samples: Samples | None = None
    """Inputs that are no pictures, such as a sound's features."""

    @property
    def moves(self) -> bool:
        return self.kind in ("video", "camera")


@dataclass(frozen=True, eq=False)
class Frame:
    source: Source
    index: int
    content: Image.Image | Array
    """A picture, a video's pixels, or the input itself."""
    rate: float = 0.0

    @property
    def size(self) -> tuple[int, int]:
        return video.size_of(self.content)

    @cached_property
    def picture(self) -> Image.Image:
        content = self.content
        return content if isinstance(content, Image.Image) else video.as_picture(content)


def find_sources(
    given: Sequence[str], open_samples: Callable[[Path], Samples] | None = None
) -> list[Source]:
    """A folder gives its images and videos, and those below it, in order of name."""
    sources = []
    for text in given:
        path = Path(text)
        with reading(path):
            if path.is_dir():
                sources += _in_folder(path)
            elif (camera := _CAMERA.fullmatch(text)) and not path.is_file():
                number = int(camera[1] or 0)
                sources.append(Source("camera", path, Path(f"camera{number}"), number))
            elif path.is_char_device():
                sources.append(Source("camera", path, Path(path.name), text))
            elif open_samples and path.suffix.lower() in _SAMPLE_SUFFIXES:
                sources.append(Source("samples", path, path, samples=open_samples(path)))
            else:
                sources.append(_file(path, path.parent))
    if any(source.moves for source in sources):
        video.opencv()
    return sources


def read_frames(sources: Iterable[Source], failed: Callable[[InputError], None]) -> Iterator[Frame]:
    """A source that cannot be read goes to `failed`, and the rest go on."""
    for source in sources:
        try:
            yield from _frames(source)
        except InputError as error:
            failed(error)


def _in_folder(folder: Path) -> list[Source]:
    suffixes = (*images.SUFFIXES, *video.SUFFIXES)
    found = [_file(file, folder) for file in files_below(folder) if file.suffix.lower() in suffixes]
    if not found:
        raise InputError(f"{folder} holds no images or videos")
    return found


def _file(path: Path, folder: Path) -> Source:
    moves = path.suffix.lower() in video.SUFFIXES
    return Source("video" if moves else "image", path, path.relative_to(folder))


def _frames(source: Source) -> Iterator[Frame]:
    if source.kind == "image":
        yield Frame(source, 0, images.load_image(source.path))
    elif source.samples is not None:
        yield from (Frame(source, index, sample[0]) for index, sample in enumerate(source.samples))
    else:
        filed = source.kind == "video"
        frames = video.read_file(source.path) if filed else video.read_camera(source.device)
        yield from (Frame(source, index, *frame) for index, frame in enumerate(frames))
