"""What Unicorn must be told about each instruction set."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType

import unicorn
from unicorn import arm64_const, arm_const, riscv_const

from nnkiln.execute.devices import riscv, thumb
from nnkiln.execute.devices.core import AlignedAccess
from nnkiln.execute.devices.device import Cost


@dataclass(frozen=True)
class Architecture:
    family: int
    mode: int
    constants: ModuleType
    prefix: str
    arguments: tuple[str, ...]
    """The first also holds the result."""
    link: str
    callee_saved: tuple[str, ...]
    block_cost: Callable[[bytes], Cost]
    aligned_accesses: Callable[[bytes, int], Iterable[AlignedAccess]] | None = None
    initial: Mapping[str, int] = field(default_factory=dict)
    """Registers to set before each call."""
    code_bit: int = 0
    """What is added to an instruction's address to jump to it."""
    undefined: int = 1
    """Unicorn's number for the exception that an undefined instruction raises."""
    unaligned: tuple[int, ...] = (4,)
    trap_advance: int = 0
    """How far Unicorn has moved the program counter on when it reports an exception."""

    def register(self, name: str) -> int:
        return int(getattr(self.constants, f"UC_{self.prefix}_REG_{name.upper()}"))


def _numbered(letter: str, numbers: range) -> tuple[str, ...]:
    return tuple(f"{letter}{number}" for number in numbers)


ARCHITECTURES = {
    "thumb": Architecture(
        unicorn.UC_ARCH_ARM,
        # UC_MODE_MCLASS would force a Cortex-M33, whatever the model.
        unicorn.UC_MODE_THUMB,
        arm_const,
        "ARM",
        arguments=("r0", "r1"),
        link="lr",
        callee_saved=_numbered("r", range(4, 12)) + _numbered("d", range(8, 16)),
        block_cost=thumb.block_cost,
        aligned_accesses=thumb.aligned_accesses,
        # Only the Thumb bit: a run that was stopped may have left an IT block open.
        initial={"epsr": 1 << 24},
        code_bit=1,
    ),
    "arm": Architecture(
        unicorn.UC_ARCH_ARM,
        unicorn.UC_MODE_ARM,
        arm_const,
        "ARM",
        arguments=("r0", "r1"),
        link="lr",
        callee_saved=_numbered("r", range(4, 12)) + _numbered("d", range(8, 16)),
        block_cost=lambda code: Cost(len(code) // 4),
        initial={"c1_c0_2": 15 << 20, "fpexc": 1 << 30},  # These enable the vector unit.
    ),
    "riscv32": Architecture(
        unicorn.UC_ARCH_RISCV,
        unicorn.UC_MODE_RISCV32,
        riscv_const,
        "RISCV",
        arguments=("a0", "a1"),
        link="ra",
        callee_saved=(*_numbered("s", range(12)), "gp", "tp"),
        block_cost=riscv.block_cost,
        aligned_accesses=riscv.aligned_accesses,
        undefined=2,
        unaligned=(4, 6),
        trap_advance=4,
    ),
    "aarch64": Architecture(
        unicorn.UC_ARCH_ARM64,
        unicorn.UC_MODE_ARM,
        arm64_const,
        "ARM64",
        arguments=("x0", "x1"),
        link="lr",
        callee_saved=_numbered("x", range(19, 30)) + _numbered("d", range(8, 16)),
        block_cost=lambda code: Cost(len(code) // 4),
        initial={"cpacr_el1": 3 << 20},  # Enables the vector unit.
    ),
}
