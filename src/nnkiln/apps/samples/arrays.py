"""NumPy files and raw binary ones, read a sample at a time. Nothing is unpickled."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from nnkiln.apps.samples.preprocessing import Preprocessing
from nnkiln.apps.samples.source import Source, only_input
from nnkiln.apps.samples.values import Sample, is_stack, squeezed, wanted
from nnkiln.ir import Array, Shape, Tensor
from nnkiln.support.errors import InputError

_NPY, _ZIP = b"\x93NUMPY", b"PK"
# zipfile raises RuntimeError for a password or a method of compression that it lacks.
_DAMAGE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, TokenError)


@dataclass(frozen=True)
class StoredArray:
    path: Path
    member: str | None
    """Its name in an archive."""
    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool = False

    def pieces(self, count: int) -> Iterator[Array]:
        """Give the values, flat, in `count` equal pieces."""
        size = math.prod(self.shape)
        with _damage(self.path), _opened(self.path, self.member) as file:
            file.read(self.offset)
            if self.fortran_order:
                whole = np.frombuffer(file.read(size * self.dtype.itemsize), self.dtype)
                yield from whole.reshape(self.shape, order="F").reshape(count, -1)
                return
            for _ in range(count):
                octets = file.read(size // count * self.dtype.itemsize)
                yield np.frombuffer(octets, self.dtype, size // count)


def is_numpy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_NPY)).startswith((_NPY, _ZIP))


def stored_arrays(path: Path) -> dict[str, StoredArray]:
    """Read the headers of a `.npy` or `.npz` file. The former's one array has no name."""
    if not is_numpy(path):
        raise InputError(
            f"{path} is not a NumPy file" if path.stat().st_size else f"{path} is empty",
            "Save the input with numpy.save or numpy.savez.",
        )
    with _damage(path), path.open("rb") as file:
        if file.read(len(_NPY)) == _NPY:
            return {"": _header(path, None, path.stat().st_size)}
        with zipfile.ZipFile(file) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
        return {m.filename[:-4]: _header(path, m.filename, m.file_size) for m in members}


def open_numpy(path: Path, inputs: Sequence[Tensor], preprocessing: Preprocessing) -> Source:
    arrays = _match(stored_arrays(path), inputs, path)
    counts = sorted({_count(*pair) for pair in zip(arrays, inputs, strict=True)})
    if len(counts) > 1:
        raise InputError(
            f"{path} has {counts[0]} samples for one input and {counts[-1]} for another"
        )
    if not counts:
        raise InputError(f"{path} holds no samples")

    def read() -> Iterator[Sample]:
        for index, pieces in enumerate(zip(*(a.pieces(counts[0]) for a in arrays), strict=True)):
            pairs = zip(pieces, inputs, strict=True)
            yield tuple(preprocessing.adapt(*pair, f"sample {index} of {path}") for pair in pairs)

    stacked = bool(is_stack(arrays[0].shape, inputs[0]))
    batchless = len(arrays[0].shape) - stacked < len(inputs[0].shape)
    return Source(path, counts[0], read, stacked, batchless)


def open_raw(path: Path, inputs: Sequence[Tensor], preprocessing: Preprocessing) -> Source:
    """Samples of the input's own type, little-endian, one after another."""
    tensor, size = only_input(path, inputs), path.stat().st_size
    count, rest = divmod(size, tensor.nbytes)
    if rest:
        raise InputError(
            f"sample {count} of {path} is cut short: it has {rest:,} of {tensor.nbytes:,} bytes",
            *wanted(inputs),
            "A raw file holds whole samples of that type, one after another.",
        )
    array = StoredArray(path, None, 0, (count, tensor.size), tensor.dtype.newbyteorder("<"))

    def read() -> Iterator[Sample]:
        for index, piece in enumerate(array.pieces(count)):
            yield (preprocessing.adapt(piece, tensor, f"sample {index} of {path}"),)

    notice = f"raw files are read as little-endian {tensor.dtype}, the input's type"
    return Source(path, count, read, count > 1, notices=(notice,))


@contextmanager
def _opened(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    if member is None:
        with path.open("rb") as file:
            yield file
    else:
        with zipfile.ZipFile(path) as archive, archive.open(member) as part:
            yield part


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{path} is truncated or damaged", f"{error}") from error


def _header(path: Path, member: str | None, size: int) -> StoredArray:
    npy = np.lib.format
    with _opened(path, member) as file:
        first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
        offset = file.tell()
    if not dtype.hasobject and not 0 <= math.prod(shape) * dtype.itemsize <= size - offset:
        raise ValueError(f"It ends before its array of shape {shape} does.")
    return StoredArray(path, member, offset, shape, dtype, fortran_order)


def _count(array: StoredArray, tensor: Tensor) -> int:
    if array.dtype.hasobject:
        raise InputError(
            f"{array.path} holds Python objects rather than numbers",
            "Samples that differ in shape are saved so. Give them all the input's shape.",
            *wanted([tensor]),
        )
    if 0 in array.shape:
        return 0
    stacked = is_stack(array.shape, tensor)
    if stacked is not None:
        return array.shape[0] if stacked else 1
    lengths = sorted(squeezed(tensor.shape))
    permuted = lengths in (sorted(squeezed(array.shape)), sorted(squeezed(array.shape[1:])))
    raise InputError(
        f"{array.path} holds an array of shape {array.shape}, so sample 0 does not fit the model",
        *wanted([tensor]),
        "Its axes are in another order: rearrange them with numpy.transpose."
        if permuted
        else "Give one sample of that shape, or several along a new first axis.",
    )


def _match(
    arrays: Mapping[str, StoredArray], inputs: Sequence[Tensor], path: Path
) -> list[StoredArray]:
    """Choose an array for each input: by name, or else the one array whose shape suits."""
    for keys in (
        [f"input{index}" for index in range(len(inputs))],
        [tensor.name for tensor in inputs],
    ):
        if len(set(keys)) == len(keys) and all(key in arrays for key in keys):
            return [arrays[key] for key in keys]
    if len(arrays) == len(inputs) and all(re.fullmatch(r"(arr_\d+)?", key) for key in arrays):
        return list(arrays.values())
    suited = [
        [key for key in arrays if is_stack(arrays[key].shape, tensor) is not None]
        for tensor in inputs
    ]
    if all(len(keys) == 1 for keys in suited) and len({keys[0] for keys in suited}) == len(inputs):
        return [arrays[key] for (key,) in suited]
    if len(inputs) == 1 and ("x" in arrays or len(arrays) == 1):
        return [arrays.get("x") or next(iter(arrays.values()))]
    held = "; ".join(f"{key} {each.dtype} {each.shape}".strip() for key, each in arrays.items())
    raise InputError(
        f"cannot tell which array in {path} is for which input",
        f"It holds {held or 'no arrays'}.",
        *wanted(inputs),
        "Name the arrays of a .npz file input0, input1 and so on.",
    )
