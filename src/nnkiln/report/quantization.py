"""What a quantization cost, as JSON and on the terminal."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from nnkiln.quantizer import Outcome
from nnkiln.quantizer.settings import Settings
from nnkiln.report.documents import Document, document, tensor_documents
from nnkiln.report.terminal import say, table

_MOST_SHOWN = 20


def quantization_document(path: Path, outcome: Outcome) -> Document:
    outputs = zip(tensor_documents(outcome.graph.outputs), outcome.output_errors, strict=True)
    return document(
        model=path.name,
        file_bytes=len(outcome.content),
        samples=outcome.samples,
        options=_options(outcome.settings),
        inputs=tensor_documents(outcome.graph.inputs),
        outputs=[output | {"error": error} for output, error in outputs],
        layers=[asdict(layer) for layer in outcome.layers],
        raised=[asdict(part) for part in outcome.raised],
        accuracy=asdict(outcome.accuracy) if outcome.accuracy else None,
        warnings=outcome.warnings,
    )


def _options(settings: Settings) -> Document:
    edges = settings.edges or settings.activations
    return asdict(settings) | {"edges": edges, "keep": dict(settings.keep)}


def show_quantization(report: Document) -> None:
    layers = report["layers"]
    rows: Iterable[tuple[str, ...]] = (
        (
            str(e["index"]),
            e["operator"],
            e["precision"],
            *map(_percent, (e["error"], e["accumulated_error"])),
            e["name"],
        )
        for e in layers[:_MOST_SHOWN]
    )
    table(("Layer", "Operator", "Type", "Own error", "Accumulated", "Name"), rows, "><<>><")
    if len(layers) > _MOST_SHOWN:
        say(f"{len(layers) - _MOST_SHOWN} more layers have smaller errors; --json lists them all.")
    say()
    if report["raised"]:
        rows = (
            (str(e["index"]), e["kind"], e["precision"], _percent(e["effect"]), e["name"])
            for e in report["raised"]
        )
        table(("Raised", "Kind", "To", "Error it caused", "Name"), rows, "><<><")
        say()
    for role in ("input", "output"):
        for index, edge in enumerate(report[f"{role}s"]):
            facts = [f"{edge['type']} {tuple(edge['shape'])}"]
            if edge["scale"]:
                facts.append(f"scale {edge['scale']:.6g}, zero point {edge['zero_point']}")
            if "error" in edge:
                facts.append(f"error {_percent(edge['error'])}")
            say(f"{role.title()} {index} ({edge['name']}): {', '.join(facts)}")
    if accuracy := report["accuracy"]:
        say(
            f"Accuracy on these {report['samples']:,} samples: "
            f"{accuracy['before']:.1%} before, {accuracy['after']:.1%} after"
        )


def _percent(error: float | str | None) -> str:
    return f"{error:.2%}" if isinstance(error, float) else "-"
