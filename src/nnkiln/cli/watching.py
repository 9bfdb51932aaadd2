"""What `classify` and `detect` share: run every frame, and print, save, show and score it."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from threading import Event

from nnkiln.api import Build, Device
from nnkiln.apps.samples import read_samples
from nnkiln.apps.vision.answers import Answer, best_classes, detections, in_picture
from nnkiln.apps.vision.copies import plan_copies, saving
from nnkiln.apps.vision.decoders import Classifier, Detector
from nnkiln.apps.vision.drawing import annotate
from nnkiln.apps.vision.pipeline import run_frames
from nnkiln.apps.vision.scoring import Accuracy, Matches
from nnkiln.apps.vision.sources import Frame, Source, find_sources, read_frames
from nnkiln.apps.vision.task import Task
from nnkiln.apps.vision.window import Window
from nnkiln.cli.output import note, working
from nnkiln.report.documents import Document
from nnkiln.report.terminal import say
from nnkiln.report.vision import JsonAnswers, TableAnswers
from nnkiln.runtime import process_frames
from nnkiln.support.errors import InputError
from nnkiln.support.progress import announce


@dataclass(frozen=True)
class Watch:
    top: int
    threshold: float | None
    iou: float
    truth: Path | None
    truth_offset: int
    destination: Path | None
    show: bool
    frames: int | None
    as_json: bool


def check_fraction(option: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{option} cannot be {value:g}", "Give a number from 0 to 1.")


def watch(
    build: Build, task: Task, given: Sequence[str], asked: Watch, port: str | None, baud: int
) -> None:
    boxed = isinstance(task.decoder, Detector)
    # A model with state must hear each sample once, and --truth is for windows that do not overlap.
    hears = bool(build.model.graph.sample_rate) and not (build.model.graph.state or asked.truth)
    scaling = replace(task.feeding.preprocessing, overlapping=hears)
    arrays = partial(read_samples, model=build.model.graph, preprocessing=scaling)
    sources = find_sources(given, None if boxed else arrays)
    preprocessing = _describe_feeding(task, sources, asked)
    read = (notice for each in sources if each.samples for notice in each.samples.notices)
    for notice in dict.fromkeys((*task.notices, preprocessing, *read)):
        note(notice)
    scoring = Matches if boxed else Accuracy
    score = scoring(asked.truth, sources, asked.truth_offset, task) if asked.truth else None
    copies = asked.destination and plan_copies(sources, asked.destination, [build.model.path])
    heading = _heading(build, task, preprocessing)
    printer = JsonAnswers(task, heading) if asked.as_json else TableAnswers(task, sources)
    errors: list[InputError] = []

    def failed(error: InputError) -> None:
        errors.append(error)
        if len(sources) > 1:
            cause = " ".join((f"{error.summary}.", *error.details))
            say(f" {cause}", "bold red", lead="error:", stderr=True)

    count = found = 0
    started = ended = 0.0
    with ExitStack() as opened:
        window = opened.enter_context(closing(Window())) if asked.show else None
        save = opened.enter_context(saving(copies)) if copies else None
        with working():
            announce(f"Starting {build.model.path.name}")
            alone = port or build.model.graph.state
            device = opened.enter_context(build.open(port=port, baud=baud)) if alone else None
            results = _run(build, device, task, sources, asked, failed)
            opened.callback(results.close)
            first = list(islice(results, 1))
        endless = any(source.moves for source in sources)
        stopped = opened.enter_context(_interruption()) if endless else Event()
        for frame, answers in islice(chain(first, results), asked.frames):
            ended = time.perf_counter()
            count, found, started = count + 1, found + len(answers), started or ended
            printer.add(frame, answers)
            if score:
                score.add(frame, answers)
            if save or window:
                picture = annotate(frame.picture, answers, task)
                if save:
                    save(frame, picture)
                if window:
                    live = frame.source.kind == "camera"
                    window.show(picture, str(frame.source.path), None if live else frame.rate)
            if stopped.is_set() or (window and window.dismissed):
                break
        warnings = [*(device.warnings if device else ()), *(score.warnings() if score else ())]
    printer.finish(
        {
            "frame_count": count,
            **({"detection_count": found} if boxed else {}),
            "frames_per_second": (count - 1) / (ended - started) if endless and count > 1 else None,
            "truth": score and score.summary(),
            "errors": [str(error) for error in errors],
            "warnings": warnings,
        }
    )
    for warning in warnings:
        say(f" {warning}", "bold yellow", lead="warning:", stderr=True)
    if errors:
        several = InputError(f"{len(errors)} of {len(sources)} sources could not be read")
        raise several if len(sources) > 1 else errors[0]


def _describe_feeding(task: Task, sources: Sequence[Source], asked: Watch) -> str:
    arrays = [source for source in sources if source.kind == "samples"]
    if arrays and (asked.destination or asked.show):
        raise InputError(f"{arrays[0].path} holds no pictures to draw on", "Drop -o and --show.")
    ways = []
    if len(arrays) < len(sources):
        task.feeding.check_scaling()
        ways.append(task.feeding.notice)
    if arrays:
        given = task.feeding.preprocessing
        ways.append(f"samples are taken as {given.formula if given.normalizes else 'they are'}")
    return "; ".join(ways)


def _heading(build: Build, task: Task, preprocessing: str) -> Document:
    decoder = {"decoder": task.decoder.kind} if isinstance(task.decoder, Detector) else {}
    model, target = build.model.path.name, build.toolchain.target.name
    return {"model": model, "target": target, "preprocessing": preprocessing} | decoder


def _run(
    build: Build,
    device: Device | None,
    task: Task,
    sources: Sequence[Source],
    asked: Watch,
    failed: Callable[[InputError], None],
) -> Generator[tuple[Frame, list[Answer]], None, None]:
    """A model with state starts afresh for each source."""
    stateful = bool(build.model.graph.state)
    infer = partial(process_frames, device or build)
    least = -float("inf") if asked.threshold is None else asked.threshold
    for part in [[source] for source in sources] if stateful else [sources]:
        if device and stateful:
            device.reset()
        frames = read_frames(part, failed)
        for frame, placement, outputs in run_frames(frames, task.feeding, infer):
            if isinstance(task.decoder, Classifier):
                best = best_classes(task.decoder, outputs, asked.top)
                yield frame, [answer for answer in best if answer.score >= least]
            elif task.decoder:
                boxes = detections(task.decoder, outputs, least, asked.iou, asked.top)
                yield frame, [in_picture(box, placement, frame.size) for box in boxes]


@contextmanager
def _interruption() -> Iterator[Event]:
    """Ctrl-C is how a camera is stopped, so the first ends the run with its files whole."""
    pressed = Event()

    def press(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, usual)

    usual = signal.signal(signal.SIGINT, press)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, usual)
