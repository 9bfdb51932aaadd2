"""What reports say about layer groups."""

from __future__ import annotations

from typing import Any

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.codegen.stages import StagedProgram
from nnkiln.report.terminal import say, spans, table

Document = dict[str, Any]


def with_groups(report: Document, program: Program) -> Document:
    if not isinstance(program, StagedProgram):
        return report
    groups, devices = [], dict[int, str]()
    for group in program.groups:
        indices = {node.layers[-1] for node in group.graph.nodes}
        layers = [layer for layer in report["layers"] if layer["index"] in indices]
        counts = [layer["instructions"] for layer in layers]
        devices |= dict.fromkeys(indices, group.target.name)
        groups.append(
            {
                "name": group.program.name,
                "device": group.target.name,
                "macs": sum(layer["macs"] for layer in layers),
                "layers": sorted(indices),
                "arena_bytes": group.program.arena_bytes,
                "input_bytes": sum(tensor.nbytes for tensor in group.graph.inputs),
                "output_bytes": sum(tensor.nbytes for tensor in group.graph.outputs),
                "estimated_instructions": group.program.instructions,
                "instructions": None if None in counts else sum(counts),
            }
        )
    layers = [layer | {"device": devices[layer["index"]]} for layer in report["layers"]]
    return report | {"groups": groups, "layers": layers}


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
