"""What reports say about layer groups."""

from __future__ import annotations

from typing import Any

from nnkiln.backend.codegen.program import Program
from nnkiln.report.terminal import say, spans, table

Document = dict[str, Any]


def with_groups(report: Document, program: Program) -> Document:
    """With an NPU, what the report had as `groups` moves under `npu`."""
    if not program.groups:
        return report
    homes = {n: stage.name for stage in program.groups for x in stage.graph.nodes for n in x.layers}
    members: dict[str, list[Document]] = {stage.name: [] for stage in program.groups}
    home = program.groups[0].name
    for layer in report["layers"]:
        home = homes.get(layer["index"], home)  # One that was folded away follows the last.
        members[home].append(layer)
    groups, devices = [], dict[int, str]()
    for stage in program.groups:
        layers = members[stage.name]
        counts = [layer["instructions"] for layer in layers]
        on_cpu = (layer["index"] for layer in layers if layer["device"] == report["target"])
        devices |= dict.fromkeys(on_cpu, stage.target.name)
        groups.append(
            {
                "name": stage.name,
                "device": stage.target.name,
                "macs": sum(layer["macs"] for layer in layers),
                "layers": [layer["index"] for layer in layers],
                "arena_bytes": stage.arena_bytes,
                "input_bytes": sum(tensor.nbytes for tensor in stage.inputs),
                "output_bytes": sum(tensor.nbytes for tensor in stage.outputs),
                "estimated_instructions": stage.instructions,
                "instructions": None if None in counts else sum(counts),
            }
        )
    layers = [x | {"device": devices.get(x["index"], x["device"])} for x in report["layers"]]
    npu = {"npu": report["npu"] | {"groups": report["groups"]}} if report.get("npu") else {}
    return report | npu | {"groups": groups, "layers": layers}


def show_groups(report: Document) -> None:
    groups = [group for group in report.get("groups", ()) if "name" in group]
    if not groups:
        return
    counted = all(group["instructions"] is not None for group in groups)
    work = "instructions" if counted else "estimated_instructions"
    rows = (
        (
            group["name"],
            group["device"],
            *(f"{group[key]:,}" for key in ("macs", work, "arena_bytes", "output_bytes")),
            spans(group["layers"]),
        )
        for group in groups
    )
    heads = ("MACs", "Instructions" if counted else "Est. instructions", "Arena", "Hands on")
    say()
    table(("Group", "Target", *heads, "Layers"), rows, "<<>>>><")
