"""TFLite_Detection_PostProcess."""

from __future__ import annotations

import numpy as np
from flatbuffers import flexbuffers

from nnkiln.formats.limits import MAX_DETECTIONS
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.container import custom
from nnkiln.formats.tflite.draft import Draft, Exporter
from nnkiln.formats.tflite.layer import Imported, Importer, Layer, quantized
from nnkiln.formats.tflite.operators.custom import Settings
from nnkiln.ir import Node, Operator
from nnkiln.ir.ops.detection import DetectionPostProcess

_TYPES = ("float32", "uint8", "int8")
_DEFAULT_PER_CLASS = 100


def read_detection(layer: Layer) -> Imported:
    inputs = tuple(map(layer.input, range(3)))
    for tensor in inputs:
        if tensor.dtype.name not in _TYPES:
            raise UnsupportedError(f"with {tensor.dtype} scores or anchors")
        if tensor.dtype.kind != "f":
            quantized(tensor)
    settings = Settings(layer)

    def real(name: str) -> float:
        return float(np.float32(settings.real(name)))

    regular = settings.real("use_regular_nms", False)
    op = DetectionPostProcess(
        classes=settings.integer("num_classes", 1, 2**24),
        detections=settings.integer("max_detections", 1, MAX_DETECTIONS),
        labels=settings.integer("max_classes_per_detection", 1, 100),
        per_class=settings.integer("detections_per_class", 1, 2**31, _DEFAULT_PER_CLASS)
        if regular
        else None,
        least_score=real("nms_score_threshold"),
        most_overlap=real("nms_iou_threshold"),
        divisors=tuple(real(f"{axis}_scale") for axis in "yxhw"),
    )
    if not 0 < op.most_overlap <= 1:
        raise ValueError(f"its overlap threshold {op.most_overlap:g} is outside (0, 1]")
    if 0 in op.divisors:
        raise ValueError("it divides its boxes' offsets by 0")
    return op, inputs


def write_detection(draft: Draft, op: DetectionPostProcess, node: Node) -> None:
    """The file has no limit on candidates, so low-ranking boxes may fill places that were empty."""
    settings = {
        "num_classes": op.classes,
        "max_detections": op.detections,
        "max_classes_per_detection": op.labels,
        "use_regular_nms": op.per_class is not None,
        "detections_per_class": op.per_class or _DEFAULT_PER_CLASS,
        "nms_score_threshold": op.least_score,
        "nms_iou_threshold": op.most_overlap,
        **{f"{axis}_scale": each for axis, each in zip("yxhw", op.divisors, strict=True)},
    }
    draft.add_custom(op.name, node.inputs, node.outputs, bytes(flexbuffers.Dumps(settings)))


IMPORTERS = {
    custom(DetectionPostProcess.name): Importer(
        read_detection, tuple((name, "float32") for name in _TYPES)
    )
}
EXPORTERS: dict[type[Operator], Exporter] = {DetectionPostProcess: write_detection}
