"""Classify a recording of any length, window by window."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from nnkiln.apps.samples import Preprocessing, Samples, read_samples
from nnkiln.apps.vision.answers import Answer, best_classes
from nnkiln.apps.vision.decoders import Classifier
from nnkiln.execute.devices import Device
from nnkiln.ir import Graph


@dataclass(frozen=True)
class Heard:
    start: float
    end: float
    """In seconds."""
    answers: list[Answer]


def open_recording(path: Path, graph: Graph, given: Preprocessing) -> Samples:
    """Windows overlap by half, so that a word on the edge of one is whole in another.

    A model with state must hear each sample once.
    """
    return read_samples(path, graph, replace(given, overlapping=not graph.state))


def listen(device: Device, recording: Samples, classifier: Classifier, top: int) -> Iterator[Heard]:
    (source,) = recording.sources
    device.reset()
    for sample, (start, end) in zip(recording, source.times, strict=True):
        yield Heard(start, end, best_classes(classifier, device.run(*sample), top))


def merged(windows: Iterable[Heard]) -> Iterator[Heard]:
    """Neighbours with the same best class become one, with the answers of the surest."""
    for _, run in groupby(windows, lambda each: [answer.index for answer in each.answers[:1]]):
        alike = list(run)
        surest = max(alike, key=lambda each: [answer.score for answer in each.answers[:1]])
        yield Heard(alike[0].start, alike[-1].end, surest.answers)
