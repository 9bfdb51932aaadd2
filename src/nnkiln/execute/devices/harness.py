"""The C that is built around a model to run it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from string import ascii_lowercase, digits
from typing import NamedTuple

from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices.stand_in import StandIn
from nnkiln.execute.toolchains import Toolchain

TRACE_CALL = "nnkiln_trace"
HOST_WORDS = 5
"""A host call's number and arguments."""


class Exports(NamedTuple):
    """The table in harness.c."""

    context_bytes: int
    host_words: int
    initialize: int
    input: int
    output: int
    run: int
    call_host: int
    entry: int


@dataclass(frozen=True)
class Harness:
    program: Program
    toolchain: Toolchain
    traced: bool = False
    stand_ins: Sequence[StandIn] = ()

    @property
    def instruction_limit(self) -> int:
        """Far more than a sound run takes, however it was compiled."""
        work = max(self.program.instructions, sum(step.macs for step in self.program.steps))
        work += sum(region.size for region, _ in self.program.external)  # For their checksum.
        tasks = self.program.tasks
        # Estimates assume a floating-point unit. Without one, a MAC takes over 100 instructions.
        work += 10 * sum(
            task.cost.instructions for task in tasks if task.step.output.dtype.kind == "f"
        )
        return (40 if self.toolchain.optimized else 200) * work + 10_000_000

    @property
    def calls(self) -> list[str]:
        """The host calls, in the order of their numbers."""
        return [TRACE_CALL, *(name for each in self.stand_ins for name in each.calls)]

    def trace_call(self) -> tuple[str, str]:
        """Its declaration, and its use on the arguments of `NAME_TRACE`."""
        arguments = ", ".join(f"(uintptr_t)({each})" for each in ("step", "row", "stored", "bytes"))
        declaration = f"uintptr_t {TRACE_CALL}(uintptr_t, uintptr_t, uintptr_t, uintptr_t);"
        return declaration, f"{TRACE_CALL}({arguments})"

    def sources(self) -> dict[str, str]:
        """The model's files as shipped, and ours, whose names no model can have."""
        name, files, first_step = self.program.name, dict(self.program.files), 0
        for stage in self.program.stages if self.traced else ():
            declaration, call = self.trace_call()
            files[f"{stage.name}.c"] = (
                f"#include <stdint.h>\n{declaration}\n"
                f"#define NNKILN_TRACE(step, row, stored, bytes) {call}\n"
                f"#define {stage.name.upper()}_TRACE(step, row, stored, bytes)"
                f" NNKILN_TRACE({first_step} + (step), row, stored, bytes)\n"
                "#line 1\n" + files[f"{stage.name}.c"]
            )
            first_step += len(stage.steps)
        for stand_in in self.stand_ins:
            files |= _as_ours(stand_in.files)
        regions = " ".join(f"X({member})" for member in memory_members(self.program))
        supplied = " ".join(
            f"X({each.name.rstrip(digits)}, {each.name.lstrip(ascii_lowercase)}, {each.size})"
            for each in self.program.supplied
        )
        calls = " ".join(f"X({call}, {number})" for number, call in enumerate(self.calls))
        files["nnkiln-harness.c"] = (
            f'#include "{name}.h"\n'
            f"#define NNKILN_MODEL(suffix) {name}_##suffix\n"
            f"#define NNKILN_REGIONS(X) {regions}\n"
            f"#define NNKILN_SUPPLIED(X) {supplied}\n"
            f"#define NNKILN_HOST_CALLS(X) {calls}\n"
        ) + packaged("harness.c")
        return files


def memory_members(program: Program) -> list[str]:
    """The pointers in `NAME_memory`."""
    return [each.name for each in (*program.regions, *(each for each, _ in program.external))]


def packaged(name: str) -> str:
    return resources.files(__package__).joinpath("c", name).read_text("utf-8")


def port_source(*names: str) -> dict[str, str]:
    """What starts a core and talks to its device. No model changes it, so it is built once."""
    return {"nnkiln-port.c": "\n".join(map(packaged, names))}


def is_ours(file: str) -> bool:
    return file.startswith("nnkiln-")


def _as_ours(files: Mapping[str, str]) -> dict[str, str]:
    return {
        f"nnkiln-stand-in-{name}" if name.endswith(".c") else name: text
        for name, text in files.items()
    }
