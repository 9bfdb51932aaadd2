"""Several profiles of one model, side by side."""

from __future__ import annotations

from collections.abc import Mapping

from nnkiln.report.documents import Document, document
from nnkiln.report.profiles import show_trade_offs
from nnkiln.report.summaries import figure
from nnkiln.report.terminal import say, table
from nnkiln.support.errors import NnkilnError

_TOTALS = {
    "instructions": "CPU instructions",
    "estimated_cycles": "CPU cycles",
    "npu_macs": "MACs on the NPU",
    "npu_cycles": "NPU cycles",
    "milliseconds": "Time here, ms",
    "ram_bytes": "RAM, B",
    "flash_bytes": "Flash, B",
}
"""A row that no column fills is left out, unless it is about an NPU that one of them has."""


def _totals(profile: Document) -> Document:
    """Each figure's `value`, and its `basis`: counted, estimated or unavailable."""
    npu, seconds = profile.get("npu"), profile.get("seconds")
    board = {} if npu else profile.get("board") or {}
    milliseconds = seconds * 1000 if seconds else board.get("estimated_milliseconds")
    found = {
        "instructions": (profile.get("instructions"), True),
        "estimated_cycles": (profile.get("estimated_cycles") or None, False),
        # A file that NXP converted does not tell what its jobs replaced.
        "npu_macs": (npu["macs"] or None if npu else None, True),
        "npu_cycles": (npu and npu["estimated_cycles"], False),
        "milliseconds": (milliseconds and round(milliseconds, 4), bool(seconds)),
        "ram_bytes": (profile.get("ram_bytes"), profile.get("stack_measured")),
        "flash_bytes": (profile.get("flash_bytes"), profile.get("flash_measured")),
    }
    if "target" in profile and not npu:
        found |= {"npu_macs": (0, True), "npu_cycles": (0, True)}
    return {
        key: {
            "value": value,
            "basis": "unavailable" if value is None else "counted" if counted else "estimated",
        }
        for key, (value, counted) in found.items()
    }


def _cell(total: Document) -> str:
    if total["value"] is None:
        return "n/a"
    return f"{'~' * (total['basis'] == 'estimated')}{total['value']:,}"


def comparison_document(results: Mapping[str, Document | NnkilnError]) -> Document:
    """`results` has, by label, each profile or the reason that there is none."""
    profiles = [
        {"label": label}
        | ({"unavailable": str(result)} if isinstance(result, NnkilnError) else result)
        for label, result in results.items()
    ]
    profiles = [each | {"totals": _totals(each)} for each in profiles]
    warnings = dict.fromkeys(text for each in profiles for text in each.get("warnings", ()))
    model = next(each["model"] for each in profiles if "model" in each)
    return document(model=model, profiles=profiles, warnings=list(warnings))


def show_comparison(comparison: Document) -> None:
    columns = comparison["profiles"]
    profiles = [each for each in columns if "unavailable" not in each]
    say(f"{comparison['model']}: the CPU's instructions for each layer, then totals", "bold")
    say()
    # A file that comes converted has other layers, so only its totals compare.
    alike = [each.get("model") == comparison["model"] for each in columns]
    rows = [
        [str(layer["index"]), layer["operator"]]
        + [_layer(each, number) if same else "" for each, same in zip(columns, alike, strict=True)]
        for number, layer in enumerate(profiles[0]["layers"])
    ]
    offloads = any(each.get("npu") for each in profiles)
    for key, title in _TOTALS.items():
        totals = [each["totals"][key] for each in columns]
        if any(total["value"] for total in totals) or (offloads and key.startswith("npu")):
            rows.append(["", title, *map(_cell, totals)])
    headings = ("#", "Operator", *(each["label"] for each in columns))
    table(headings, rows, "><".ljust(len(headings), ">"))
    say()
    say("A plain figure is counted, one with ~ is estimated, and n/a is unavailable. Instructions")
    say("are not time: cores differ in cycles an instruction and in clock rate.")
    if offloads:
        say("The NPU's driver is not counted: a stand-in took its place.")
    for each in columns:
        if "unavailable" in each:
            say(f"{each['label']} is unavailable: {each['unavailable'].splitlines()[0]}", "yellow")
        elif "trade_offs" in each:
            say()
            show_trade_offs(each["trade_offs"], each["label"])


def _layer(profile: Document, number: int) -> str:
    layer = profile["layers"][number]
    return figure(layer["instructions"]) if layer["device"] == profile["target"] else "NPU"
