"""What reports say about an NPU: its subgraphs, and the layers that stay behind."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from nnkiln.backend.partition import Partition
from nnkiln.report.terminal import say, spans, table
from nnkiln.targets.npus import find_npu

Document = dict[str, Any]


def with_partition(report: Document, partition: Partition | None) -> Document:
    """Say in a report that has `target` and `layers` which device each layer runs on."""
    if partition is None:
        return report
    npu, devices = partition.npu, {}
    groups: list[Document] = []
    for subgraph in partition.subgraphs:
        device = npu.name if subgraph.offloaded else report["target"]
        devices.update(dict.fromkeys(subgraph.layers, device))
        cycles = subgraph.job.estimated_cycles if subgraph.job else None
        groups.append(
            {"device": device, "macs": subgraph.macs, "layers": list(subgraph.layers)}
            | ({"estimated_npu_cycles": cycles} if subgraph.offloaded else {})
        )
    offloaded = [group for group in groups if group["device"] == npu.name]
    estimates = [group["estimated_npu_cycles"] for group in offloaded]
    refusals = {layer: asdict(refusal) for layer, refusal in partition.refusals.items()}
    # A job that comes in the model's file is a layer, whose constants are not tensors.
    held = {n: job.constant_bytes for job, node in partition.jobs for n in node.layers}
    jobs = {job.name for job, _ in partition.jobs}
    for layer in report["layers"]:
        if layer["operator"] in jobs and "constant_bytes" in layer:
            layer["constant_bytes"] = held.get(layer["index"], 0)
            report["constant_bytes"] += layer["constant_bytes"]
    return report | {
        "npu": {
            "name": npu.name,
            "proof": npu.proof,
            "predicted": partition.predicted,
            "predicted_from": npu.accelerator.rules.source if partition.predicted else None,
            "macs": sum(group["macs"] for group in offloaded),
            "estimated_cycles": None if None in estimates else sum(estimates),
        },
        "groups": groups,
        "layers": [
            layer
            | {"device": devices.get(layer["index"], report["target"])}
            | {"left_behind": refusals.get(layer["index"])}
            for layer in report["layers"]
        ],
        "warnings": [*report.get("warnings", ()), *partition.warnings],
    }


def show_partition(report: Document) -> None:
    npu = report.get("npu")
    if not npu:
        return
    say()
    if npu["predicted"]:
        say(f"A prediction for {npu['name']}, from {npu['predicted_from']}.", "bold")
        say("The vendor's compiler may decide otherwise.")
    rows = (
        (
            group["device"],
            f"{group['macs']:,}" if group["macs"] else "-",
            f"{cycles:,}" if (cycles := group.get("estimated_npu_cycles")) else "-",
            spans(group["layers"]),
        )
        for group in npu.get("groups", report["groups"])
    )
    table(("Device", "MACs", "Est. NPU cycles", "Layers"), rows, "<>><")
    if npu["macs"]:
        verb = "would run" if npu["predicted"] else "run"
        say(f"{share(npu['macs'], report['macs'])} of the MACs {verb} on {npu['name']}.")
    if npu["estimated_cycles"]:
        compiler = find_npu(npu["name"]).compiler
        say(f"NPU cycles are {compiler}'s estimate, which no silicon has checked here.")
    left = defaultdict(list)
    for layer in report["layers"]:
        if why := layer["left_behind"]:
            left[layer["operator"], why["reason"], why["remedy"]].append(layer["index"])
    for (operator, reason, remedy), layers in left.items():
        which = f"Layer{'s' * (len(layers) > 1)} {spans(layers)} ({operator})"
        say(f"{which} on the CPU: {reason}.", "yellow")
        if remedy:
            say(f"  Remedy: {remedy}.")


def share(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{1000 * part // max(whole, 1) / 10:g}%"
