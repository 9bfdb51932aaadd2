"""An SSD's prior boxes, and the layer that lists what it finds."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.formats.caffe.layer import Importer, Layer
from nnkiln.formats.caffe.schema import member
from nnkiln.formats.limits import check_limit
from nnkiln.formats.network import Value
from nnkiln.formats.network.detection import Suppression, anchor_grid, detection_output
from nnkiln.formats.reading import UnsupportedError

_MOST_SIZES = 64


def _prior_box(layer: Layer) -> Value:
    """A constant of (1, 2, 4 * boxes): the corners of every box, then their variances."""
    settings, (rows, columns) = layer.message.prior_box_param, layer.image().shape[2:]
    least, most, variances = settings.min_size, settings.max_size, [*settings.variance] or [0.1]
    check_limit(len(least) + len(settings.aspect_ratio), _MOST_SIZES, "sizes of prior box")
    positive = all(n > 0 for n in (*least, *most, *settings.aspect_ratio))
    if not (least and positive) or len(most) not in (0, len(least)) or len(variances) not in (1, 4):
        raise ValueError("it needs positive sizes and ratios, and one variance or four")
    ratios = [1.0]
    for ratio in settings.aspect_ratio:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
    sizes = []
    for index, side in enumerate(least):
        sizes += [(side, side), *((math.sqrt(side * n),) * 2 for n in most[index : index + 1])]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    image = np.array([settings.img_w or settings.img_size, settings.img_h or settings.img_size])
    image = image if image.all() else np.array(layer.image(1).shape[:1:-1])
    steps = np.array([settings.step_w or settings.step, settings.step_h or settings.step])
    steps = steps if steps.all() else image / (columns, rows)
    anchors = anchor_grid((rows, columns), steps, settings.offset, np.array(sizes), image)
    corners = np.hstack([anchors[:, :2] + half * anchors[:, 2:] for half in (-0.5, 0.5)])
    corners = corners.clip(0, 1) if settings.clip else corners
    both = np.stack(np.broadcast_arrays(corners, np.array(variances)))
    return layer.x.constant(both.reshape(1, 2, -1))


def _detection_output(layer: Layer) -> Value:
    settings = layer.message.detection_output_param
    nms, priors = settings.nms_param, layer.input(2).settled().data
    if (
        member(settings, "code_type") != "CENTER_SIZE"
        or not settings.share_location
        or nms.eta != 1
    ):
        raise UnsupportedError("with corner offsets, a box for each class, or an adaptive overlap")
    if priors is None or layer.x.shape[:1] != (1,) or len(layer.inputs) > 3:
        raise UnsupportedError("with computed prior boxes, a batch, or more than three inputs")
    boxes = priors.size // 8
    if priors.size != 8 * boxes or layer.x.size != 4 * boxes:
        raise ValueError(f"{layer.x.size:,} offsets do not suit {boxes:,} prior boxes")
    corners, variances = priors.reshape(2, boxes, 4).astype(np.float64)
    starts, ends = corners[:, :2], corners[:, 2:]
    return detection_output(
        layer.x.reshape((1, boxes, 4)),
        layer.input(1).reshape((1, boxes, settings.num_classes)),
        np.hstack([(starts + ends) / 2, ends - starts]),
        np.ones_like(variances) if settings.variance_encoded_in_target else variances,
        Suppression(
            settings.background_label_id,
            settings.confidence_threshold,
            nms.nms_threshold,
            nms.top_k,
            settings.keep_top_k,
        ),
        clipped=settings.clip,
    )


IMPORTERS: dict[str, Importer] = {"DetectionOutput": _detection_output, "PriorBox": _prior_box}
