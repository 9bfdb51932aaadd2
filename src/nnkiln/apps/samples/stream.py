"""A file or a folder of samples, as one stream."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nnkiln.apps.samples.arrays import is_numpy, open_numpy, open_raw
from nnkiln.apps.samples.audio import check_takes_sound, open_wav
from nnkiln.apps.samples.images import SUFFIXES, is_image, open_image
from nnkiln.apps.samples.preprocessing import Preprocessing
from nnkiln.apps.samples.source import Source, check_alike
from nnkiln.apps.samples.tables import open_table
from nnkiln.apps.samples.values import Sample, is_stack, wanted
from nnkiln.ir import Array, Graph, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.loading import reading

Data = str | os.PathLike[str] | Iterable[Sequence[ArrayLike] | Array]
"""A file, a folder, or samples. Each has an array for each input, or is the only input's array."""

_Reader = Callable[[Path, Sequence[Tensor], Preprocessing], Source]
_READERS: dict[str, _Reader] = {
    **dict.fromkeys((".npy", ".npz"), open_numpy),
    **dict.fromkeys(SUFFIXES, open_image),
    ".wav": open_wav,
    **dict.fromkeys((".bin", ".raw", ".y"), open_raw),
    **dict.fromkeys((".csv", ".tsv"), open_table),
}
"""In a folder with as many files for two readers, the earlier one wins."""
_KINDS = "Give .npy, .npz, .csv, .wav, .bin or image files."
_MOST_NAMED = 5


@dataclass(frozen=True)
class Origin:
    path: Path
    index: int

    def __str__(self) -> str:
        return f"sample {self.index} of {self.path}"


@dataclass(frozen=True)
class Samples:
    """Each pass over them reads the files again, and holds one sample at a time."""

    sources: tuple[Source, ...]
    stacked: bool
    notices: tuple[str, ...] = ()

    def __len__(self) -> int:
        return sum(source.count for source in self.sources)

    def __iter__(self) -> Iterator[Sample]:
        for source in self.sources:
            with reading(source.path):
                yield from source.read()

    def origins(self) -> Iterator[Origin]:
        return (Origin(each.path, index) for each in self.sources for index in range(each.count))

    def arrange(self, results: Sequence[Array]) -> Array:
        """Put one result for each sample into the form that the samples had."""
        stack = np.stack(results)
        if all(source.batchless for source in self.sources) and stack.shape[1:2] == (1,):
            stack = stack[:, 0]
        return stack if self.stacked else stack[0]


def read_samples(
    data: Data, model: Graph | Sequence[Tensor], preprocessing: Preprocessing | None = None
) -> Samples:
    """Open a file, or those in a folder and below it in order of name, and check that they suit.

    Given only the model's inputs, and not its graph, it checks only their shapes and ranges.
    """
    inputs = model.inputs if isinstance(model, Graph) else model
    preprocessing = preprocessing or Preprocessing()
    if isinstance(model, Graph):
        preprocessing = replace(preprocessing, sample_rate=model.sample_rate)
    if isinstance(data, Samples):
        return data
    if not isinstance(data, str | os.PathLike):
        return Samples((_in_memory(data, inputs, preprocessing),), True)
    path = Path(data)
    with reading(path):
        if path.is_dir():
            sources, skipped = _open_folder(path, inputs, preprocessing)
        else:
            sources, skipped = [_reader(path)(path, inputs, preprocessing)], []
    for source in sources:
        if not source.count:
            raise InputError(f"{source.path} holds no samples: it is empty")
    if isinstance(model, Graph) and sources[0].kind == "sound":
        check_takes_sound(sources[0].path, model)
    notices = [*dict.fromkeys(notice for source in sources for notice in source.notices)]
    if skipped:
        names = ", ".join(str(file.relative_to(path)) for file in skipped[:_MOST_NAMED])
        more = f" and {len(skipped) - _MOST_NAMED:,} more" * (len(skipped) > _MOST_NAMED)
        notices.append(f"skipped {names}{more} in {path}: not the same kind of file as the rest")
    return Samples(tuple(sources), path.is_dir() or sources[0].stacked, tuple(notices))


def files_below(folder: Path) -> list[Path]:
    """Hidden files and folders are left out, such as those that macOS adds to an archive."""
    return sorted(
        file
        for file in folder.rglob("*")
        if file.is_file() and not any(p.startswith(".") for p in file.relative_to(folder).parts)
    )


def _reader(path: Path) -> _Reader:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a device or a pipe", "Save the samples in a file.")
    suffix = path.suffix.lower()
    if suffix in _READERS or suffix == ".txt":
        return _READERS.get(suffix, open_table)
    if suffix in (".xls", ".xlsx", ".ods"):
        raise InputError(f"{path} is a spreadsheet", "Save it as CSV UTF-8.")
    if not is_numpy(path):
        raise InputError(f"{path} is not a kind of sample file that can be read", _KINDS)
    return open_numpy


def _open_folder(
    folder: Path, inputs: Sequence[Tensor], preprocessing: Preprocessing
) -> tuple[list[Source], list[Path]]:
    """Read the commonest kind of file, so that a list of labels is not taken for samples."""
    readers = {file: _READERS.get(file.suffix.lower()) for file in files_below(folder)}
    commonest = max(_READERS.values(), key=Counter(readers.values()).__getitem__)
    sources, skipped = [], []
    for file, reader in readers.items():
        if reader is commonest and (reader is not open_image or is_image(file)):
            sources.append(commonest(file, inputs, preprocessing))
        else:
            skipped.append(file)
    if not sources:
        raise InputError(f"{folder} holds no samples", _KINDS)
    check_alike(sources)
    return sources, skipped


def _in_memory(
    data: Iterable[Sequence[ArrayLike] | Array],
    inputs: Sequence[Tensor],
    preprocessing: Preprocessing,
) -> Source:
    if isinstance(data, np.ndarray) and inputs and is_stack(data.shape, inputs[0]) is False:
        data = [data]
    given = data if isinstance(data, np.ndarray | Sequence) else list(data)

    def read() -> Iterator[Sample]:
        for index, item in enumerate(given):
            where = f"sample {index} of the data"
            bare = isinstance(item, np.ndarray | np.generic) and len(inputs) == 1
            arrays = [np.asarray(item)] if bare else [np.asarray(each) for each in item]
            if len(arrays) != len(inputs):
                raise InputError(f"{where} has {len(arrays)} array(s)", *wanted(inputs))
            pairs = list(zip(arrays, inputs, strict=True))
            for array, tensor in pairs:
                if array.size != tensor.size or is_stack(array.shape, tensor) is None:
                    raise InputError(f"{where} has the shape {array.shape}", *wanted([tensor]))
            yield tuple(preprocessing.adapt(*pair, where) for pair in pairs)

    return Source(Path("the data"), len(given), read, True)
