"""Detectors' outputs with known contents, and a plain decoder to hold ours against."""

from pathlib import Path

import numpy as np

from nnkiln.apps.vision.task import prepare_task
from nnkiln.ir import Graph, Quantization, Tensor

WIDTH, HEIGHT = 128, 96
CELLS = 16 * 12 + 8 * 6 + 4 * 3
NO_FILE = Path("model.tflite")


def tensor(shape, dtype="float32", scale=None, zero_point=0):
    quantization = scale and Quantization((float(np.float32(scale)),), (zero_point,))
    return Tensor("t", tuple(shape), np.dtype(dtype), quantization)


def graph(*outputs, image=None):
    return Graph((image or tensor((1, HEIGHT, WIDTH, 3)),), outputs, ())


def task(*outputs, kind="detect", image=None, **options):
    return prepare_task(NO_FILE, graph(*outputs, image=image), kind, **options)


def stored(values, like):
    """Give what `like` stores for these values, and the values that those stand for."""
    if not like.quantization:
        return values.astype(like.dtype), values.astype(like.dtype).astype(float)
    steps = np.rint(values / like.scale)
    return (steps + like.zero_point).astype(like.dtype), np.float32(steps * like.scale)


def crowd(seed, classes, rows=CELLS):
    """Rows of centre x, centre y, width, height and scores, with much overlap and many ties."""
    rng = np.random.default_rng(seed)
    boxes = np.hstack([rng.uniform(0.1, 0.9, (rows, 2)), rng.uniform(0.2, 0.5, (rows, 2))])
    return np.hstack([boxes, rng.integers(0, 41, (rows, classes)) / 41])


def plain_suppression(candidates, threshold, iou):
    """Each is a class, a score and corners. It is the textbook loop."""

    def overlap(a, b):
        width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
        shared = max(width, 0) * max(height, 0)
        return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    kept = []
    for each in sorted(candidates, key=lambda each: -each[1]):
        rivals = [other for other in kept if other[0] == each[0]]
        if each[1] >= threshold and all(overlap(each[2:], other[2:]) <= iou for other in rivals):
            kept.append(each)
    return kept


def _yolo(seed, classes, dtype="float32", scale=None, zero=0, *, planar=True, pixels=False):
    units = np.array([WIDTH, HEIGHT] * 2 + [1] * classes)
    like = tensor(
        (1, 4 + classes, CELLS) if planar else (1, CELLS, 4 + classes), dtype, scale, zero
    )
    table, reals = stored(crowd(seed, classes) * (units if pixels else 1), like)
    candidates = [
        [np.argmax(scores), max(scores), x - w / 2, y - h / 2, x + w / 2, y + h / 2]
        for x, y, w, h, *scores in (reals * (1 if pixels else units)).tolist()
    ]
    return [like], [(table.T if planar else table).reshape(like.shape)], candidates


def _split():
    """As `quantize --split-outputs` leaves it, but with the scores first."""
    _, (whole,), candidates = _yolo(6, 3, "int16", 1 / 128, pixels=True)
    likes = [tensor((1, count, CELLS), "int16", 1 / 128) for count in (3, 4)]
    return likes, [whole[:, 4:], whole[:, :4]], candidates


def _listed(seed, rows):
    table = np.float32(crowd(seed, 2, rows))
    corners = np.hstack([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2])
    classes, scores = np.rint(table[:, 5] * 2), table[:, 4]
    return corners, classes, scores, np.column_stack([classes, scores, corners * _SIDES]).tolist()


def _end_to_end():
    corners, classes, scores, candidates = _listed(7, 30)
    table = np.float32(np.column_stack([corners * _SIDES, scores, classes]))[None]
    return [tensor(table.shape)], [table], candidates


def _ssd(order):
    corners, classes, scores, candidates = _listed(8, 40)
    parts = corners[None][..., [1, 0, 3, 2]], classes[None], scores[None], np.float32([33])
    outputs = [parts[index] for index in order]
    return [tensor(each.shape) for each in outputs], outputs, candidates[:33]


_SIDES = np.array([WIDTH, HEIGHT] * 2)
HEADS = {
    "planar": _yolo(0, 1),
    "planar_int8": _yolo(1, 5, "int8", 0.00449, -128),
    "two_classes": _yolo(2, 2, planar=False),
    "transposed_uint8": _yolo(3, 3, "uint8", 0.00421, 3, planar=False),
    "pixels": _yolo(4, 3, pixels=True),
    "pixels_int16": _yolo(5, 1, "int16", 0.00413, planar=False, pixels=True),
    "split": _split(),
    "end_to_end": _end_to_end(),
    "ssd_tensorflow1": _ssd((0, 1, 2, 3)),
    "ssd_tensorflow2": _ssd((2, 0, 3, 1)),
}
"""Each has the tensors, their values, and the candidates that they hold, in the input's pixels."""


def expected(name, threshold, iou):
    return np.array(
        plain_suppression(HEADS[name][2], threshold, 2 if name == "end_to_end" else iou)
    )
