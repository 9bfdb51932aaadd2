"""Command lines, as users type them inside one option."""

import re
import shlex

from nnkiln.support.errors import InputError


def split_words(text: str, option: str) -> tuple[str, ...]:
    """Split at spaces outside quotes. A backslash escapes only a quote, so Windows paths hold."""
    try:
        return tuple(shlex.split(_protect_backslashes(text)))
    except ValueError as error:
        raise InputError(f"{option} has a quote that is never closed: {text}") from error


def _protect_backslashes(text: str) -> str:
    # shlex already leaves single-quoted text alone.
    return re.sub(r"""('[^']*'|\\")|\\""", lambda match: match[1] or "\\\\", text)
