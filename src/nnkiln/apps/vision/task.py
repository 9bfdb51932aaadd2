"""A model with all that is needed to ask it about a picture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from nnkiln.apps.samples import Data, Numbers, Preprocessing, Samples, read_samples
from nnkiln.apps.vision.class_names import read_class_names
from nnkiln.apps.vision.decoders import Classifier, Detector, find_classifier, find_detector
from nnkiln.apps.vision.feeding import Feeding, choose_feeding
from nnkiln.formats.metadata import read_metadata
from nnkiln.ir import Graph
from nnkiln.support.errors import InputError

_COARSEST_SCORE = 0.1


@dataclass(frozen=True)
class Task:
    decoder: Classifier | Detector | None
    labels: tuple[str, ...]
    notices: tuple[str, ...]
    _choose_feeding: Callable[[], Feeding]

    @cached_property
    def feeding(self) -> Feeding:
        """Chosen on first use, since a classifier in firmware need not take pictures."""
        return self._choose_feeding()

    def label(self, index: int) -> str | None:
        return self.labels[index] if 0 <= index < len(self.labels) else None

    def centred(self, part: float) -> Task:
        if not 0 < part <= 1:
            raise InputError(f"--centre cannot be {part:g}", "Give a number above 0, and up to 1.")
        return replace(self, _choose_feeding=lambda: replace(self.feeding, centre=part))


def prepare_task(
    path: Path,
    graph: Graph,
    kind: str | None,
    *,
    decoder: str | None = None,
    labels: Path | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    resize: str | None = None,
) -> Task:
    """`kind` is "classify" or "detect", or None where only the input is of interest."""
    metadata = read_metadata(path)
    notices = list(metadata.notices)
    found: Classifier | Detector | None = None
    if kind == "detect":
        found = find_detector(graph, str(path), metadata, decoder)
    elif kind == "classify":
        found = find_classifier(graph, str(path))
    elif kind is not None:
        raise InputError(f"there is no task {kind!r}", "Choose classify or detect.")
    family = found.kind if isinstance(found, Detector) else ""
    if found and family and found.scores.tensor.quantization:
        notices += _coarseness(found.scores.tensor.scale)
    count = found.class_count if found else None
    names = metadata.labels if count in (None, len(metadata.labels)) else ()
    if labels:
        names = read_class_names(labels, count, family == "ssd")
    # A YOLO wants the same input whether or not we decode its output.
    fed = found if kind else explain_outputs(path, graph)
    yolo = isinstance(fed, Detector) and fed.kind.startswith("yolo")
    feeding = partial(choose_feeding, graph, metadata, yolo, mean, std, resize)
    return Task(found, names, tuple(notices), feeding)


def read_calibration(data: Data, path: Path, graph: Graph, given: Preprocessing) -> Samples:
    """Read samples, with images scaled as `classify` and `detect` would scale them."""
    samples = read_samples(data, graph, given)
    if isinstance(data, Samples) or given.normalizes or samples.sources[0].kind != "image":
        return samples
    feeding = prepare_task(path, graph, None, resize=given.resize).feeding
    feeding.check_scaling()
    return read_samples(data, graph, feeding.preprocessing)


def _coarseness(step: float) -> list[str]:
    advice = "Quantize the model with --split-outputs, so that they do not share the boxes' scale."
    return [f"the scores move in steps of {step:.3g}. {advice}"] * (step > _COARSEST_SCORE)


def explain_outputs(path: Path, graph: Graph) -> Detector | None:
    """The detector that `detect` would take the model for, if any."""
    try:
        return find_detector(graph, str(path), read_metadata(path))
    except InputError:
        return None
