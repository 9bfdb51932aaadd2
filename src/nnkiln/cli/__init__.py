"""The command line. Commands import what they need when they run, so that it starts quickly."""

from __future__ import annotations

import errno
import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import nnkiln
from nnkiln.cli import about, boards, demo, models, profile, quantize, tvmc, vision
from nnkiln.cli.build_options import Command
from nnkiln.support.errors import CheckError, NnkilnError
from nnkiln.support.progress import interrupted
from nnkiln.support.sizes import SIZE_HELP

_INTERNAL_ERROR = 70
_NO_ROOM_OR_READER = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(demo.demo)
app.command("inspect", cls=Command)(models.inspect)
app.command("compile", cls=Command, epilog=SIZE_HELP)(models.compile)
app.command("run", cls=Command, epilog=SIZE_HELP)(models.run)
app.command("verify", cls=Command, epilog=SIZE_HELP)(models.verify)
app.command("profile", cls=Command, epilog=SIZE_HELP)(profile.profile)
app.command("quantize", cls=Command)(quantize.quantize)
app.command("classify", cls=Command, epilog=SIZE_HELP)(vision.classify)
app.command("detect", cls=Command, epilog=SIZE_HELP)(vision.detect)
app.command("targets")(about.targets)
app.command("boards")(boards.boards)
app.command("doctor")(about.doctor)
app.add_typer(tvmc.app, name="tvmc")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nnkiln {nnkiln.__version__}")
        raise typer.Exit


@app.callback(epilog="Exit status: 0 done, 1 a check failed, 2 bad input or usage.")
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Compile trained neural networks to small, fast, bit-exact C for microcontrollers."""


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A pipe on Windows has a legacy encoding, which a path or a name may not fit.
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            app(arguments, prog_name="nnkiln")
        finally:
            sys.stdout.flush()
    except NnkilnError as error:
        _fail(1 if isinstance(error, CheckError) else 2, error.summary, *error.details)
    except Exception as error:
        if sys.flags.dev_mode or interrupted.is_set():
            raise
        if isinstance(error, OSError) and error.errno in _NO_ROOM_OR_READER:
            _abandon_output()
            _fail(2, f"cannot write {error.filename or 'the output'}: {error.strerror}")
        frame = traceback.extract_tb(error.__traceback__)[-1]
        _fail(
            _INTERNAL_ERROR,
            f"nnkiln itself failed: {type(error).__name__}: {error}",
            f"It happened in {frame.name}, at {Path(frame.filename).name}:{frame.lineno}.",
            "For a full report, repeat the command as `python -X dev -m nnkiln ...`.",
        )


def _abandon_output() -> None:
    """Python would try again to write it as it exits, and report that too."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(status: int, summary: str, *details: str) -> NoReturn:
    from nnkiln.report.terminal import say

    say(f" {summary}", "bold red", lead="error:", stderr=True)
    for detail in details:
        say(f"  {detail}", stderr=True)
    sys.exit(status)
