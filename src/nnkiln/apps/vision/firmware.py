"""C that goes before and after a model: from a camera's frame, and to classes or boxes."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nnkiln.apps.samples.images import Placement
from nnkiln.apps.vision.decoders import LARGEST_FRACTION, Detector, Fields
from nnkiln.apps.vision.feeding import Feeding
from nnkiln.apps.vision.resampling import WEIGHT_BITS, Resampling, plan_resampling
from nnkiln.apps.vision.task import Task
from nnkiln.backend.codegen.text import comment, string_literal, templates
from nnkiln.backend.kernels.syntax import linear, literal
from nnkiln.support.errors import InputError

PIXEL_BYTES = {"rgb888": 3, "rgb565": 2, "yuyv": 2, "gray": 1}
LONGEST_SIDE = 8192

_RING_BYTES = 384
"""How much stack resizing may take for the rows that it has filtered across."""


def _initializer(values: Iterable[object]) -> str:
    """Lines of a C array's elements. An element is never broken at its own spaces."""
    text = " ".join(f"{value},".replace(" ", "\0") for value in values)
    lines = textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"    {line}" for line in lines).replace("\0", " ")


def _element(fields: Fields, row: str, field: int | str = 0) -> str:
    start = fields.first * fields.field_stride
    along = field * fields.field_stride if isinstance(field, int) else (field, fields.field_stride)
    return f"output{fields.output}[{linear((row, fields.row_stride), along, start)}]"


_TEMPLATES = templates("nnkiln.apps.vision")
_TEMPLATES.filters |= {"initializer": _initializer, "literal": literal, "string": string_literal}
_TEMPLATES.filters["braced"] = "{{{}}}".format
_TEMPLATES.globals |= {"comment": comment, "element": _element, "linear": linear}


@dataclass(frozen=True)
class FrameFormat:
    name: str
    width: int
    height: int

    @classmethod
    def parse(cls, name: str, size: str | tuple[int, int] | None) -> FrameFormat:
        if name not in PIXEL_BYTES:
            raise InputError(
                f"there is no pixel format {name!r}", f"Choose {', '.join(PIXEL_BYTES)}."
            )
        if size is None:
            raise InputError("--preprocess needs the frame's size", "Add --frame-size 320x240.")
        text = size if isinstance(size, str) else "x".join(map(str, size))
        sides = re.fullmatch(r"\s*(\d{1,9})\s*[xX*,\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", text)
        if not sides or not all(0 < int(side) <= LONGEST_SIDE for side in sides.groups()):
            raise InputError(
                f"a frame cannot be {text!r} pixels",
                f"Give the width and the height, each up to {LONGEST_SIDE}, as in 320x240.",
            )
        if name == "yuyv" and int(sides[1]) % 2:
            raise InputError(f"a yuyv frame cannot be {sides[1]} wide", "Its pixels come in pairs.")
        return cls(name, int(sides[1]), int(sides[2]))


def processing_files(name: str, task: Task, frame: FrameFormat | None) -> dict[str, str]:
    """`NAME_preprocess` if there is a frame, and `NAME_postprocess` if the task has a decoder."""
    context: dict[str, object] = {"name": name, "NAME": name.upper(), "frame": frame}
    stems = {}
    placement = Placement((1, 1), (0, 0))
    if frame:
        feeding, size = task.feeding, (frame.width, frame.height)
        feeding.check_scaling()
        plan = plan_resampling(size, feeding.layout, feeding.preprocessing.resize)
        placement = plan.placement
        context |= _preprocessing(feeding, frame, plan)
        stems["preprocess"] = "preprocess"
    if task.decoder:
        context |= _postprocessing(task) | {"placement": placement}
        stems["postprocess"] = "detect" if isinstance(task.decoder, Detector) else "classify"
    return {
        f"{name}_{stem}.{end}": _TEMPLATES.get_template(f"{template}.{end}.jinja").render(context)
        for stem, template in stems.items()
        for end in ("h", "c")
    }


def _preprocessing(feeding: Feeding, frame: FrameFormat, plan: Resampling) -> dict[str, object]:
    layout, levels, across, down = feeding.layout, feeding.levels, plan.across, plan.down
    colours = 1 if frame.name == "gray" else 3
    shifts = np.unique(levels.astype(np.float64) - np.arange(256))
    shifted = len(shifts) == 1 and shifts[0].is_integer()
    tables = levels[:1] if (levels == levels[0]).all() else levels
    return {
        "description": feeding.description,
        "layout": layout,
        "planar": feeding.planar,
        "pixel_bytes": PIXEL_BYTES[frame.name],
        "colours": colours,
        "across": across,
        "down": down,
        "weight_bits": WEIGHT_BITS,
        "strip": min(max(_RING_BYTES // (down.widest * colours), 1), len(across.taps)),
        "margin": int(plan.blank.max()),
        "shifted": linear("level", int(shifts[0])) if shifted else None,
        "tables": [[literal(level) for level in row] for row in tables.tolist()],
    }


def _postprocessing(task: Task) -> dict[str, object]:
    decoder = task.decoder
    assert decoder
    fields = [each for each in vars(decoder).values() if isinstance(each, Fields)]
    tensors = dict(sorted({each.output: each.tensor for each in fields}.items()))
    scores = decoder.scores.tensor
    integer = scores.dtype.kind != "f"
    return {
        "decoder": decoder,
        "outputs": tensors,
        "labels": task.labels,
        "limits": integer and (int(np.iinfo(scores.dtype).min), int(np.iinfo(scores.dtype).max)),
        "largest_fraction": LARGEST_FRACTION,
    }
