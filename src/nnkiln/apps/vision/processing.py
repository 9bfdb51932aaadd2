"""What `--preprocess` and `--postprocess` ask for, and what they add to a build."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nnkiln.apps.samples import Numbers
from nnkiln.apps.vision.decoders import Detector
from nnkiln.apps.vision.firmware import FrameFormat, processing_files
from nnkiln.apps.vision.task import prepare_task
from nnkiln.ir import Graph
from nnkiln.support.errors import InputError


@dataclass(frozen=True)
class Processing:
    files: Mapping[str, str] = field(default_factory=dict)
    document: dict[str, object] = field(default_factory=dict)
    """What the report says of them."""


@dataclass(frozen=True)
class Request:
    preprocess: str | None
    frame_size: tuple[int, int] | str | None
    resize: str | None
    mean: Numbers | None
    std: Numbers | None
    postprocess: str | None
    decoder: str | None
    labels: str | os.PathLike[str] | None

    def write(self, name: str, path: Path, graph: Graph) -> Processing:
        self._refuse_without("--preprocess", self.preprocess, "frame_size", "resize", "mean", "std")
        self._refuse_without("--postprocess", self.postprocess, "labels")
        self._refuse_without("--postprocess detect", self.postprocess == "detect", "decoder")
        if not (self.preprocess or self.postprocess):
            return Processing()
        frame = FrameFormat.parse(self.preprocess, self.frame_size) if self.preprocess else None
        task = prepare_task(
            path,
            graph,
            self.postprocess,
            decoder=self.decoder,
            labels=None if self.labels is None else Path(self.labels),
            mean=self.mean,
            std=self.std,
            resize=self.resize,
        )
        summary = {
            "preprocessing": task.feeding.notice if frame else None,
            "postprocess": self.postprocess,
            "decoder": task.decoder.kind if isinstance(task.decoder, Detector) else None,
            "notices": list(task.notices),
        }
        return Processing(processing_files(name, task, frame), {"processing": summary})

    def _refuse_without(self, option: str, present: object, *dependants: str) -> None:
        for key in dependants:
            if not present and getattr(self, key) is not None:
                raise InputError(
                    f"--{key.replace('_', '-')} has no effect without {option}", "Add that too."
                )
