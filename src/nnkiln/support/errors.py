"""The errors that users see: where, why and what to do next."""

from typing import Literal


class NnkilnError(Exception):
    """A one-line summary, and lines of detail that name the cause and the remedy."""

    def __init__(self, summary: str, *details: str) -> None:
        super().__init__(summary, *details)
        self.summary = summary
        self.details = details

    def __str__(self) -> str:
        return "\n  ".join((self.summary, *self.details))


class InputError(NnkilnError):
    """A file or an option cannot be used. The command line exits with 2."""


class CheckError(NnkilnError):
    """A check failed: a mismatch, a fault, a budget not met. The command line exits with 1."""


class FitError(CheckError):
    """A model misses a budget or a board, by `short` bytes of `memory`."""

    def __init__(
        self, summary: str, *details: str, memory: Literal["ram", "flash"] = "ram", short: int = 1
    ) -> None:
        super().__init__(summary, *details)
        self.memory, self.short = memory, short
