"""Keep some samples out of calibration, and judge the result on those."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from nnkiln.apps.samples import Origin, Sample, Samples
from nnkiln.ir import Array, Graph
from nnkiln.quantizer.evaluation import Accuracy, Comparison, is_classifier, predict_classes

FEWEST_SAMPLES = 20
_ONE_IN = 5


@dataclass(frozen=True)
class Subset(Samples):
    chosen: Array = field(kw_only=True)
    """A flag for each sample of the sources."""

    def __len__(self) -> int:
        return int(self.chosen.sum())

    def __iter__(self) -> Iterator[Sample]:
        return compress(super().__iter__(), self.chosen)

    def origins(self) -> Iterator[Origin]:
        return compress(super().origins(), self.chosen)


@dataclass(frozen=True)
class HeldOut:
    samples: int
    error: float
    """Of the worst output."""
    agreement: float | None
    """For a classifier, the share of the samples to which it gives the original's class."""
    accuracy: Accuracy | None


def hold_out(samples: Samples, graph: Graph) -> tuple[Samples, Subset | None]:
    """Keep a fifth out: the last, if state carries through them, and otherwise a seeded draw."""
    count = len(samples)
    if count < FEWEST_SAMPLES:
        return samples, None
    order = np.arange(count)[::-1] if graph.state else np.random.default_rng(0).permutation(count)
    out = order < count // _ONE_IN
    return Subset(samples.sources, True, chosen=~out), Subset(samples.sources, True, chosen=out)


def judge(
    original: Graph, written: Graph, comparison: Comparison, held: Subset, labels: Array | None
) -> HeldOut:
    error = max(each.error for each in comparison.output_errors(written))
    if labels is None and not is_classifier(original):
        return HeldOut(len(held), error, None, None)
    classes = predict_classes(original, written, held)
    accuracy = None if labels is None else Accuracy.of(classes, labels[held.chosen])
    return HeldOut(len(held), error, float(np.mean(classes[:, 0] == classes[:, 1])), accuracy)
