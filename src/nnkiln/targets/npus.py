"""The accelerators that layers can be offloaded to, as `npus.toml` describes them."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, resources
from typing import TYPE_CHECKING

from nnkiln.support.errors import InputError

if TYPE_CHECKING:
    from nnkiln.npus.accelerator import Accelerator

_VERSION = 1


@dataclass(frozen=True)
class Npu:
    name: str
    family: str
    description: str
    proof: str
    setting: str = ""
    """What its vendor's compiler is told by default."""
    mark: str = ""
    """A pattern for its name in a file that was converted for it, where that is in words."""
    compiler: str = ""
    """What messages call its vendor's compiler."""
    operator: str = ""
    """The custom operator in which that compiler leaves a job in a TFLite file."""
    options: Sequence[str] = field(default=(), compare=False)
    """The fields of `Options` that only that compiler reads."""
    pools: bool = False
    """Whether that compiler places its own data, in stretches of the board's memories."""

    @property
    def accelerator(self) -> Accelerator:
        """Its family's code, which plugs into every stage and so is found by name."""
        package = import_module(f"nnkiln.npus.{self.family.replace('-', '_')}")
        accelerator: Accelerator = package.ACCELERATOR(self)
        return accelerator


@cache
def all_npus() -> tuple[Npu, ...]:
    table = tomllib.loads(resources.files(__package__).joinpath("npus.toml").read_text("utf-8"))
    if table["version"] != _VERSION:
        raise InputError(f"npus.toml has version {table['version']}, not {_VERSION}")
    return tuple(
        Npu(name, **keys, **table["families"][keys["family"]])
        for name, keys in table["npus"].items()
    )


def find_npu(name: str) -> Npu:
    """Look an accelerator up by name, in either case, and suggest the nearest on a miss."""
    npus = {npu.name: npu for npu in all_npus()}
    wanted = name.strip().lower().replace("_", "-")
    if wanted in npus:
        return npus[wanted]
    nearest = [known for known in npus if wanted and wanted in known]
    nearest = nearest or difflib.get_close_matches(wanted, npus, n=1, cutoff=0.5)
    hint = [f"Did you mean {' or '.join(nearest)}?"] if nearest else []
    raise InputError(f"unknown NPU {name!r}", *hint, f"The NPUs are {', '.join(npus)}.")
