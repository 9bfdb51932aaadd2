"""Where a model's outputs hold its answers, judged by their shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nnkiln.apps.samples.images import Layout
from nnkiln.apps.samples.values import squeezed
from nnkiln.formats.metadata import Metadata
from nnkiln.ir import Array, Graph, Tensor
from nnkiln.ir.ops.detection import DetectionPostProcess
from nnkiln.support.errors import InputError

DECODERS = ("yolov8", "yolo11", "yolo26", "yolo-transposed", "yolo-end2end", "ssd", "caffe-ssd")
LARGEST_FRACTION = 4.0
"""A box with a greater number is in pixels. Any other is in fractions of the input's sides."""

_STRIDES = (4, 8, 16, 32, 64)
_END_TO_END_FIELDS = 6
_CAFFE_FIELDS = 7
_MOST_LISTED = 1000
_PASSING = ("DEQUANTIZE", "QUANTIZE", "RESHAPE", "TRANSPOSE")
_TYPES = ("float32", "int8", "uint8", "int16", "int32")


@dataclass(frozen=True)
class Fields:
    """Some consecutive fields of every row of a table that one output holds."""

    output: int
    tensor: Tensor
    rows: int
    first: int
    count: int
    planar: bool = False
    """One field of all the rows comes before the next field."""

    @property
    def row_stride(self) -> int:
        return 1 if self.planar else self.tensor.size // self.rows

    @property
    def field_stride(self) -> int:
        return self.rows if self.planar else 1

    def stored(self, outputs: Sequence[Array]) -> Array:
        array = outputs[self.output]
        table = array.reshape(-1, self.rows).T if self.planar else array.reshape(self.rows, -1)
        return table[:, self.first : self.first + self.count]


@dataclass(frozen=True)
class Classifier:
    scores: Fields

    @property
    def class_count(self) -> int:
        return self.scores.count


@dataclass(frozen=True)
class Detector:
    """Each row is a candidate: a box, and either a score for each class or one and its class."""

    kind: Literal["yolo", "yolo-end2end", "ssd", "caffe-ssd"]
    input: Layout
    boxes: Fields
    scores: Fields
    class_count: int | None
    classes: Fields | None = None
    filled: Fields | None = None
    """How many of the rows count."""

    @property
    def box_fields(self) -> tuple[str, str, str, str]:
        if self.kind == "yolo":
            return "centre x", "centre y", "width", "height"
        if self.kind == "ssd":
            return "top", "left", "bottom", "right"
        return "left", "top", "right", "bottom"

    @property
    def suppresses(self) -> bool:
        """A model that is trained end to end finds each object once, even where they overlap."""
        return self.kind != "yolo-end2end"

    @property
    def explanation(self) -> list[str]:
        boxes, scores, rows = self.boxes, self.scores, self.boxes.rows
        lines = [f"{self.kind}: {rows:,} candidate boxes, with these fields for box i"]
        lines += [f"{_element(boxes, k)}: {name}" for k, name in enumerate(self.box_fields)]
        if self.classes:
            lines += [f"{_element(scores, 0)}: score", f"{_element(self.classes, 0)}: class"]
        elif scores.count == 1:
            lines.append(f"{_element(scores, 0)}: score")
        else:
            lines.append(f"{_element(scores, 0, 'c')}: score of class c, up to {scores.count - 1}")
        if self.filled:
            lines.append(f"output{self.filled.output}[0]: how many of the boxes count")
        if boxes.planar:
            lines.append(
                "The layout is planar: neighbouring values are one field of different boxes."
            )
        return lines


def _element(fields: Fields, field: int, variable: str = "") -> str:
    def times(name: str, stride: int) -> str:
        return name if stride == 1 or not name else f"{name} * {stride}"

    start = (fields.first + field) * fields.field_stride
    terms = [str(start or ""), times(variable, fields.field_stride), times("i", fields.row_stride)]
    return f"output{fields.output}[{' + '.join(filter(None, terms))}]"


def find_classifier(graph: Graph, source: str) -> Classifier:
    """Take the first output that is a list of scores, unless another is a detector's table."""
    if all(len(squeezed(tensor.shape)) <= 1 for tensor in graph.outputs):
        for index, tensor in enumerate(graph.outputs):
            if tensor.size > 1 and tensor.dtype.name in _TYPES:
                return Classifier(Fields(index, tensor, 1, 0, tensor.size))
    raise InputError(
        f"{source} is not a classifier",
        *_listed(graph),
        "A classifier has a score for each of two or more classes. Try `nnkiln detect` or `run`.",
    )


def find_detector(
    graph: Graph, source: str, metadata: Metadata, decoder: str | None = None
) -> Detector:
    """Without a `decoder`, YOLO's boxes must be as many as the cells of its grids."""
    if decoder not in (None, *DECODERS):
        raise InputError(f"there is no decoder {decoder!r}", f"Choose {', '.join(DECODERS)}.")
    if decoder is None and metadata.task not in (None, "detect"):
        raise InputError(
            f"the outputs of {source} fit no decoder",
            f"Its metadata says that its task is {metadata.task!r}. `nnkiln run` gives them raw.",
        )
    if found := _match(graph, metadata, decoder):
        return found
    raise InputError(
        f"the outputs of {source} " + (f"do not fit {decoder}" if decoder else "fit no decoder"),
        *_listed(graph),
        "YOLOv8, YOLO11 and YOLO26 give (1, 4 + classes, boxes), its transpose, or (1, boxes, 6).",
        "An SSD gives boxes, classes, scores and a count, after its own post-processing.",
        "One from Caffe or TIDL gives (1, 1, boxes, 7).",
        "Name one with --decoder, or take the raw outputs from `nnkiln run`.",
    )


def _match(graph: Graph, metadata: Metadata, decoder: str | None) -> Detector | None:
    usable = all(tensor.size and tensor.dtype.name in _TYPES for tensor in graph.outputs)
    if len(graph.inputs) != 1 or not (graph.outputs and usable):
        return None
    layout = Layout.of(graph.inputs[0])
    if decoder is None and not _could_detect(graph, layout):
        return None
    found = any(isinstance(node.op, DetectionPostProcess) for node in graph.nodes)
    if decoder == "caffe-ssd" or (decoder is None and found and len(graph.outputs) == 1):
        return _caffe_ssd(graph.outputs, layout)
    if decoder == "ssd" or (decoder is None and len(graph.outputs) == 4):
        return _ssd(graph, layout)
    tables = [tensor.shape[-2:] for tensor in graph.outputs]
    whole = zip(tables, graph.outputs, strict=True)
    if len(tables) not in (1, 2) or any(len(s) < 2 or math.prod(s) < t.size for s, t in whole):
        return None
    grids = _grids(layout)
    gridded = [axis for axis in (1, 0) if tables[0][axis] in grids]
    listed = tables[0][1] == _END_TO_END_FIELDS and (metadata.end_to_end or not gridded)
    if decoder == "yolo-end2end" or (listed and decoder in (None, "yolo26")):
        # YOLOv5 has three boxes for each cell, and six fields if it has one class.
        fits = decoder or (tables[0][0] <= _MOST_LISTED and tables[0][0] / 3 not in grids)
        return _end_to_end(graph.outputs, layout, metadata) if fits else None
    if decoder == "yolo-transposed":
        return _yolo(graph.outputs, layout, planar=False)
    if gridded or decoder:
        planar = gridded[0] == 1 if gridded else tables[0][1] >= tables[0][0]
        return _yolo(graph.outputs, layout, planar)
    return None


def _could_detect(graph: Graph, layout: Layout) -> bool:
    """Boxes are found in a picture, not a signal, and neither a softmax nor a list holds them."""
    if len(graph.inputs[0].shape) < 4 and (layout.channel_axis is None or layout.height == 1):
        return False
    tensor = graph.outputs[0]
    while (node := graph.producers.get(tensor)) and node.op.name in _PASSING:
        tensor = node.inputs[0]
    listed = len(graph.outputs) == 1 and len(squeezed(graph.outputs[0].shape)) < 2
    return not (listed or (node and "SOFTMAX" in node.op.name))


def _grids(layout: Layout) -> set[int]:
    """The cells in each run of three or more of the feature maps that a head may read."""
    cells = [math.ceil(layout.height / each) * math.ceil(layout.width / each) for each in _STRIDES]
    return {sum(cells[start:end]) for end in range(len(cells) + 1) for start in range(end - 2)}


def _yolo(outputs: Sequence[Tensor], layout: Layout, planar: bool) -> Detector | None:
    """Boxes and scores are in one output, or in one each so that each has its own scale."""
    rows, *others = {tensor.shape[-1 if planar else -2] for tensor in outputs}
    widths = [tensor.size // rows for tensor in outputs]
    if others or sum(widths) < 5 or (len(outputs) == 2 and 4 not in widths):
        return None
    boxed = widths.index(4) if len(outputs) == 2 else 0
    scored = len(outputs) - 1 - boxed
    count = sum(widths) - 4
    boxes = Fields(boxed, outputs[boxed], rows, 0, 4, planar)
    scores = Fields(scored, outputs[scored], rows, widths[scored] - count, count, planar)
    return Detector("yolo", layout, boxes, scores, count)


def _end_to_end(outputs: Sequence[Tensor], layout: Layout, metadata: Metadata) -> Detector | None:
    tensor = outputs[0]
    if len(outputs) > 1 or _END_TO_END_FIELDS not in tensor.shape[-2:]:
        return None
    rows, planar = tensor.size // _END_TO_END_FIELDS, tensor.shape[-1] != _END_TO_END_FIELDS
    boxes, scores, classes = (
        Fields(0, tensor, rows, first, count, planar) for first, count in ((0, 4), (4, 1), (5, 1))
    )
    return Detector("yolo-end2end", layout, boxes, scores, len(metadata.labels) or None, classes)


def _ssd(graph: Graph, layout: Layout) -> Detector | None:
    """Ask the layer that made them, or else take the order of TensorFlow 1's exports, or 2's."""
    outputs = graph.outputs
    if len(outputs) != 4:
        return None
    order: Sequence[int] = (0, 1, 2, 3) if len(outputs[0].shape) == 3 else (1, 3, 0, 2)
    class_count = None
    for node in graph.nodes:
        if isinstance(node.op, DetectionPostProcess):
            class_count = node.op.classes
            if set(node.outputs) == set(outputs):
                order = tuple(map(outputs.index, node.outputs))
    rows = outputs[order[1]].size
    if [outputs[index].shape for index in order] != [(1, rows, 4), (1, rows), (1, rows), (1,)]:
        return None
    boxes, classes, scores, filled = (
        Fields(index, outputs[index], length, 0, outputs[index].size // length)
        for index, length in zip(order, (rows, rows, rows, 1), strict=True)
    )
    return Detector("ssd", layout, boxes, scores, class_count, classes, filled)


def _caffe_ssd(outputs: Sequence[Tensor], layout: Layout) -> Detector | None:
    """Caffe and TIDL give rows of an index, a class, a score and corners. Unused scores are -1."""
    tensor = outputs[0]
    if len(outputs) > 1 or tensor.shape[-1:] != (_CAFFE_FIELDS,):
        return None
    boxes, scores, classes = (
        Fields(0, tensor, tensor.size // _CAFFE_FIELDS, first, count)
        for first, count in ((3, 4), (2, 1), (1, 1))
    )
    return Detector("caffe-ssd", layout, boxes, scores, None, classes)


def _listed(graph: Graph) -> list[str]:
    shapes = ", ".join(f"{tensor.dtype} {tensor.shape}" for tensor in graph.outputs)
    return [f"It gives {shapes}."]
