"""An SSD's last step: decode boxes from their anchors, and suppress those that overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor


@dataclass(frozen=True)
class DetectionPostProcess(Operator):
    """From offsets, scores and anchors to corners, classes, scores and a count, all float32.

    Among equal scores the lower class comes first, then the lower box. Unused places hold 0.
    """

    name = "TFLite_Detection_PostProcess"

    classes: int
    """The last this many scores of a box count; one more is the background's."""
    detections: int
    labels: int
    """Places in the outputs for each box, which fast suppression fills with its best classes."""
    per_class: int | None
    """For regular suppression, class by class, the most that each may keep. None for fast."""
    least_score: float
    most_overlap: float
    divisors: tuple[float, ...]
    """For the offsets: y, x, height and width."""
    candidates: int | None = None
    """For regular suppression as Caffe does it, how many of each class's best boxes count."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        offsets, scores, anchors = (tensor.shape for tensor in inputs)
        suits = (
            len(offsets) == len(scores) == 3
            and offsets[:2] == scores[:2] == (1, offsets[1])
            and anchors == (offsets[1], 4)
            and offsets[2] >= 4
            and scores[2] - self.classes in (0, 1)
        )
        if not suits:
            raise ValueError(
                f"boxes {offsets}, scores {scores} and anchors {anchors} "
                f"do not suit {self.classes} classes"
            )
        places = self.detections * self.labels
        return (1, places, 4), (1, places), (1, places), (1,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        with np.errstate(all="ignore"):
            offsets, scores, anchors = (
                (value.astype(np.float32) - tensor.zero_point) * np.float32(tensor.scale)
                for value, tensor in zip(values, node.inputs, strict=True)
            )
            corners = self._corners(offsets[0, :, :4], anchors)
            found = self._find(corners, scores[0, :, -self.classes :])
        results = [np.zeros(tensor.shape, np.float32) for tensor in node.outputs]
        for place, (box, label) in found.items():
            results[0][0, place], results[1][0, place] = corners[box], label
            results[2][0, place] = scores[0, box, label - self.classes]
        results[3][0] = len(found) // (1 if self.per_class else min(self.labels, self.classes))
        return tuple(results)

    def effort(self, node: Node) -> float:
        return (node.inputs[1].size + 1000 * self.classes) * self.detections * 20

    def _corners(self, offsets: Array, anchors: Array) -> Array:
        relative = offsets.astype(np.float64) / self.divisors
        centres = (relative[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
        halves = (np.exp(relative[:, 2:]) * anchors[:, 2:] / 2).astype(np.float32)
        return np.hstack([centres - halves, centres + halves])

    def _find(self, corners: Array, scores: Array) -> dict[int, tuple[int, int]]:
        """The box and the class for each place in the outputs."""
        if self.per_class is None:
            boxes = self._survivors(corners, scores.max(1), self.detections)
            return {
                number * self.labels + rank: (box, int(label))
                for number, box in enumerate(boxes)
                for rank, label in enumerate(_falling(scores[box])[: self.labels])
            }
        most = min(self.per_class, self.detections)
        pairs = [
            (box, label)
            for label in range(self.classes)
            for box in self._survivors(corners, scores[:, label], most)
        ]
        return dict(enumerate(sorted(pairs, key=lambda pair: -scores[pair])[: self.detections]))

    def _survivors(self, corners: Array, scores: Array, most: int) -> list[int]:
        waiting = _falling(scores)[: self.candidates]
        waiting = waiting[scores[waiting] >= self.least_score]
        areas = (corners[:, 2:] - corners[:, :2]).prod(1)
        kept: list[int] = []
        while waiting.size and len(kept) < most:
            best, waiting = waiting[0], waiting[1:]
            kept.append(int(best))
            starts = np.maximum(corners[waiting, :2], corners[best, :2])
            ends = np.minimum(corners[waiting, 2:], corners[best, 2:])
            shared = np.maximum(ends - starts, 0).prod(1)
            overlaps = shared / (areas[waiting] + areas[best] - shared)
            waiting = waiting[~((shared > 0) & (overlaps > self.most_overlap))]
        return kept


def _falling(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
