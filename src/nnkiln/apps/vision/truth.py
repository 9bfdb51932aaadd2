"""The boxes that are truly in each image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnkiln.apps.samples.labels import entries_for
from nnkiln.apps.samples.rows import Table
from nnkiln.apps.vision.sources import Source
from nnkiln.ir import Array
from nnkiln.support.errors import InputError
from nnkiln.support.loading import read_json, reading

_ROW = "A box is a class, then centre x, centre y, width and height, each from 0 to 1."
_FORMS = "Give a folder of YOLO's text files, COCO's JSON, or {\"a.jpg\": [[class, x, y, w, h]]}."
_SLACK = 0.05
"""Labelling tools let a box stray a little over the edge."""


def read_true_boxes(
    path: Path, sources: Sequence[Source], labels: Sequence[str]
) -> dict[Source, Array]:
    """Give each image a row for each box: its class, and its corners in fractions of the sides."""
    with reading(path):
        if path.is_dir():
            return _from_folder(path, sources)
        path.stat()
    if path.suffix.lower() != ".json":
        raise InputError(f"{path} is not a form of truth that can be read", _FORMS)
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} does not give boxes for each image", _FORMS)
    if "annotations" in content:
        content = _from_coco(content, path, labels)
    entries = entries_for([source.path.absolute() for source in sources], content, path)
    found = {}
    for source, entry in zip(sources, entries, strict=True):
        rows = entry.get("boxes") if isinstance(entry, dict) else entry
        found[source] = _corners(rows, f"the entry for {source.path.name} in {path}")
    return found


def _from_folder(folder: Path, sources: Sequence[Source]) -> dict[Source, Array]:
    """As in YOLO's data sets, an image with no file has nothing in it."""
    files = {source: folder / source.name.with_suffix(".txt") for source in sources}
    if not any(map(Path.is_file, files.values())):
        raise InputError(f"{folder} has no file for any image, such as {files[sources[0]]}", _FORMS)
    return {source: _corners(_rows(file), str(file)) for source, file in files.items()}


def _rows(file: Path) -> list[list[float]]:
    if not file.is_file():
        return []
    table = Table(file)
    return [[table.number(c, f"line {n} of {file}") for c in cells] for n, cells in table.rows()]


def _from_coco(content: Mapping[str, Any], path: Path, labels: Sequence[str]) -> dict[str, Any]:
    """Categories are matched to the labels by name, or else taken in order. Crowds are left out."""
    try:
        names = dict(sorted((each["id"], each["name"]) for each in content["categories"]))
        classes = {key: labels.index(name) for key, name in names.items() if name in labels}
        classes = classes or {key: number for number, key in enumerate(names)}
        images = {image["id"]: image for image in content["images"]}
        rows = defaultdict(list)
        for each in content["annotations"]:
            if each["category_id"] in classes and not each.get("iscrowd"):
                image, (x, y, width, height) = images[each["image_id"]], each["bbox"]
                across, down = image["width"], image["height"]
                box = (x + width / 2) / across, (y + height / 2) / down
                row = [classes[each["category_id"]], *box, width / across, height / down]
                rows[image["id"]].append(row)
        return {str(image["file_name"]): rows[key] for key, image in images.items()}
    except KeyError as error:
        raise InputError(f"{path} is not in COCO's form: it lacks {error}") from None
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"{path} is not in COCO's form", f"{error}") from None


def _corners(rows: Any, where: str) -> Array:
    try:
        table = np.array(rows, np.float64).reshape(len(rows), 5)
    except (TypeError, ValueError):
        raise InputError(f"{where} does not have five numbers for each box", _ROW) from None
    classes, centres, sides = table[:, :1], table[:, 1:3], table[:, 3:]
    inside = (np.abs(table[:, 1:] - 0.5) <= 0.5 + _SLACK).all(1)
    whole = (classes >= 0) & (classes < 2**31) & (classes == np.rint(classes))
    for row in table[~(inside & whole[:, 0])]:
        raise InputError(f"{where} has the box {' '.join(f'{n:g}' for n in row)}", _ROW)
    return np.hstack([classes, centres - sides / 2, centres + sides / 2])
