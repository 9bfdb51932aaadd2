"""The operators that are read and their types, as the table in `docs/operators.md`."""

from __future__ import annotations

from nnkiln.formats.tflite.control import CONTROLS
from nnkiln.formats.tflite.layer import MOVABLE, Importer
from nnkiln.formats.tflite.operators import IMPORTERS
from nnkiln.formats.tflite.volumes import VOLUMES

_EVERY_TYPE = {source for source, _ in MOVABLE}


def operator_table() -> str:
    """Markdown, with one row for all the operators that take the same types."""
    rows = {"any": sorted(CONTROLS), "float32": sorted(VOLUMES)}
    for name in sorted(IMPORTERS):
        plain = name.removeprefix("custom operator ").strip("'")
        rows.setdefault(_types(IMPORTERS[name]), []).append(plain)
    lines = (f"| {', '.join(sorted(names))} | {types} |\n" for types, names in rows.items())
    return "| Operators | Types |\n| --- | --- |\n" + "".join(sorted(lines))


def _types(importer: Importer) -> str:
    if all(source == result for source, result in importer.types):
        return _listed({source for source, _ in importer.types})
    sources: dict[str, set[str]] = {}
    for source, _ in sorted(importer.types):
        results = {result for other, result in importer.types if other == source}
        sources.setdefault(_listed(results), set()).add(source)
    return "; ".join(f"{_listed(each)} → {results}" for results, each in sources.items())


def _listed(types: set[str]) -> str:
    return "any" if types >= _EVERY_TYPE else ", ".join(sorted(types))
