"""The whole job, on a model that ships with the package."""

from typing import TYPE_CHECKING, Annotated

import typer

import nnkiln
from nnkiln.cli.output import Json, present, working

if TYPE_CHECKING:
    from nnkiln.report.documents import Document

_TARGET = "cortex-m4"
_BAR_WIDTH = 20


def demo(
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Chooses the drawing.")] = 0,
    as_json: Json = False,
) -> None:
    """Compile, verify, profile and run a small built-in model."""
    from nnkiln.apps.demo import LABELS, model_path, sample
    from nnkiln.report.documents import document, verification_document

    drawing = sample(seed)
    with working():
        model = nnkiln.load(model_path())
        build = nnkiln.compile(model, _TARGET)
        verification = build.verify([[drawing.features]])
        if verification.failure:
            raise verification.failure
        measured = build.profile(drawing.features)
        with build.open() as device:
            (stored,) = device.run(drawing.features)
    (output,) = model.outputs
    scores = (stored.ravel().astype(float) - output.zero_point) * output.scale
    result = document(
        path=str(model.path),
        build=build.report(),
        verification=verification_document(model.path, build.toolchain, verification),
        profile=build.report(measured),
        picture=drawing.picture.splitlines(),
        drawn=LABELS[drawing.label],
        predicted=LABELS[int(scores.argmax())],
        scores=dict(zip(LABELS, scores.tolist(), strict=True)),
    )
    present(result, as_json, _show)


def _show(result: "Document") -> None:
    from nnkiln.report.profiles import show_profile
    from nnkiln.report.summaries import show_build, show_verification
    from nnkiln.report.terminal import say

    for title, show, key in (
        ("1. Compile a model that names shapes", show_build, "build"),
        ("2. Verify it against the reference", show_verification, "verification"),
        ("3. Profile it", show_profile, "profile"),
    ):
        say(title, "bold cyan")
        show(result[key])
        say()

    say(f"4. Run it on an emulated {_TARGET}", "bold cyan")
    for line in result["picture"]:
        say(f"  |{line}|")
    say()
    width = max(map(len, result["scores"]))
    for label, score in result["scores"].items():
        say(f"  {label:{width}}  {score:4.0%}  {'#' * round(score * _BAR_WIDTH)}".rstrip())
    say(f"The model says {result['predicted']}; the drawing is a {result['drawn']}.", "bold")
    say()
    say("Now try a model of your own:")
    say(f"  nnkiln compile MODEL.tflite --target {_TARGET} -o out")
