"""A profile as a person reads it."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.report.documents import Document
from nnkiln.report.summaries import estimate_text, figure, shape_text, show_fallbacks, show_memory
from nnkiln.report.terminal import say, table
from nnkiln.support.sizes import format_size

_HEADINGS = {"instructions": "Instructions", "cycles": "Cycles"}


def show_profile(profile: Document) -> None:
    where = f"the board at {profile['port']}" if "port" in profile else profile["toolchain"]
    say(f"{profile['model']} on {profile['target']} ({where})", "bold")
    say()
    if counted := next((key for key in _HEADINGS if profile[key] is not None), None):
        _show_counted_layers(profile, counted)
    else:
        _show_uncounted_layers(profile)
    say()
    say(f"  Speed  {_speed(profile)}")
    if profile.get("npu") and "port" not in profile:
        say("         for the CPU's part alone, with a stand-in for the NPU's driver")
    if estimate := estimate_text(profile):
        say(f"         {estimate}")
        if counted == "cycles" and profile["cycles"]:
            error = profile["estimated_cycles"] / profile["cycles"] - 1
            say(f"         The estimate is {error:+.1%} from the board's count.")
    show_memory(profile)
    say()
    say("A layer's RAM is the arena in use while it runs. Shared code is charged to the first.")
    if not profile["flash_measured"]:
        say("Instructions, stack and linked size are measured only on an emulated core,")
        say(f"as with {'no --port' if 'port' in profile else '--target cortex-m4'}.")
    show_fallbacks(profile)
    if "trade_offs" in profile:
        say()
        show_trade_offs(profile["trade_offs"])


def show_trade_offs(plans: Sequence[Document], target: str = "offer") -> None:
    say(f"Plans on {target}, by the planner's estimates:")
    unit = "cycles" if plans[0]["cycles"] else "instructions"
    fastest = max(plans[0][unit], 1)
    rows = (
        (
            *(str(plan[key]) for key in ("ram_bytes", "flash_bytes")),
            *(format_size(plan[key]) for key in ("ram_bytes", "flash_bytes")),
            f"{plan[unit]:,}",
            f"{plan[unit] / fastest - 1:+.1%}" if index else "-",
        )
        for index, plan in enumerate(plans)
    )
    table(("--ram-budget", "--flash-budget", "RAM", "Flash", f"Est. {unit}", "Cost"), rows, ">" * 6)


def _speed(profile: Document) -> str:
    time = None if profile["seconds"] is None else f"{profile['seconds'] * 1000:.3g} ms"
    if profile["cycles"] is not None:
        return f"{profile['cycles']:,} cycles{f' ({time})' if time else ''}, counted by the board"
    if profile["instructions"] is not None:
        unit = "packets" if profile["target"].startswith("hexagon") else "instructions"
        return f"{profile['instructions']:,} {unit}, counted on an emulator"
    return f"{time} a run on this machine" if time else "not measured, as this machine emulates it"


def _show_counted_layers(profile: Document, counted: str) -> None:
    columns = {"estimated_cycles": "Est. cycles"} if profile["estimated_cycles"] else {}
    columns |= {"ram_bytes": "RAM"}
    columns |= {"flash_bytes": "Flash" if profile["flash_measured"] else "Est. flash"}
    layers = profile["layers"]
    # A board times the layers and the whole in separate runs, so the parts may exceed it.
    rest: Document = {
        key: max(profile[key] - sum(layer[key] for layer in layers), 0)
        for key in (counted, *columns)
    }
    rest |= {"index": "", "operator": "schedule, other", "executed_macs": 0, "ram_bytes": 0}
    total: Document = profile | {"index": "", "operator": "Total"}
    rows = (
        (
            str(row["index"]),
            row["operator"],
            figure(row[counted]),
            f"{row[counted] / row['executed_macs']:.2f}" if row["executed_macs"] else "-",
            *(figure(row[key]) for key in columns),
        )
        for row in (*layers, rest, total)
    )
    headings = ("#", "Operator", _HEADINGS[counted], "/MAC", *columns.values())
    table(headings, rows, "><".ljust(len(headings), ">"))


def _show_uncounted_layers(profile: Document) -> None:
    rows = (
        (
            str(layer["index"]),
            layer["operator"],
            shape_text(layer["shape"]),
            *(figure(layer[key]) for key in ("executed_macs", "ram_bytes", "flash_bytes")),
        )
        for layer in profile["layers"]
    )
    table(("#", "Operator", "Output", "MACs", "RAM", "Est. flash"), rows, "><<>>>")
