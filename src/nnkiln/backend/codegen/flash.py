"""A bound on the flash that a model takes, as GCC or Clang links it at -O2 or -Os.

Constants and assembly are counted exactly. C is priced by its constructs, once for each compiler,
and the larger total stands. `flash.toml` has the prices.
"""

from __future__ import annotations

import math
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from nnkiln.backend.codegen.constructs import Constructs, Unrolling, count_constructs, weight
from nnkiln.backend.kernels.unit import Constant, Function, estimate_code
from nnkiln.support.options import Options
from nnkiln.targets import Target

_INTERFACE_BYTES, _PORT_BYTES, _SETTER_BYTES, _WEIGHTS_CHECK_BYTES = 360, 28, 100, 260


@dataclass(frozen=True)
class Piece:
    """Some C, and the functions and constants that it is the first to use."""

    text: str
    definitions: Sequence[Function | Constant]


def flash_bytes(
    pieces: Sequence[Piece], target: Target, options: Options, iso: bool
) -> tuple[list[int], int]:
    """The size of each piece, and of the run-time libraries' functions that they bring in.

    Off the microcontrollers, C is only guessed at, by the line.
    """
    core = _core(target, options)
    if core is None:
        return [estimate_code(p.text) + sum(d.nbytes for d in p.definitions) for p in pieces], 0
    prices = _prices()
    column = prices["cores"].index(core)
    counts = (_Compiler(prices[name], column, iso).count(pieces) for name in ("clang", "gcc"))
    return max(counts, key=lambda count: sum(count[0]) + count[1])


def interface_bytes(options: Options, inputs: int, outputs: int) -> int:
    """What `NAME_init`, the accessors and the setters take."""
    setters = inputs * options.user_inputs + outputs * options.user_outputs
    nbytes = _INTERFACE_BYTES + _PORT_BYTES * (inputs + outputs) + _SETTER_BYTES * setters
    return nbytes + _WEIGHTS_CHECK_BYTES * options.weights_file


class _Compiler:
    def __init__(self, table: Mapping[str, Any], column: int, iso: bool) -> None:
        self._limits, self._code, self._helpers = (
            {key: row[column] for key, row in table[part].items()}
            for part in ("limits", "code", "helpers")
        )
        self._unrolling = Unrolling(self._limits["unrolled"], self._limits["repeated"], iso)
        self._inline: dict[str, Constructs] = {}
        self._seen: Constructs = Counter()

    def count(self, pieces: Sequence[Piece]) -> tuple[list[int], int]:
        sizes = [sum(map(self._define, p.definitions)) + self._price(p.text) for p in pieces]
        # The libraries' float functions share code, which the price of the sum or product covers.
        seen = self._seen
        seen["float product"] += seen["float quotient"]
        seen["float sum"] += seen["float product"] + seen["conversion"]
        seen["negative"] += seen["conversion"]
        return sizes, sum(nbytes for kind, nbytes in self._helpers.items() if seen[kind])

    def _price(self, text: str) -> int:
        found = count_constructs(text, self._inline, self._unrolling)
        self._seen += found
        return math.ceil(sum(found[kind] * nbytes for kind, nbytes in self._code.items()))

    def _define(self, definition: Function | Constant) -> int:
        if isinstance(definition, Constant):
            return definition.nbytes + -definition.nbytes % 4 + max(definition.alignment - 4, 0)
        text = definition.text
        if not definition.nbytes or "__asm__" in text:
            return definition.nbytes
        head = text[: text.rfind(f" {definition.symbol}(")].rpartition("\n")[2]
        size = weight(count_constructs(text, self._inline, Unrolling(0, 0)))
        if head.startswith("static") and ("inline" in head or size <= self._limits["inlined"]):
            self._inline[definition.symbol] = count_constructs(text, self._inline, self._unrolling)
            return 0
        return self._price(text)


@cache
def _prices() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("flash.toml").read_text("utf-8"))


def _core(target: Target, options: Options) -> str | None:
    if target.architecture == "riscv32":
        return "rv32" if target.kernels == "rv32" else "rv32-vector"
    if not target.arm:
        return None
    if target.kernels in ("armv6m", "helium"):
        return target.kernels
    soft = options.float_abi == "soft" or "-mfloat-abi=soft" in options.cflags
    return "fpu" if target.zig.fpu and not soft else "armv7m"
