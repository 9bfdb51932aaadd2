"""Boards, each described by a TOML file: those in `shipped/`, and the user's own."""

from __future__ import annotations

import difflib
import os
from functools import cache
from importlib import resources
from pathlib import Path

from nnkiln.support.errors import InputError
from nnkiln.support.loading import read_text
from nnkiln.targets.boards.board import Bank, Board
from nnkiln.targets.boards.reader import parse_board
from nnkiln.targets.npus import Npu, all_npus

__all__ = ["Bank", "Board", "all_boards", "carries", "find_board"]

_LARGEST_FILE = 64 << 10


@cache
def all_boards() -> tuple[Board, ...]:
    files = sorted(resources.files(__name__).joinpath("shipped").iterdir(), key=lambda f: f.name)
    return tuple(parse_board(f.read_text("utf-8"), Path(f.name).stem, f.name) for f in files)


def carries(board: Board, npu: Npu) -> bool:
    """A shipped board has only the NPU that it names. A user's file need not name one."""
    named = f"{board.npu}-".lower().replace("_", "-")
    meant = [each for each in all_npus() if f"{each.name}-".startswith(named)]
    return npu in meant if meant else board not in all_boards()


def find_board(given: str | os.PathLike[str]) -> Board:
    """Take a shipped board's name, in either case, or else the path of a board file."""
    boards, path = {board.name: board for board in all_boards()}, Path(given)
    wanted = given.strip().lower().replace("_", "-") if isinstance(given, str) else None
    if wanted in boards:
        return boards[wanted]
    if wanted is not None and not (path.suffix or path.parent.name or os.path.isfile(path)):  # noqa: PTH113
        nearest = [name for name in boards if wanted in name][:1]
        nearest = nearest or difflib.get_close_matches(wanted, boards, n=1, cutoff=0.5)
        raise InputError(
            f"unknown board {given!r}",
            *(f"Did you mean {name}?" for name in nearest),
            "See `nnkiln boards`, or give the path of your own .toml file.",
        )
    return parse_board(read_text(path, _LARGEST_FILE), path.stem, str(path))
