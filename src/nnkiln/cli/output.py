"""What commands show while they work, and when they have finished."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnkiln.support.errors import InputError
from nnkiln.support.progress import listening

if TYPE_CHECKING:
    import nnkiln
    from nnkiln.apps.samples import Sample
    from nnkiln.report.documents import Document

Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]

_UNSTAMPED_PAGE = b"<p>nnkiln 0.1.0"
"""The footer of the only version that left no stamp."""


def check_page_path(path: Path | None) -> Path | None:
    from nnkiln.support.stamps import check_replaceable

    if path and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot save the page as {path}", "Give a name that ends in .html.")
    if path:
        check_replaceable(path, lambda page: _UNSTAMPED_PAGE in page.read_bytes())
    return path


Html = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        callback=check_page_path,
        help="Also write a page with the graph, each layer's cost and a map of the arena.",
    ),
]
TimeStamps = Annotated[
    Path | None,
    typer.Option(metavar="LOG", help="Draw this log of a pipeline's frames on the --html page."),
]

_LOG_SECONDS = 4.0


def present(result: Document, as_json: bool, show: Callable[[Document], None]) -> None:
    from nnkiln.report.documents import to_json
    from nnkiln.report.terminal import say

    if as_json:
        sys.stdout.write(to_json(result))
    else:
        show(result)
    sys.stdout.flush()
    for warning in result.get("warnings", ()):
        say(f" {warning}", "bold yellow", lead="warning:", stderr=True)


def check_page_options(html: Path | None, time_stamps: Path | None) -> None:
    if time_stamps and not html:
        raise InputError("--time-stamps are drawn on a page", "Add --html FILE.")


def save_page(
    path: Path,
    build: nnkiln.Build,
    report: Document,
    time_stamps: Path | None = None,
    sample: Sample = (),
) -> None:
    from nnkiln.report.page import model_page
    from nnkiln.support.stamps import save_stamped

    page = model_page(report, build.model.graph, build.program, time_stamps, sample)
    save_stamped(path, page.encode())


def note(text: str) -> None:
    from nnkiln.report.terminal import say

    say(f" {text}", "bold", lead="note:", stderr=True)


@contextmanager
def working() -> Iterator[None]:
    """Show progress on standard error: a spinner on a terminal, an occasional line in a log."""
    with _spinner() if sys.stderr.isatty() else _log() as listener, listening(listener):
        yield


@contextmanager
def _spinner() -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.text import Text

    from nnkiln.report.terminal import printable

    with Console(stderr=True).status("Starting", spinner="line") as status:
        yield lambda activity: status.update(Text(printable(activity)))


@contextmanager
def _log() -> Iterator[Callable[[str], None]]:
    from nnkiln.report.terminal import say

    finished = threading.Event()
    latest = ""

    def listen(activity: str) -> None:
        nonlocal latest
        latest = activity

    def report() -> None:
        shown = ""
        while not finished.wait(_LOG_SECONDS):
            if latest != shown:
                shown = latest
                say(f"{shown}...", stderr=True)

    thread = threading.Thread(target=report)
    thread.start()
    try:
        yield listen
    finally:
        finished.set()
        thread.join()
