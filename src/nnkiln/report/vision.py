"""Answers as a table or as JSON, printed frame by frame so that a long video takes no memory."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from nnkiln.apps.vision.answers import Answer
from nnkiln.apps.vision.decoders import Detector
from nnkiln.apps.vision.sources import Frame, Source
from nnkiln.apps.vision.task import Task
from nnkiln.report.documents import Document, document
from nnkiln.report.terminal import printable, say, table

_INDEX_WIDTH, _TIME_WIDTH = 7, 16
_SIDES = ("Left", "Top", "Right", "Bottom")


class JsonAnswers:
    """One object, whose `frames` come one on a line, before the totals."""

    def __init__(self, task: Task, heading: Document) -> None:
        self._task = task
        self._opening = json.dumps(document(**heading), indent=2)[:-2] + ',\n  "frames": ['

    def add(self, frame: Frame, answers: Sequence[Answer]) -> None:
        entry: Document = {"source": str(frame.source.path), "index": frame.index}
        if frame.source.kind != "samples":
            entry |= dict(zip(("width", "height"), frame.size, strict=True))
        elif span := _seconds(frame):
            entry |= {"start": span[0], "end": span[1]}
        key = "detections" if isinstance(self._task.decoder, Detector) else "classes"
        entry[key] = [self._described(answer) for answer in answers]
        print(f"{self._opening or ','}\n    {json.dumps(entry)}", end="", flush=True)
        self._opening = ""

    def finish(self, totals: Document) -> None:
        print(f"{self._opening}\n  ],{json.dumps(totals, indent=2)[1:]}", flush=True)

    def _described(self, answer: Answer) -> Document:
        box = {"box": [round(side, 2) for side in answer.box]} if answer.box else {}
        label = self._task.label(answer.index)
        score = answer.score if math.isfinite(answer.score) else None
        return {"class": answer.index, "label": label, "score": score} | box


class TableAnswers:
    def __init__(self, task: Task, sources: Sequence[Source]) -> None:
        self._task = task
        names = (cell_len(printable(str(source.path))) for source in sources)
        numbered = any(source.kind != "image" for source in sources)
        timed = any(each.samples and each.samples.sources[0].seconds for each in sources)
        self._width = max(*names, len("Source")) + (
            _TIME_WIDTH if timed else _INDEX_WIDTH * numbered
        )
        self._boxed = isinstance(task.decoder, Detector)
        self._started = False

    def add(self, frame: Frame, answers: Sequence[Answer]) -> None:
        if not self._started:
            self._started = True
            say(self._line("Source", ("Score", *_SIDES * self._boxed, "Class"), "Label"), "bold")
        name = str(frame.source.path) + f" #{frame.index}" * (frame.source.kind != "image")
        if span := _seconds(frame):
            # A recording of several windows is a timeline, with a line for each.
            name = f"{frame.source.path} {span[0]:6.2f}-{span[1]:.2f} s"
            answers = answers[: 1 if len(frame.source.samples or ()) > 1 else None]
        lines = [] if answers else [self._line(name, ["-"], "")]
        for answer in answers:
            sides = (f"{side:.0f}" for side in answer.box or ())
            figures = (f"{answer.score:.3f}", *sides, str(answer.index))
            label = self._task.label(answer.index) or ""
            lines.append(self._line("" if lines else name, figures, label))
        print(*lines, sep="\n", flush=True)

    def finish(self, totals: Document) -> None:
        if not self._started:
            return
        found = f", {_count(totals['detection_count'], 'detection')}" if self._boxed else ""
        rate = f", {rate:.1f} a second" if (rate := totals["frames_per_second"]) else ""
        say()
        say(f"{_count(totals['frame_count'], 'frame')}{rate}{found}")
        if truth := totals["truth"]:
            (_show_matches if self._boxed else _show_accuracy)(truth)

    def _line(self, name: str, figures: Sequence[str], label: str) -> str:
        name = printable(name)
        cells = set_cell_size(name, max(self._width, cell_len(name))), *map("{:>6}".format, figures)
        return "  ".join((*cells, printable(label))).rstrip()


def _seconds(frame: Frame) -> tuple[float, float] | None:
    """When a window of sound starts and ends."""
    samples = frame.source.samples
    if not samples or not samples.sources[0].seconds:
        return None
    hop, length = samples.sources[0].seconds
    return round(frame.index * hop, 6), round(frame.index * hop + length, 6)


def _show_accuracy(truth: Document) -> None:
    say(
        f"Accuracy {_percent(truth['accuracy'])} ({truth['correct']} of {truth['samples']}); "
        f"{_percent(truth['accuracy_in_top'])} have the true class among those listed"
    )


def _show_matches(truth: Document) -> None:
    def row(name: str, figures: Document) -> list[str]:
        counts = (f"{figures[key]:,}" for key in ("found", "true", "correct"))
        return [*counts, _percent(figures["precision"]), _percent(figures["recall"]), name]

    rows = [row(each["label"] or str(each["class"]), each) for each in truth["classes"]]
    rows += [row("all", truth)] * (len(rows) != 1)
    table(("Found", "True", "Correct", "Precision", "Recall", "Class"), rows, ">>>>><")


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.1%}"


def detector_document(detector: Detector | None) -> Document:
    """What `inspect` adds."""
    return {
        "detector": detector
        and {
            "decoder": detector.kind,
            "boxes": detector.boxes.rows,
            "classes": detector.class_count,
            "planar": detector.boxes.planar,
            "layout": detector.explanation,
        }
    }


def show_detector(model: Document) -> None:
    if detector := model.get("detector"):
        heading, *lines = detector["layout"]
        say(f"A detector, for `nnkiln detect` or `compile --postprocess detect`. {heading}:")
        for line in lines:
            say(f"  {line}")
        say()


def show_processing(build: Document) -> None:
    if processing := build.get("processing"):
        if processing["preprocessing"]:
            say(f"  Before a run, {processing['preprocessing']}.")
        if processing["decoder"]:
            say(f"  After a run, the output is decoded as {processing['decoder']}.")
        for notice in processing["notices"]:
            say(f"  Note: {notice}")
        say("  The figures are the model's alone, without the code that goes before or after it.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
