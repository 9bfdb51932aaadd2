"""The cores that code can be generated for, as `cores.toml` describes them."""

from __future__ import annotations

import difflib
import importlib
import tomllib
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources
from typing import Any, Literal

from nnkiln.support.errors import InputError
from nnkiln.targets.relatives import target_for_core
from nnkiln.targets.timing import Timing, typical_timing

NO_EVE = "EVE has no public toolchain, so nnkiln cannot compile for it"

_VERSION = 2


@dataclass(frozen=True)
class Processor:
    """A core and its floating-point unit, as one family of compilers spells them."""

    cpu: str
    fpu: str | None = None
    older: str | None = None
    """A core with the same instructions, for a compiler that does not know this one."""


@dataclass(frozen=True)
class Qemu:
    program: str
    options: tuple[str, ...] = ()

    @property
    def emulates_board(self) -> bool:
        """The other kind runs a Linux program."""
        return self.program.startswith("qemu-system-")


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    pointer_bytes: int
    """What the plan allows for a pointer, whatever machine compiles it."""
    zig: Processor
    architecture: str | None = None
    """The instruction set as zig names it, or None for whichever this machine has."""
    arm: Processor | None = None
    """The `-mcpu` and `-mfpu` of GCC and Clang, for a Cortex-M."""
    word_bytes: int = 1
    """The octets in a `char`. With 2, `int` has 16 bits too."""
    iso_c: bool = False
    """Whether its C, kernels included, must do without GNU extensions."""
    address_bytes: int | None = None
    """What its constants and its RAM must fit in together, if a model could exceed that."""
    spill_bytes: int = 0
    """Further stack for a step in plain C, where compilers spill more than for a Cortex-M4."""
    flags: tuple[str, ...] = ()
    """What selects any other core in GCC and Clang."""
    clang_flags: tuple[str, ...] = ()
    """For zig and Clang alone: what keeps the code to forms that the emulator runs rightly."""
    vendor_compiler: str | None = None
    """What builds its library, if only its vendor's compiler can."""
    kernels: str | None = None
    """The set of tuned kernels, or None for portable C alone."""
    features: tuple[str, ...] = ()
    """What a machine needs to run the code itself, as NumPy names it."""
    unicorn_cpu: str | None = None
    """Unicorn's model of the core."""
    qemu: Qemu | None = None
    """What emulates a core that Unicorn lacks, unless this machine has its `features`."""
    gcc: str | None = None
    """What builds for its emulator, where zig cannot."""
    library: str | None = None
    """The vendor's library that its kernels call. Here a stand-in takes its place."""
    freestanding: bool = False
    """Whether it is built with no C library, though its QEMU runs a Linux program."""
    slowdown: int = 1
    """About how many times longer an instruction takes to emulate than a Cortex-M4's."""
    timing: Timing | None = field(default=None, repr=False)
    """Its pipeline, and the flash of a typical part or of the chosen board."""

    @property
    def bare_metal(self) -> bool:
        """Whether it is built without an operating system, and run on an emulator."""
        board = self.qemu and self.qemu.emulates_board
        return bool(self.unicorn_cpu or board or self.freestanding)

    @property
    def proof(
        self,
    ) -> Literal["executed", "emulated", "checked against a stand-in", "compiled only"]:
        """How `verify` runs the code on this machine, if it can. Never on a microcontroller."""
        if self.word_bytes > 1:
            return "emulated"
        if self.library or self.vendor_compiler:
            return "checked against a stand-in"
        if self.runs_here and not self.bare_metal:
            return "executed"
        return "emulated" if self.bare_metal or self.qemu else "compiled only"

    @property
    def runs_here(self) -> bool:
        """Whether this machine's own processor has every instruction that the code may use."""
        return not self.features or set(self.features) <= machine_features()


def machine_features() -> set[str]:
    table = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return {name for name, present in table.items() if present}


@cache
def all_targets() -> tuple[Target, ...]:
    table = tomllib.loads(resources.files(__name__).joinpath("cores.toml").read_text("utf-8"))
    if table["version"] != _VERSION:
        raise InputError(f"cores.toml has version {table['version']}, not {_VERSION}")
    cores = {name: _target(name, keys) for name, keys in table["cores"].items()}
    best = next(cores[name] for name in table["host"] if cores[name].runs_here)
    host = replace(
        best,
        name="host",
        description=f"The best for this machine: {best.name}",
        architecture=None,
        unicorn_cpu=None,
    )
    portable, *others = cores.values()
    return (portable, host, *others)


def find_target(name: str) -> Target:
    """Look a target up by name, in either case, and suggest the nearest on a miss."""
    targets = {target.name: target for target in all_targets()}
    wanted = name.strip().lower()
    if wanted in targets:
        return targets[wanted]
    if wanted == "eve":
        raise InputError(NO_EVE, "Use --target c66x for the DSP beside it.")
    # A similar name may be a core with other instructions, so spelling comes last.
    nearest = [relative] if (relative := target_for_core(wanted)) else []
    nearest += [known for known in targets if known.endswith(f"-{wanted}")]
    nearest += difflib.get_close_matches(wanted, targets, n=1, cutoff=0.5)
    hint = [f"Did you mean {nearest[0]}?"] if nearest else []
    raise InputError(f"unknown target {name!r}", *hint, f"The targets are {', '.join(targets)}.")


def _target(name: str, keys: dict[str, Any]) -> Target:
    for family in keys.keys() & {"zig", "arm"}:
        keys[family] = Processor(**keys[family])
    for listed in keys.keys() & {"flags", "clang_flags", "features"}:
        keys[listed] = tuple(keys[listed])
    if "timing" in keys:
        keys["timing"] = typical_timing(**keys["timing"])
    if "qemu" in keys:
        program, *options = keys["qemu"]
        keys["qemu"] = Qemu(program, tuple(options))
    return Target(name=name, **keys)
