"""The last layer of an SSD from Caffe, which lists what it finds in rows of seven floats."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln.formats.limits import MAX_ANCHORS, MAX_DETECTIONS, check_limit
from nnkiln.formats.network.movement import concatenate
from nnkiln.formats.network.values import Value, clip, where
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir import Array
from nnkiln.ir.ops.detection import DetectionPostProcess


@dataclass(frozen=True)
class Suppression:
    background: int
    """The class that is never listed, or -1."""
    threshold: float
    """A score must be above it."""
    overlap: float
    candidates: int
    """How many of each class's best boxes are considered, or -1 for all."""
    kept: int
    """Of all classes together, or -1."""


def anchor_grid(
    cells: tuple[int, int], steps: Array, offset: float, sizes: Array, image: Array
) -> Array:
    """A box of each size round each of the (rows, columns) cells, in fractions of the image.

    Give rows of x, y, width and height. `steps`, `sizes` and `image` are in pixels, width first.
    """
    check_limit(cells[0] * cells[1] * len(sizes), MAX_ANCHORS, "prior boxes")
    centres = (np.indices(cells)[::-1].reshape(2, -1, 1).transpose(1, 2, 0) + offset) * steps
    return np.concatenate(np.broadcast_arrays(centres / image, sizes / image), 2).reshape(-1, 4)


def detection_output(
    offsets: Value,
    scores: Value,
    anchors: Array,
    variances: Array,
    rules: Suppression,
    numbered: bool = False,
    clipped: bool = False,
) -> Value:
    """Give (1, 1, rows, 7): index, class, score, left, top, right and bottom, best first.

    `offsets` and `scores` are (1, boxes, fields). `anchors` and `variances` have x, y, width and
    height for each box. The index is 0, or the row's own if `numbered`. An unused row is all -1.
    """
    if rules.background not in (0, -1):
        raise UnsupportedError(f"with class {rules.background} as the background")
    first = rules.background + 1
    boxes, classes = len(anchors), scores.shape[-1] - first
    if not (0 < rules.overlap <= 1 and np.isfinite(rules.threshold)):
        raise ValueError(f"its thresholds are {rules.threshold:g} and {rules.overlap:g}")
    if not (np.isfinite(anchors).all() and ((variances > 1e-6) & (variances < 1e6)).all()):
        raise ValueError("its prior boxes must be finite, and their variances positive")
    candidates = rules.candidates if 0 <= rules.candidates < boxes else None
    rows = rules.kept if rules.kept >= 0 else (candidates or boxes) * classes
    if min(boxes, classes, rows) < 1 or candidates == 0:
        raise ValueError("it has no boxes or no classes, or keeps none")
    check_limit(rows, MAX_DETECTIONS, "rows in its list of detections")
    if (variances != variances[0]).any():
        offsets, variances = offsets * variances, np.ones_like(variances)
    op = DetectionPostProcess(
        classes=classes,
        detections=rows,
        labels=1,
        per_class=rows,
        least_score=float(np.nextafter(np.float32(rules.threshold), np.float32(np.inf))),
        most_overlap=float(np.float32(rules.overlap)),
        # The operator treats both axes alike, so with x first its corners have x first.
        divisors=tuple(float(np.float32(1 / each)) for each in variances[0]),
        candidates=candidates,
    )
    operands = [offsets.laid(), scores.laid(), offsets.constant(anchors).laid()]
    corners, labels, best, count = (
        Value.of(offsets.network, tensor) for tensor in offsets.network.add(op, operands)
    )
    places = np.arange(rows).reshape(1, rows, 1)
    columns = [
        corners.constant(places * numbered),
        labels.unsqueeze(2) + first,
        best.unsqueeze(2),
        clip(corners, 0, 1) if clipped else corners,
    ]
    return where(count > places, concatenate(columns, 2), -1).unsqueeze(0)
