"""What a quantization cost, as JSON and on the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from nnkiln.quantizer import Outcome
from nnkiln.quantizer.settings import Settings
from nnkiln.report.documents import Document, document, tensor_documents
from nnkiln.report.terminal import say, table

_MOST_SHOWN = 20


def quantization_document(path: Path, outcome: Outcome, flash: Document | None) -> Document:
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
        weights=[asdict(layer) for layer in outcome.weights],
        held_out=asdict(outcome.held_out) if outcome.held_out else None,
        flash=flash,
        warnings=outcome.warnings,
    )


def _options(settings: Settings) -> Document:
    edges = settings.edges or settings.activations
    return asdict(settings) | {"edges": edges, "keep": dict(settings.keep)}


def show_quantization(report: Document) -> None:
    if report["layers"]:
        _show_errors(report["layers"])
    if report["raised"]:
        rows = (
            (str(e["index"]), e["kind"], e["precision"], _percent(e["effect"]), e["name"])
            for e in report["raised"]
        )
        table(("Raised", "Kind", "To", "Error it caused", "Name"), rows, "><<><")
        say()
    if report["weights"]:
        _show_weights(report["weights"])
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
    if held := report["held_out"]:
        facts = [f"error {_percent(held['error'])}"]
        if held["agreement"] is not None:
            facts.append(f"{held['agreement']:.1%} agreement with the original")
        if accuracy := held["accuracy"]:
            facts.append(f"accuracy {accuracy['before']:.1%} before, {accuracy['after']:.1%} after")
        say(f"On the {held['samples']:,} samples kept out of calibration: {'; '.join(facts)}")
    if flash := report["flash"]:
        _show_flash(flash)
    if report.get("trade_offs"):
        _show_trade_offs(report["trade_offs"])


def _show_errors(layers: Sequence[Document]) -> None:
    rows = (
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


def _show_weights(layers: Sequence[Document]) -> None:
    rows = (
        (
            str(e["index"]),
            e["operator"],
            *("-" if e[key] is None else f"{e[key]:,}" for key in ("weights", "bits", "bytes")),
            e["name"],
        )
        for e in layers
    )
    table(("Layer", "Operator", "Weights", "Bits", "Bytes", "Name"), rows, "><>>><")
    say()


def _show_flash(flash: Document) -> None:
    cycles = flash["estimated_cycles"]
    say(
        f"Compiled for {flash['board'] or flash['target']}"
        + (f" with --flash-budget {flash['budget']}" if flash["budget"] else "")
        + f", it takes {flash['flash_bytes']:,} bytes of flash and {flash['ram_bytes']:,} of RAM"
        + (f", and about {cycles:,} cycles (modelled)." if cycles else ".")
    )
    if flash["least_flash_bytes"] < flash["full_flash_bytes"]:
        say(f"Without fewer bits it would need at least {flash['full_flash_bytes']:,} bytes.")


def _show_trade_offs(points: Sequence[Document]) -> None:
    rows = (
        (
            f"{e['flash_bytes']:,}",
            f"{e['mean_bits']:.1f}",
            *(_percent(e[key]) for key in ("error", "agreement", "accuracy")),
        )
        for e in points
    )
    say()
    table(("Flash", "Mean bits", "Error", "Agreement", "Accuracy"), rows, ">>>>>")
    say("Give one of these sizes as --flash-budget.")


def quantization_page(report: Document) -> str:
    """`report` may have `trade_offs`."""
    from nnkiln.report.page import TEMPLATES

    return TEMPLATES.get_template("quantization.html.jinja").render(
        report=report, points=report.get("trade_offs", ()), percent=_percent
    )


def _percent(error: float | str | None) -> str:
    return f"{error:.2%}" if isinstance(error, float) else "-"
