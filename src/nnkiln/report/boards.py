"""Boards, and a model's place on one, as a person reads them."""

from __future__ import annotations

import math

from nnkiln.report.documents import Document, document
from nnkiln.report.terminal import say, table
from nnkiln.support.errors import NnkilnError
from nnkiln.support.sizes import format_size
from nnkiln.targets.boards import all_boards


def boards_document() -> Document:
    keys = ("name", "description", "target", "clock_mhz", "npu", "qemu")
    return document(
        boards=[
            {key: getattr(board, key) for key in keys}
            | {
                "memories": [
                    {
                        key: getattr(bank, key)
                        for key in ("name", "kind", "address", "size", "speed")
                    }
                    for bank in board.banks
                ]
            }
            for board in all_boards()
        ]
    )


def show_boards(listing: Document) -> None:
    def total(board: Document, kind: str) -> str:
        size = sum(memory["size"] for memory in board["memories"] if memory["kind"] == kind)
        return format_size(size) if size else "-"

    rows = (
        (
            board["name"],
            board["target"],
            f"{board['clock_mhz']:g}",
            total(board, "ram"),
            total(board, "flash"),
            "yes" if board["qemu"] else "",
            board["description"],
        )
        for board in listing["boards"]
    )
    table(("Board", "Target", "MHz", "RAM", "Flash", "QEMU", "Description"), rows, "<<>>><<")
    say()
    say("Sizes are of the memories that a model may use, external ones included.")


def fit_document(result: Document | NnkilnError) -> Document:
    """How a model fares on a board: from its build's report, or from why there is none."""
    keys = ("ram_bytes", "flash_bytes", "estimated_cycles", "estimated_stall_cycles", "timing")
    if isinstance(result, NnkilnError):
        failure = {"fits": False, "reason": result.summary}
        return dict.fromkeys((*keys, "estimated_milliseconds")) | failure
    # With an NPU, the CPU's part is not the model's time.
    time = None if result.get("npu") else result["board"]["estimated_milliseconds"]
    figures = {key: result[key] for key in keys}
    return figures | {"estimated_milliseconds": time, "fits": True, "reason": None}


def show_fits(listing: Document) -> None:
    def row(board: Document) -> tuple[str, ...]:
        if not board["fits"]:
            return (board["name"], board["target"], "no", *"----", board["reason"].split(": ")[-1])
        time, timing = board["estimated_milliseconds"], board["timing"]
        known = bool(time and timing["part"])
        return (
            board["name"],
            board["target"],
            "yes",
            *(format_size(board[key]) for key in ("ram_bytes", "flash_bytes")),
            f"{time:,.{2 if time < 10 else 1}f}" if time else "-",
            f"{board['estimated_stall_cycles'] / board['estimated_cycles']:.0%}" if known else "-",
            "assumes no wait states" if time and not known else "",
        )

    def order(board: Document) -> tuple[bool, float]:
        return not board["fits"], board["estimated_milliseconds"] or math.inf

    say(f"{listing['model']} on each board's CPU, fastest first", "bold")
    headings = ("Board", "Target", "Fits", "RAM", "Flash", "Est. ms", "Stalls", "")
    table(headings, map(row, sorted(listing["boards"], key=order)), "<<<>>>><")
    say()
    say("Times are modelled, for Cortex-M cores only. Nothing has run on silicon.")


def show_firmware(build: Document) -> None:
    """What the options for real firmware add to a build's summary."""
    board = build.get("board")
    if size := build.get("weights_file_bytes"):
        where = f", to be written at {board['weights_address']:#010x}" if board else ""
        say(f"  File   {size:,} B of weights in {build['name']}_weights.bin{where}")
    if build["options"]["compat"]:
        say("  The LL_ATON calls run the model on the CPU, not on ST's Neural-ART accelerator.")
    if not board:
        return
    if (address := board["npu_weights_address"]) is not None:
        say(f"  File   {build['name']}_npu.bin, for the NPU, to be written at {address:#010x}")
    say(f"  It fits {board['name']}:")
    for memory in (memory for memory in board["memories"] if memory["used"]):
        share = f"{format_size(memory['used'])} of {format_size(memory['size'])}"
        say(f"    {memory['name']}: {share}, for {', '.join(memory['holds'])}")
