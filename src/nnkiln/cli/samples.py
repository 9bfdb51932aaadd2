"""The options of every command that reads samples."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import nnkiln
from nnkiln.cli.output import note
from nnkiln.support.options import Resize

if TYPE_CHECKING:
    from nnkiln.apps.samples import Samples

SAMPLES_HELP = "A .npy, .npz, CSV, WAV, raw or image file, or a folder of them."


Mean = Annotated[
    str | None,
    typer.Option(
        metavar="X[,X...]",
        help="Samples become (x - mean) / std. One number, or one for each channel.",
    ),
]
Std = Annotated[str | None, typer.Option(metavar="X[,X...]", help="See --mean.")]
Resizing = Annotated[Resize, typer.Option(help="How to resize an image to the input.")]


def open_samples(
    path: Path,
    model: "nnkiln.Model",
    mean: str | None = None,
    std: str | None = None,
    resize: Resize = "stretch",
    calibrating: bool = False,
) -> "Samples":
    """Open the samples, and say what was assumed or skipped."""
    from nnkiln.apps.samples import Preprocessing, read_samples
    from nnkiln.apps.vision.task import read_calibration

    given = Preprocessing.parse(mean, std, resize)
    if calibrating:
        samples = read_calibration(path, model.path, model.graph, given)
    else:
        samples = read_samples(path, model.graph, given)
    for notice in samples.notices:
        note(notice)
    return samples
