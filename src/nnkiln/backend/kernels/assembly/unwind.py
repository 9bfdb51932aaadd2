"""Tell a debugger where a routine has put its caller's registers, by following its records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nnkiln.backend.kernels.assembly.records import Block, Instruction, Macros, Record
from nnkiln.backend.kernels.syntax import PREFIX

# DWARF's numbers for the registers that a caller expects to keep.
_ARM = {f"r{n}": n for n in range(4, 12)} | {"lr": 14} | {f"d{n}": 256 + n for n in range(8, 16)}
_RISCV = {"ra": 1, "s0": 8, "s1": 9} | {f"s{n}": 16 + n for n in range(2, 12)}
_IN_A_LINE = 4
_FOLLOWED = frozenset({"push", "vpush", "pop", "vpop", "add", "addi", "sub", "sw", "mov"})


def with_unwinding(body: Block) -> Block:
    """A copy, with a note after each instruction that moves `sp` or saves a register."""
    return _Frame().annotated(body)


def listed_registers(operand: str) -> list[str]:
    """Those in a list such as `{r4, lr}` or `{d8-d11}`."""
    names = []
    for part in operand.strip("{}").split(","):
        first, _, last = part.strip().partition("-")
        numbers = range(int(first[1:]), int(last[1:]) + 1) if last else ()
        names += [f"{first[0]}{number}" for number in numbers] or [first]
    return names


class _Frame:
    def __init__(self) -> None:
        self._depth = 0
        self._unsaved = _ARM | _RISCV
        self._carried: dict[str, str] = {}
        """Armv6-M pushes a high register by way of a low one."""

    def annotated(self, block: Block) -> Block:
        items: list[Record] = []
        for item in block.items:
            items.append(self.annotated(item) if isinstance(item, Block) else item)
            if isinstance(item, Instruction) and item.mnemonic in _FOLLOWED:
                notes = list(self._notes(item))
                starts = range(0, len(notes), _IN_A_LINE)
                items += [Macros(" ".join(notes[n : n + _IN_A_LINE])) for n in starts]
        return replace(block, items=items)

    def _notes(self, instruction: Instruction) -> Iterator[str]:
        before, slots = self._depth, []
        match instruction.mnemonic, instruction.operands:
            case (("push" | "vpush" | "pop" | "vpop") as verb, (operand,)):
                names = listed_registers(operand)
                size = {"d": 8, "q": 16}.get(names[0][0], 4) if verb[0] == "v" else 4
                if verb.endswith("push"):
                    self._depth += size * len(names)
                    slots = [(name, self._depth - size * n) for n, name in enumerate(names)]
                elif "pc" not in names:
                    self._depth -= size * len(names)
            case (("add" | "addi" | "sub") as verb, ("sp", *_, distance)):
                self._depth += int(distance.lstrip("#"), 0) * (1 if verb == "sub" else -1)
            case "sw", (name, address) if address.endswith("(sp)"):
                slots = [(name, self._depth - int(address.removesuffix("(sp)")))]
            case "mov", (low, high) if high in self._unsaved:
                self._carried[low] = high
        if self._depth != before:
            yield f"{PREFIX}_FRAME({self._depth})"
        for name, below in slots:
            if number := self._unsaved.pop(self._carried.pop(name, name), None):
                yield f"{PREFIX}_SAVED({number}, {below})"
