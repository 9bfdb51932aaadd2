"""Turn a model's outputs into its best classes, or into boxes with no duplicates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.apps.samples.images import Placement
from nnkiln.apps.vision.decoders import LARGEST_FRACTION, Classifier, Detector, Fields
from nnkiln.ir import Array
from nnkiln.ir.ops.conversion import dequantize_values
from nnkiln.support.errors import InputError

Box = tuple[float, ...]
"""Left, top, right and bottom."""

_HIGHEST_SCORE = 2.0
"""Well above what rounding can make of a probability."""


@dataclass(frozen=True)
class Answer:
    index: int
    """The class."""
    score: float
    box: Box | None = None


def best_classes(classifier: Classifier, outputs: Sequence[Array], top: int) -> list[Answer]:
    """The highest score comes first, and among equals the lower class."""
    (scores,) = _reals(classifier.scores, outputs)
    return [Answer(int(index), float(scores[index])) for index in _falling(scores)[:top]]


def detections(
    detector: Detector, outputs: Sequence[Array], threshold: float, iou: float, top: int
) -> list[Answer]:
    """Give boxes in the input's pixels, best first.

    A candidate counts for its best class alone. It is dropped if it overlaps a better one of that
    class by more than `iou`.
    """
    stored = detector.scores.stored(outputs)
    if detector.filled:
        stored = stored[: int(np.clip(_reals(detector.filled, outputs).item(), 0, len(stored)))]
    scores = dequantize_values(stored.max(1), detector.scores.tensor)
    if (scores > _HIGHEST_SCORE).any():
        raise InputError(
            f"the outputs do not fit the decoder {detector.kind}",
            f"A score is {np.nanmax(scores):g}, which is no probability. See --decoder.",
        )
    rows = np.flatnonzero(scores >= np.float32(threshold))
    rows = rows[_falling(scores[rows])]
    classes = stored[rows].argmax(1)
    if detector.classes:
        classes = np.rint(_reals(detector.classes, outputs, rows)[:, 0])
    boxes = _corners(detector, _reals(detector.boxes, outputs, rows))
    waiting = np.arange(len(rows))
    found: list[Answer] = []
    while waiting.size and len(found) < top:
        best, waiting = waiting[0], waiting[1:]
        box = tuple(boxes[best].tolist())
        found.append(Answer(int(classes[best]), float(scores[rows[best]]), box))
        if detector.suppresses:
            same = classes[waiting] == classes[best]
            waiting = waiting[~(same & (overlaps(boxes[best], boxes[waiting]) > iou))]
    return found


def overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. It is 0 for boxes with no area."""
    sides = np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2])
    shared = np.maximum(sides, 0).prod(1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0))


def in_picture(answer: Answer, placement: Placement, size: tuple[int, int]) -> Answer:
    """Undo the resizing, and cut the box to the picture."""
    corners = (np.reshape(answer.box or (), (2, 2)) - placement.offset) / placement.scale
    return Answer(answer.index, answer.score, tuple(np.clip(corners, 0, size).ravel().tolist()))


def _corners(detector: Detector, boxes: Array) -> Array:
    in_pixels = (boxes > LARGEST_FRACTION).any(1, keepdims=True)
    if detector.kind == "yolo":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    elif detector.kind == "ssd":
        boxes = boxes[:, [1, 0, 3, 2]]
    sides = np.array([detector.input.width, detector.input.height] * 2, np.float32)
    return np.nan_to_num(np.where(in_pixels, boxes, boxes * sides))


def _reals(fields: Fields, outputs: Sequence[Array], rows: Array | slice = slice(None)) -> Array:
    return dequantize_values(fields.stored(outputs)[rows], fields.tensor)


def _falling(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
