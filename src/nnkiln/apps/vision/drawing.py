"""Answers, drawn on their picture."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from nnkiln.apps.vision.answers import Answer
from nnkiln.apps.vision.task import Task

_LONGEST_LABEL = 40
_GOLDEN_TURN = 0.618
"""Stepping round the hues by this keeps the colours of nearby classes apart."""


def annotate(picture: Image.Image, answers: Sequence[Answer], task: Task) -> Image.Image:
    """Caption each box at its corner. Classes are listed at the picture's."""
    drawn = picture.copy()
    pen = ImageDraw.Draw(drawn)
    size = max(min(picture.size) // 30, 10)
    font, height = _font(size), size * 5 // 4
    for answer in reversed(answers):
        if answer.box:
            left, top, right, bottom = answer.box
            corners = (left, top, max(left, right - 1), max(top, bottom - 1))
            pen.rectangle(corners, outline=_colour(answer), width=max(size // 6, 2))
    for rank, answer in reversed(list(enumerate(answers))):
        label = " ".join((task.label(answer.index) or f"class {answer.index}").split())
        caption = f" {label[:_LONGEST_LABEL]} {answer.score:.2f} "
        width = pen.textlength(caption, font)
        x, y = 0.0, float(rank * height)
        if answer.box:
            left, top, *_ = answer.box
            x, y = max(min(left, picture.width - width), 0), max(top - height, 0)
        pen.rectangle((x, y, x + width, y + height), _colour(answer))
        pen.text((x, y), caption, "black", font)
    return drawn


def _colour(answer: Answer) -> tuple[int, ...]:
    parts = colorsys.hsv_to_rgb(answer.index * _GOLDEN_TURN % 1, 0.6, 1)
    return tuple(round(255 * part) for part in parts)


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
