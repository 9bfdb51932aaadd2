"""An SSD's post-processing, which decodes only the boxes that it considers."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.portable.routines import RoutineKernel
from nnkiln.backend.kernels.syntax import literal
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.ir.ops.detection import DetectionPostProcess
from nnkiln.targets import Target


class Detection(RoutineKernel[DetectionPostProcess]):
    computes = DetectionPostProcess
    scratch_type = "float"
    stack_bytes = 280

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op, self.boxes = self.meaning, step.node.inputs[0].shape[1]
        self.most = min(op.per_class or op.detections, op.detections)
        # A score and an index for each box, and the corners of those kept.
        self.scratch_bytes = 8 * self.boxes + 16 * self.most

    def cost(self, rows: int) -> Cost:
        op = self.meaning
        passes = op.classes if op.per_class else 1
        return Cost(self.boxes * (8 * op.classes + passes * (40 + 2 * self.most)))

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, tensors = self.meaning, self.step.node.inputs
        spell = unit.dialect.type
        offsets, scores, anchors = tensors
        steps = [[tensor.scale, tensor.zero_point] for tensor in (offsets, anchors)]
        decode = unit.library(
            "decode_box", offset=spell(offsets.dtype), anchor=spell(anchors.dtype)
        )
        function = unit.library(
            "detect_by_class" if op.per_class else "detect_fast",
            offset=spell(offsets.dtype),
            score=spell(scores.dtype),
            anchor=spell(anchors.dtype),
            decode=decode,
        )
        return self.call(
            function,
            "scratch",
            self.boxes,
            offsets.shape[2],
            scores.shape[2],
            op.classes,
            op.detections,
            op.labels,
            *([self.most, op.candidates or self.boxes] if op.per_class else []),
            unit.constant("box_coding", np.array([*op.divisors, *steps[0], *steps[1]], np.float32)),
            *map(literal, map(float, (scores.scale, scores.zero_point))),
            literal(op.least_score),
            literal(op.most_overlap),
        )


KERNELS = (Detection,)
