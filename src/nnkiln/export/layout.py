"""Which of a board's memories holds each part of a compiled model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from nnkiln.backend.codegen.program import Program, Region
from nnkiln.ir.ops.offloaded import Artifacts
from nnkiln.report.documents import Document
from nnkiln.support.errors import InputError
from nnkiln.targets.boards import Bank, Board
from nnkiln.targets.npus import Npu

SECTOR = 4096
"""A weights file starts on one, so that it can be erased and written alone."""
NPU_WEIGHTS = "the NPU's weights"


@dataclass(frozen=True)
class Part:
    label: str
    """`code`, `context and stack`, `arena`, `weights`, `weights to copy`, `weights file`, or a
    part that an NPU's compiler has placed."""
    bank: Bank
    size: int
    address: int
    """Where it starts, unless the firmware's linker script decides that."""
    region: Region | None = None


@dataclass
class Layout:
    board: Board
    parts: list[Part] = field(default_factory=list)

    def find(self, label: str) -> list[Part]:
        return [part for part in self.parts if part.label == label]

    def used(self, bank: Bank, *, arena: bool = True) -> int:
        here = (part for part in self.parts if part.bank == bank)
        return sum(part.size for part in here if arena or part.label != "arena")

    def free(self, bank: Bank) -> int:
        return bank.room - self.used(bank)

    @property
    def overflowing(self) -> list[Bank]:
        return [bank for bank in self.board.banks if self.free(bank) < 0]

    def document(self, cycles: int | None) -> Document:
        board = self.board
        return {
            "name": board.name,
            "clock_mhz": board.clock_mhz,
            "estimated_milliseconds": (
                cycles / board.clock_mhz / 1000 if cycles and board.clock_mhz else None
            ),
            "weights_address": next((part.address for part in self.find("weights file")), None),
            "npu_weights_address": next((part.address for part in self.find(NPU_WEIGHTS)), None),
            "memories": [
                {
                    "name": bank.name,
                    "address": bank.address,
                    "size": bank.size,
                    "reserved": bank.reserved,
                    "used": self.used(bank),
                    "holds": list(dict.fromkeys(p.label for p in self.parts if p.bank == bank)),
                }
                for bank in board.banks
            ],
        }


def lay_out(board: Board, program: Program) -> Layout:
    """The result may overflow. A region goes in the memory of its name, if there is one."""
    layout, code = Layout(board), board.home("code")
    npu = npu_of(program) is not None

    def add(
        label: str,
        banks: Sequence[Bank],
        size: int,
        region: Region | None = None,
        alignment: int = 1,
    ) -> None:
        roomiest = max(banks, key=lambda bank: bank.room - layout.used(bank, arena=False))
        bank = next((bank for bank in banks if layout.free(bank) >= size), roomiest)
        start = bank.address + bank.reserved + layout.used(bank)
        padding = -start % (region.alignment if region else alignment)
        layout.parts.append(Part(label, bank, size + padding, start + padding, region))

    if weights := sum(
        len(job.weights) + -len(job.weights) % SECTOR for job in artifacts_of(program)
    ):
        add(NPU_WEIGHTS, npu_banks(board, "flash")[:1], weights, alignment=SECTOR)
    add("code", [code], program.flash_bytes - program.constant_bytes)
    add("context and stack", [board.home("data")], program.context_bytes + program.stack_bytes)
    for region in (region for region in program.regions if region.size):
        banks = usable(board, "arena", npu)
        add("arena", [b for b in banks if b.name == region.name] or banks, region.size, region)
    if program.constant_bytes:
        # Beside the code, they need no change to the firmware's linker script.
        banks = sorted(usable(board, "weights", npu), key=lambda bank: bank != code)
        add("weights", banks, program.constant_bytes)
        if layout.parts[-1].bank.copied:
            add("weights to copy", [code], program.constant_bytes)
    for region, _ in program.external:
        banks = sorted(usable(board, "weights", npu), key=lambda b: (b.kind == "ram", b == code))
        add("weights file", banks, region.size, region)
        bank = layout.parts.pop().bank
        start = bank.address + bank.reserved
        alone = not (layout.used(bank) or bank.holds & {"code", "data"} or bank.region)
        address = start + -start % SECTOR if alone else (bank.end - region.size) & -SECTOR
        size = address + region.size - start if alone else bank.end - address
        layout.parts.append(Part("weights file", bank, size, address, region))
    return layout


def npu_of(program: Program) -> Npu | None:
    """The NPU that has jobs to run, whether `--npu` made them or they came in the model's file."""
    return program.partition.npu if program.partition and program.partition.jobs else None


def artifacts_of(program: Program) -> list[Artifacts]:
    jobs = program.partition.jobs if program.partition else []
    return [job.artifacts for job, _ in jobs if job.artifacts]


def npu_banks(board: Board, kind: str) -> list[Bank]:
    """Where an NPU's compiler may choose addresses: the firmware's linker places nothing there."""
    reached = (bank for bank in board.banks if bank.kind == kind and "npu" in bank.reach)
    return [bank for bank in reached if not (bank.holds & {"code", "data"} or bank.region)]


def usable(board: Board, use: str, npu: bool) -> list[Bank]:
    """Fastest first."""
    masters = {"cpu", "npu"} if npu else {"cpu"}
    banks = [bank for bank in board.banks if use in bank.holds and masters <= bank.reach]
    if not banks:
        raise InputError(
            f"no memory of {board.name} can hold the {use}",
            f'One needs "{use}" in its holds, and {" and ".join(sorted(masters))} in its reach.',
        )
    return banks
