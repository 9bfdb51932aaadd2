"""Read a front end's TOML file, with the defaults of the library that it is like."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, get_args

from nnkiln.ir.ops.fourier import LONGEST_TRANSFORM
from nnkiln.support.errors import InputError
from nnkiln.support.loading import read_text
from nnkiln.support.toml import Table, parse_toml

VERSION = 1
MOST_HERTZ = 1_000_000

Library = Literal["tensorflow", "librosa", "torchaudio"]
Features = Literal["spectrogram", "mel", "log-mel", "mfcc"]
Window = Literal["hann", "hamming", "blackman", "rectangular"]
Padding = Literal["zeros", "reflect"]
MelScale = Literal["htk", "slaney"]
MelNorm = Literal["none", "slaney"]
Scale = Literal["unit", "peak", "int16"]

_LARGEST_FILE = 256 << 10
_MOST_SAMPLES, _MOST_MELS = 1 << 22, 1024

_DEFAULTS: Mapping[Library, Mapping[str, Any]] = {
    "tensorflow": {"power": 1, "mels": 20, "low_hz": 125, "high_hz": 3800, "centre": False},
    "librosa": {"fft": 2048, "coefficients": 20, "mel_scale": "slaney", "mel_norm": "slaney"},
    "torchaudio": {"fft": 400, "coefficients": 40, "padding": "reflect"},
}
_TOP_DB = 80
_NEEDS = {
    "mel": ("mels", "low_hz", "high_hz", "mel_scale", "mel_norm"),
    "log-mel": ("log_offset",),
    "mfcc": ("coefficients",),
}
"""The keys that mean nothing for features that come before these."""


@dataclass(frozen=True)
class Description:
    """docs/audio.md explains each."""

    like: Library
    features: Features
    sample_rate: int
    samples: int | None
    scale: Scale
    pre_emphasis: float
    centre: bool
    padding: Padding
    frame: int
    hop: int
    fft: int
    window: Window
    periodic: bool
    power: int
    mels: int
    low_hz: float
    high_hz: float
    mel_scale: MelScale
    mel_norm: MelNorm
    decibels: bool
    top_db: float
    log_offset: float | None
    coefficients: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def width(self) -> int:
        """The features in a frame."""
        widths = {"spectrogram": self.fft // 2 + 1, "mfcc": self.coefficients}
        return widths.get(self.features, self.mels)


def read_description(path: Path) -> Description:
    return parse_toml(read_text(path, _LARGEST_FILE), str(path), VERSION, _description)


def _description(entries: dict[str, Any]) -> Description:
    if "center" in entries and "centre" not in entries:
        entries["centre"] = entries.pop("center")
    table = Table(entries, "", ["version", *(each.name for each in fields(Description))])
    table.require("version", "like", "features", "sample_rate")
    like: Library = table.choice("like", get_args(Library), "tensorflow")
    features: Features = table.choice("features", get_args(Features), "mfcc")
    usual = _DEFAULTS[like]
    for stage in get_args(Features)[get_args(Features).index(features) + 1 :]:
        for key in filter(entries.__contains__, _NEEDS[stage]):
            table.refuse(key, f'does not apply to features = "{features}"')

    def whole(key: str, default: int, most: int, least: int = 1) -> int:
        return int(_number(table, key, (int,), usual.get(key, default), least, most))

    def real(key: str, default: float, least: float, most: float) -> float:
        return _number(table, key, (int, float), usual.get(key, default), least, most)

    def flag(key: str, default: bool) -> bool:
        given = table.value(key, (bool,), "true or false")
        return bool(usual.get(key, default) if given is None else given)

    if like == "tensorflow":
        table.require("frame", "hop")
    rate = whole("sample_rate", 0, MOST_HERTZ)
    given_frame = whole("frame", 2, LONGEST_TRANSFORM, 2)
    fft = whole("fft", 1 << (given_frame - 1).bit_length(), LONGEST_TRANSFORM, 2)
    frame = whole("frame", fft, LONGEST_TRANSFORM, 2)
    if frame > fft:
        table.refuse("frame", f"is {frame}, which is longer than the fft of {fft}")
    low, high = real("low_hz", 0, 0, math.inf), real("high_hz", rate / 2, 0, math.inf)
    if features != "spectrogram" and high > rate / 2:
        table.refuse("high_hz", f"is {high:g}, which is above half the sample rate, {rate / 2:g}")
    if low >= high:
        table.refuse("low_hz", f"is {low:g}, which is not below high_hz, {high:g}")
    mels, logarithmic = whole("mels", 128, _MOST_MELS), features in ("log-mel", "mfcc")
    coefficients = whole("coefficients", mels, _MOST_MELS)
    if features == "mfcc" and coefficients > mels:
        table.refuse("coefficients", f"is {coefficients}, which is more than the {mels} mels")
    decibels = flag(
        "decibels", logarithmic and like != "tensorflow" and "log_offset" not in entries
    )
    if decibels and "log_offset" in entries:
        table.refuse("log_offset", "is for the natural logarithm, and decibels is true")
    if "top_db" in entries and not decibels:
        table.refuse("top_db", "needs decibels = true")
    limited = like == "librosa" or (like, features) == ("torchaudio", "mfcc")
    described = Description(
        like=like,
        features=features,
        sample_rate=rate,
        samples=whole("samples", 1, _MOST_SAMPLES) if "samples" in entries else None,
        scale=table.choice("scale", get_args(Scale), "unit"),
        pre_emphasis=real("pre_emphasis", 0, 0, 1),
        centre=flag("centre", True),
        padding=table.choice("padding", get_args(Padding), usual.get("padding", "zeros")),
        frame=frame,
        hop=whole("hop", 512 if like == "librosa" else frame // 2, _MOST_SAMPLES),
        fft=fft,
        window=table.choice("window", get_args(Window), "hann"),
        periodic=flag("periodic", True),
        power=whole("power", 2, 2),
        mels=mels,
        low_hz=low,
        high_hz=high,
        mel_scale=table.choice("mel_scale", get_args(MelScale), usual.get("mel_scale", "htk")),
        mel_norm=table.choice("mel_norm", get_args(MelNorm), usual.get("mel_norm", "none")),
        decibels=decibels,
        top_db=real("top_db", _TOP_DB if limited else math.inf, 0, math.inf),
        log_offset=real("log_offset", 1e-6, 1e-30, 1e30) if logarithmic and not decibels else None,
        coefficients=coefficients,
        mean=_numbers(table, "mean", 0),
        std=_numbers(table, "std", 1),
    )
    for key, values in (("mean", described.mean), ("std", described.std)):
        if len(values) not in (1, described.width):
            table.refuse(key, f"has {len(values)} numbers, and a frame {described.width} features")
    if min(described.std) <= 0:
        raise InputError(f"std must be above 0, not {min(described.std):g}")
    return described


def _number(
    table: Table, key: str, kinds: tuple[type, ...], default: float, least: float, most: float
) -> float:
    given = table.value(key, kinds, "a number" if float in kinds else "a whole number")
    if given is not None and not least <= given <= most:
        table.refuse(key, f"cannot be {given}", f"Give {least:g} to {most:g}.")
    return float(default if given is None else given)


def _numbers(table: Table, key: str, default: float) -> tuple[float, ...]:
    given = table.value(key, (int, float, list), "a number, or a list of them")
    values = [default] if given is None else given if isinstance(given, list) else [given]
    if not all(type(each) in (int, float) and abs(each) < 1e30 for each in values):
        table.refuse(key, "must hold only finite numbers")
    return tuple(values)
