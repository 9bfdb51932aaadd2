"""Each JSON document as a person reads it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nnkiln.report.boards import show_firmware
from nnkiln.report.documents import Document
from nnkiln.report.groups import show_groups
from nnkiln.report.offload import show_partition
from nnkiln.report.terminal import say, table
from nnkiln.report.vision import show_detector
from nnkiln.support.sizes import format_size


def show_model(model: Document) -> None:
    say(
        f"{model['model']}: {_count(len(model['layers']), 'layer')}, {model['macs']:,} MACs, "
        f"{format_size(model['constant_bytes'])} of constants",
        "bold",
    )
    say()
    _show_interface(model)
    say()
    show_detector(model)
    target = model["target"]
    rows = (
        (
            str(layer["index"]),
            layer["operator"],
            shape_text(layer["shape"]),
            figure(layer["macs"]),
            figure(layer["constant_bytes"]),
            "NPU" if layer.get("device", target) != target else _kind(layer["kernels"]),
            layer["name"],
        )
        for layer in model["layers"]
    )
    table(("#", "Operator", "Output", "MACs", "Constants", "Code", "Name"), rows, "><<>><<")
    say()
    say(f"Every layer is supported. Code is for {model['target']}; a layer with none is folded")
    say("into its neighbours. An operator with no tuned kernel is portable C.")
    show_fallbacks(model)
    _show_floats(model)


def _show_floats(model: Document) -> None:
    floats = [each for each in model["layers"] if each["type"] == "float32" and each["macs"]]
    if floats:
        share = sum(layer["macs"] for layer in floats) / model["macs"]
        say(
            f"The fast path is int8, and {share:.0%} of the MACs miss it: they are float32, in"
            f" {_count(len(floats), 'layer')}. For speed and size, quantize the model:",
            "yellow",
        )
        say(f"  nnkiln quantize {model['model']} --data SAMPLES -o int8.tflite")


def _kind(kernels: Sequence[str]) -> str:
    if not kernels:
        return "-"
    return "portable" if set(kernels) == {"portable"} else "tuned"


def show_build(build: Document) -> None:
    if len(cores := build.get("package", {}).get("cores", ())) > 1:
        say(f"Compiled {build['model']} for {len(cores)} targets. Your build takes one.", "bold")
        rows = (
            (core["target"], format_size(core["ram_bytes"]), format_size(core["flash_bytes"]))
            for core in cores
        )
        table(("Target", "RAM", "Flash"), rows, "<>>")
        return
    say(f"Compiled {build['model']} for {build['target']}", "bold")
    if estimate := estimate_text(build):
        say(f"  Speed  {estimate}")
    show_memory(build)
    show_fallbacks(build)


def show_verification(result: Document) -> None:
    """Show a pass. A failure is an error, and is printed as one."""
    verdict = "is bit-exact"
    if not result["exact"]:
        verdict = f"is within tolerance (largest difference {result['largest_difference']:.3g})"
    say(f" {result['model']} {verdict} on {result['target']}", "bold green", lead="Passed:")
    names = {"random": "random", "extreme": "extreme", "data": "from your data"}
    kinds = ", ".join(f"{count} {names[kind]}" for kind, count in result["inputs"].items() if count)
    say(f"  Inputs    {result['passed_inputs']} ({kinds})")
    traced = result["traced_inputs"]
    steps = f", and every step on {_count(traced, 'input')}" if traced else ""
    say(f"  Compared  {result['compared_values']:,} values: all outputs{steps}")
    how = "run on this machine" if result["proof"] == "executed" else result["proof"]
    board = result["port"] and f"your firmware, on the board at {result['port']}"
    for code in [board] if board else [f"{each}; {how}" for each in result["toolchains"]]:
        say(f"  Code      {code}")
    stack = result["peak_stack_bytes"]
    say(f"  Stack     {'not measured' if stack is None else f'{stack:,} B at the deepest'}")
    say(f"  Watched   {', '.join(result['checks'])}")


def _show_interface(model: Document) -> None:
    rows = (
        (
            f"{kind} {index}",
            tensor["type"],
            shape_text(tensor["shape"]),
            "-" if tensor["scale"] is None else f"{tensor['scale']:.6g}",
            "-" if tensor["zero_point"] is None else str(tensor["zero_point"]),
            tensor["name"],
        )
        for kind in ("input", "output")
        for index, tensor in enumerate(model[f"{kind}s"])
    )
    table(("", "Type", "Shape", "Scale", "Zero point", "Name"), rows, "<<<>><")


def estimate_text(build: Document) -> str | None:
    """The modelled time, with what it assumes."""
    cycles, timing, board = build["estimated_cycles"], build["timing"], build.get("board")
    if not (cycles and timing):
        return None
    text = f"about {cycles:,} cycles"
    if board and board["estimated_milliseconds"]:
        text += f", {board['estimated_milliseconds']:.3g} ms at {board['clock_mhz']:g} MHz"
    if build.get("npu"):
        text += ", for the CPU's part"
    model = f"modelled{' roughly' * timing['rough']}"
    if timing["part"] is None:
        return f"{text} ({model}; assumes no wait states)"
    share = build["estimated_stall_cycles"] / cycles
    return f"{text} ({model} on {timing['part']}; {share:.0%} is flash stalls)"


def show_memory(build: Document) -> None:
    parts = [f"{region['name']} {region['size']:,}" for region in build["regions"]]
    parts.append(f"context {build['context_bytes']:,}")
    if build["static_bytes"]:
        parts.append(f"static data {build['static_bytes']:,}")
    stack = f"{build['stack_bytes']:,}"
    parts.append(
        f"stack {stack}, measured" if build["stack_measured"] else f"{stack} allowed for stack"
    )
    say(f"  RAM    {build['ram_bytes']:,} B = {' + '.join(parts)}")
    how = "of linked code and constants" if build["flash_measured"] else "(before linking)"
    say(f"  Flash  {build['flash_bytes']:,} B {how}")
    macs = f"  MACs   {build['macs']:,}"
    if build["executed_macs"] < build["macs"]:
        fate = (
            "are computed in a push"
            if build["options"]["stream"]
            else "remain after folding constants"
        )
        macs += f", of which {build['executed_macs']:,} {fate}"
    say(macs)
    show_firmware(build)


def show_fallbacks(build: Document) -> None:
    reasons = defaultdict(list)
    for layer in build["layers"]:
        if layer["fallback"]:
            reasons[layer["fallback"]].append(layer["index"])
    for reason, layers in reasons.items():
        which = "Layer" if len(layers) == 1 else "Each of layers"
        say(f"{which} {_listed(layers)} uses portable C: {reason}", "yellow")
    show_partition(build)
    show_groups(build)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def figure(number: int | None) -> str:
    return f"{number:,}" if number else "-"


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
