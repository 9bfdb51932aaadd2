"""The command that lists the shipped boards, and how a model fares on each."""

from operator import itemgetter
from typing import Annotated

import typer

import nnkiln
from nnkiln.cli.options import maybe_reading
from nnkiln.cli.output import Json, present, working
from nnkiln.support.errors import CheckError, InputError, NnkilnError

_TIME = itemgetter("estimated_milliseconds")


@maybe_reading
def boards(
    model: "nnkiln.Model | None",
    max_ms: Annotated[
        float | None,
        typer.Option(metavar="MS", help="List only the boards that run MODEL within this time."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the boards that --board knows. With a MODEL, say where it fits and how fast it runs."""
    from nnkiln.report.boards import boards_document, fit_document, show_boards, show_fits

    if max_ms is not None and (model is None or not max_ms > 0):
        raise InputError(
            "--max-ms needs a model, and a time above 0",
            "For example: nnkiln boards kws.tflite --max-ms 20",
        )
    listing = boards_document()
    if model is None:
        present(listing, as_json, show_boards)
        return
    for board in listing["boards"]:
        try:
            with working():
                board |= fit_document(nnkiln.compile(model, board=board["name"]).report())
        except NnkilnError as error:
            board |= fit_document(error)
    if max_ms is not None:
        timed = sorted(filter(_TIME, listing["boards"]), key=_TIME)
        listing["boards"] = [board for board in timed if _TIME(board) <= max_ms]
        if not listing["boards"]:
            raise CheckError(
                f"no shipped board runs {model.path.name} in {max_ms:g} ms, by the estimates",
                *(f"The fastest is {each['name']}, at {_TIME(each):.3g} ms." for each in timed[:1]),
            )
    present(listing | {"model": model.path.name}, as_json, show_fits)
