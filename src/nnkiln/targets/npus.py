"""The accelerators that layers can be offloaded to, as `npus.toml` describes them."""

from __future__ import annotations

import difflib
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources

from nnkiln.support.errors import InputError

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
    """How a file that was converted for it names it, where the file says so in words."""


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
