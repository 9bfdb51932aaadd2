"""The commands that name what is in pictures, and the options that do the same in firmware."""

from pathlib import Path
from typing import Annotated

import typer

import nnkiln
from nnkiln.cli.options import compiling
from nnkiln.cli.output import Json
from nnkiln.cli.port import DEFAULT_BAUD, Baud, Port
from nnkiln.cli.samples import Mean, Std
from nnkiln.support.options import PixelFormat, Resize, TaskKind

_Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...", help="Images, videos, WAV files, folders, `camera`, or `camera:1`."
    ),
]
Labels = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A class's name on each line. By default, the model's own."),
]
Fit = Annotated[
    Resize | None,
    typer.Option(help="How to resize the image. By default stretch, or letterbox for YOLO."),
]
Decoder = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="yolov8, yolo11, yolo26, yolo-transposed, yolo-end2end, ssd or caffe-ssd. "
        "By default, the outputs' shapes decide.",
    ),
]
Preprocess = Annotated[
    PixelFormat | None,
    typer.Option(help="Add C that turns a camera frame into the input. It needs --frame-size."),
]
FrameSize = Annotated[
    str | None, typer.Option(metavar="WxH", help="The frame's pixels, as in 320x240.")
]
Postprocess = Annotated[
    TaskKind | None,
    typer.Option(help="Add C that finds the best classes, or boxes."),
]
_Top = Annotated[int, typer.Option(min=1, metavar="N", help="The most answers for a frame.")]
_THRESHOLD = typer.Option(metavar="SCORE", help="Leave out answers with a lower score.")
_Destination = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="PATH", help="Save annotated copies: in a folder, or as a file."
    ),
]
_Show = Annotated[bool, typer.Option("--show", help="Show the answers in a window. Q closes it.")]
_Frames = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after N frames.")]
_TruthOffset = Annotated[int, typer.Option(metavar="N", help="Add N to each class in --truth.")]


@compiling
def classify(
    build: "nnkiln.Build",
    sources: _Sources,
    labels: Labels = None,
    top: _Top = 5,
    threshold: Annotated[float | None, _THRESHOLD] = None,
    resize: Fit = None,
    centre: Annotated[
        float,
        typer.Option(
            "--centre",
            "--center",
            metavar="PART",
            help="Use only this middle part of each side. ImageNet's tests use 0.875.",
        ),
    ] = 1.0,
    mean: Mean = None,
    std: Std = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Each image's class: report the accuracy.")
    ] = None,
    truth_offset: _TruthOffset = 0,
    destination: _Destination = None,
    show: _Show = False,
    frames: _Frames = None,
    port: Port = None,
    baud: Baud = DEFAULT_BAUD,
    as_json: Json = False,
) -> None:
    """Classify images, videos, camera frames or sound."""
    from nnkiln.apps.vision.task import prepare_task
    from nnkiln.cli.watching import Watch, watch

    model = build.model
    task = prepare_task(
        model.path, model.graph, "classify", labels=labels, mean=mean, std=std, resize=resize
    )
    asked = Watch(top, threshold, 1.0, truth, truth_offset, destination, show, frames, as_json)
    watch(build, task.centred(centre), sources, asked, port, baud)


@compiling
def detect(
    build: "nnkiln.Build",
    sources: _Sources,
    labels: Labels = None,
    top: _Top = 100,
    threshold: Annotated[float, _THRESHOLD] = 0.4,
    iou: Annotated[
        float,
        typer.Option(metavar="X", help="Drop a box that overlaps a better one by more than this."),
    ] = 0.5,
    decoder: Decoder = None,
    resize: Fit = None,
    mean: Mean = None,
    std: Std = None,
    truth: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Each image's boxes: report precision and recall."),
    ] = None,
    truth_offset: _TruthOffset = 0,
    destination: _Destination = None,
    show: _Show = False,
    frames: _Frames = None,
    port: Port = None,
    baud: Baud = DEFAULT_BAUD,
    as_json: Json = False,
) -> None:
    """Find objects in images, videos or a camera's view, with YOLO or an SSD."""
    from nnkiln.apps.vision.task import prepare_task
    from nnkiln.cli.watching import Watch, check_fraction, watch

    check_fraction("--threshold", threshold)
    check_fraction("--iou", iou)
    task = prepare_task(
        build.model.path,
        build.model.graph,
        "detect",
        decoder=decoder,
        labels=labels,
        mean=mean,
        std=std,
        resize=resize,
    )
    asked = Watch(top, threshold, iou, truth, truth_offset, destination, show, frames, as_json)
    watch(build, task, sources, asked, port, baud)
