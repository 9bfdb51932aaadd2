"""Boards, and a model's place on one, as a person reads them."""

from __future__ import annotations

from nnkiln.report.documents import Document, document
from nnkiln.report.terminal import say, table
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
    say(f"  It fits {board['name']}:")
    for memory in (memory for memory in board["memories"] if memory["used"]):
        share = f"{format_size(memory['used'])} of {format_size(memory['size'])}"
        say(f"    {memory['name']}: {share}, for {', '.join(memory['holds'])}")
    if milliseconds := board["estimated_milliseconds"]:
        clock = f"{board['clock_mhz']:g} MHz"
        say(f"    About {milliseconds:.3g} ms at {clock}: an estimate, without wait states.")
