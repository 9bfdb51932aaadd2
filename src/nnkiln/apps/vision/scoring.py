"""Accuracy, or precision and recall, counted frame by frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnkiln.apps import samples
from nnkiln.apps.samples.labels import read_labels
from nnkiln.apps.samples.source import Source as SampleFile
from nnkiln.apps.vision.answers import Answer, overlaps
from nnkiln.apps.vision.sources import Frame, Source
from nnkiln.apps.vision.task import Task
from nnkiln.apps.vision.truth import read_true_boxes
from nnkiln.support.errors import InputError

MATCHING_IOU = 0.5


class Accuracy:
    def __init__(self, path: Path, sources: Sequence[Source], offset: int, task: Task) -> None:
        _refuse_video(sources)
        counts = [1 if each.samples is None else len(each.samples) for each in sources]
        files = (
            SampleFile(source.path.absolute(), count, lambda: iter(()), False)
            for source, count in zip(sources, counts, strict=True)
        )
        classes = read_labels(path, samples.Samples(tuple(files), True)) + offset
        limit = task.decoder and task.decoder.class_count
        assert limit
        for stray in classes[(classes < 0) | (classes >= limit)]:
            raise InputError(
                f"{path} gives the class {stray}, and the model's are 0 to {limit - 1}",
                "If it counts from another number, see --truth-offset.",
            )
        self._classes = dict(zip(sources, np.split(classes, np.cumsum(counts)[:-1]), strict=True))
        self._offset = offset
        self._errors: Counter[int | None] = Counter()
        """By how much the best class was off."""
        self._listed = 0

    def add(self, frame: Frame, answers: Sequence[Answer]) -> None:
        true = int(self._classes[frame.source][frame.index])
        self._errors[answers[0].index - true if answers else None] += 1
        self._listed += any(answer.index == true for answer in answers)

    def summary(self) -> dict[str, object]:
        count, correct = self._errors.total(), self._errors[0]
        return {
            "samples": count,
            "correct": correct,
            "accuracy": _ratio(correct, count),
            "correct_in_top": self._listed,
            "accuracy_in_top": _ratio(self._listed, count),
        }

    def warnings(self) -> list[str]:
        return [
            f"--truth-offset {self._offset + shift} would make {self._errors[shift]} correct: "
            "perhaps only one of the model and the truth counts a background class"
            for shift in (-1, 1)
            if self._errors[shift] > max(2 * self._errors[0], self._errors.total() / 4, 2)
        ]


class Matches:
    """From the best down, a detection takes the free true box of its class that it most overlaps.

    True boxes of classes that the model does not have are not counted.
    """

    def __init__(self, path: Path, sources: Sequence[Source], offset: int, task: Task) -> None:
        _refuse_video(sources)
        self._boxes = read_true_boxes(path, sources, task.labels)
        self._offset, self._task = offset, task
        self._found, self._true, self._correct = Counter[int](), Counter[int](), Counter[int]()

    def add(self, frame: Frame, answers: Sequence[Answer]) -> None:
        table = self._boxes[frame.source]
        classes = table[:, 0].astype(int) + self._offset
        boxes = table[:, 1:] * (frame.size * 2)
        limit = (self._task.decoder and self._task.decoder.class_count) or len(self._task.labels)
        free = (classes >= 0) & (classes < (limit or np.inf))
        self._true.update(classes[free].tolist())
        for answer in answers:
            self._found[answer.index] += 1
            shares = overlaps(np.array(answer.box), boxes) * (free & (classes == answer.index))
            if shares.max(initial=0) >= MATCHING_IOU:
                free[shares.argmax()] = False
                self._correct[answer.index] += 1

    def summary(self) -> dict[str, object]:
        tallies = self._found, self._true, self._correct
        classes = [
            {"class": index, "label": self._task.label(index)}
            | _figures(*(tally[index] for tally in tallies))
            for index in sorted(self._found | self._true)
        ]
        return _figures(*(tally.total() for tally in tallies)) | {"classes": classes}

    def warnings(self) -> list[str]:
        return []


def _figures(found: int, true: int, correct: int) -> dict[str, object]:
    return {
        "found": found,
        "true": true,
        "correct": correct,
        "precision": _ratio(correct, found),
        "recall": _ratio(correct, true),
    }


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _refuse_video(sources: Sequence[Source]) -> None:
    for source in sources:
        if source.moves:
            raise InputError(f"--truth is for images, and {source.path} is a {source.kind}")
