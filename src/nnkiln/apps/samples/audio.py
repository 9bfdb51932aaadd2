"""WAV files, cut into windows of the input's length.

The standard library's reader refuses floats, and before Python 3.12 the header that editors write
for 24 bits.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soxr

from nnkiln.apps.samples.preprocessing import Preprocessing
from nnkiln.apps.samples.source import Source, only_input
from nnkiln.apps.samples.values import Sample, squeezed, wanted
from nnkiln.ir import Array, Graph, Node, Tensor
from nnkiln.ir.ops import Window
from nnkiln.support.errors import InputError

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_BITS = {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}
_UNKNOWN_LENGTH = 2**32 - 1
"""What a recorder leaves in the header when it writes to a pipe."""
_COARSEST_STEP = 0.1
_MOST_CHANNELS = 8
_PIECE = 2**14
_PASSING = ("CAST", "DEQUANTIZE", "PAD", "QUANTIZE", "RESHAPE", "TRANSPOSE")
_SCALING = ("ADD", "DIV", "MUL", "SUB")
_DENSE = ("BATCH_MATMUL", "FULLY_CONNECTED")
_FEATURES = "If it takes features such as a spectrogram, give --front-end, or save them as .npy."


@dataclass(frozen=True)
class _Sound:
    encoding: int
    channels: int
    rate: int
    width: int
    """Bytes in one value."""
    offset: int
    frames: int

    def decode(self, octets: bytes) -> Array:
        """Give a row for each frame, in -1 to 1."""
        if self.encoding == _FLOAT:
            values = np.frombuffer(octets, f"<f{self.width}").astype(np.float64)
        elif self.width == 1:
            values = np.frombuffer(octets, np.uint8) / 128 - 1
        else:
            narrow = np.frombuffer(octets, np.uint8).reshape(-1, self.width)
            values = np.pad(narrow, ((0, 0), (4 - self.width, 0))).view("<i4") / 2**31
        return values.reshape(-1, self.channels)


def open_wav(path: Path, inputs: Sequence[Tensor], preprocessing: Preprocessing) -> Source:
    tensor, sound = only_input(path, inputs), _header(path)
    lengths = squeezed(tensor.shape)
    if len(lengths) > 2 or (len(lengths) == 2 and sound.channels not in lengths):
        raise InputError(
            f"{path} is a waveform of {sound.channels} channel(s), which the model does not take",
            *wanted(inputs),
            _FEATURES,
        )
    if tensor.quantization and not preprocessing.normalizes:
        _check_range(path, tensor)
    mixed = len(lengths) < 2
    window = tensor.size if mixed else tensor.size // sound.channels
    rate = preprocessing.sample_rate or sound.rate
    hop = max(window // 2, 1) if preprocessing.overlapping else window
    frames = round(sound.frames * rate / sound.rate)
    count = -(-max(frames - window, 0) // hop) + 1 if frames else 0
    whole = tensor.dtype.kind == "i" and not tensor.quantization and not preprocessing.normalizes

    def read() -> Iterator[Sample]:
        pieces, held = _pieces(path, sound, rate), np.zeros((0, sound.channels))
        for index in range(count):
            while len(held) < window and (piece := next(pieces, None)) is not None:
                held = np.concatenate([held, piece])
            values = np.pad(held[:window], ((0, max(window - len(held), 0)), (0, 0)))
            held = held[hop:]
            if mixed:
                values = values.mean(1)
            elif lengths[1] != sound.channels:
                values = values.T
            if whole:
                limits = np.iinfo(tensor.dtype)
                values = np.clip(np.rint(values * -limits.min), limits.min, limits.max)
            yield (preprocessing.store(values, tensor, f"sample {index} of {path}"),)

    changes = f"resampled to {rate:,} Hz, " * (rate != sound.rate)
    changes += "mixed to mono and " * (mixed and sound.channels > 1)
    notice = (
        f"sound at {sound.rate:,} Hz is {changes}cut into {'overlapping ' * (hop < window)}windows"
        f" of {window:,} frames, the last filled with silence"
    )
    source = Source(path, count, read, count > 1, notices=(notice,), kind="sound", rate=rate)
    return replace(source, seconds=(hop / rate, window / rate))


def _pieces(path: Path, sound: _Sound, rate: int) -> Iterator[Array]:
    """The whole sound at `rate`, a little at a time."""
    resampler = soxr.ResampleStream(sound.rate, rate, sound.channels, np.float64)
    with path.open("rb") as file:
        file.seek(sound.offset)
        for start in range(0, sound.frames, _PIECE):
            frames = min(_PIECE, sound.frames - start)
            values = sound.decode(file.read(frames * sound.channels * sound.width))
            last = start + frames == sound.frames
            yield values if rate == sound.rate else resampler.resample_chunk(values, last)


def _check_range(path: Path, tensor: Tensor) -> None:
    """Sound swings both ways within -1 to 1. A range that was calibrated on sound is alike."""
    limits = np.iinfo(tensor.dtype)
    low, high = ((end - tensor.zero_point) * tensor.scale for end in (limits.min, limits.max))
    if min(-low, high) < max(-low, high) / 4 or tensor.scale > _COARSEST_STEP:
        raise InputError(
            f"{path} is a waveform from -1 to 1, which the model does not take",
            f"The input {tensor.name!r} runs from {low:.3g} to {high:.3g}.",
            _FEATURES,
            "If it takes sound on another scale, give --std, such as 0.0000305 for 16-bit counts.",
        )


def check_takes_sound(path: Path, graph: Graph) -> None:
    """A flat input that a window slides over in two directions is a spectrogram.

    One that goes to a dense layer nearly always holds features too, but only the user can tell.
    """
    for node in _first_layers(graph, _PASSING):
        window, shape = getattr(node.op, "window", None), node.inputs[0].shape
        if isinstance(window, Window) and min(shape[1:3]) > _MOST_CHANNELS:
            raise InputError(
                f"{path} is a waveform, which the model does not take",
                f"Layer {node.layers[-1]} reads the input as {shape[1]}x{shape[2]} features.",
                _FEATURES,
            )
    for node in _first_layers(graph, _PASSING + _SCALING):
        if node.op.name in _DENSE and not graph.sample_rate:
            raise InputError(
                f"{path} is a waveform, which the model may not take",
                f"The input goes to a dense layer (layer {node.layers[-1]}), as features do.",
                _FEATURES,
                "If it takes the waveform itself, give --sample-rate, with the rate of training.",
            )


def _first_layers(graph: Graph, passing: Sequence[str]) -> Iterator[Node]:
    """The layers that read an input, directly or through those of the `passing` operators."""
    reached = set(graph.inputs)
    for node in graph.nodes:
        if reached.isdisjoint(node.inputs):
            continue
        if node.op.name in passing:
            reached.update(node.outputs)
        else:
            yield node


def _header(path: Path) -> _Sound:
    damaged = InputError(f"{path} is truncated or damaged", "Export the sound again.")
    with path.open("rb") as file:
        start = file.read(12)
        if (start[:4], start[8:]) != (b"RIFF", b"WAVE"):
            raise InputError(f"{path} is not a WAV file", "Export the sound as 16-bit WAV.")
        described = b""
        try:
            while (chunk := struct.unpack("<4sI", file.read(8)))[0] != b"data":
                end = file.tell() + chunk[1] + chunk[1] % 2
                if chunk[0] == b"fmt ":
                    described = file.read(min(chunk[1], 26))
                file.seek(end)
            encoding, channels, rate, bits = struct.unpack_from("<HHI6xH", described)
            if encoding == _EXTENSIBLE:
                (encoding,) = struct.unpack_from("<H", described, 24)
        except struct.error:
            raise damaged from None
        offset = file.tell()
        rest = file.seek(0, os.SEEK_END) - offset
    if bits not in _BITS.get(encoding, ()):
        raise InputError(f"{path} holds compressed sound", "Export it as 16-bit PCM.")
    size = rest if chunk[1] == _UNKNOWN_LENGTH else chunk[1]
    if size > rest or not channels or not rate:
        raise damaged
    return _Sound(encoding, channels, rate, bits // 8, offset, size // (channels * bits // 8))
