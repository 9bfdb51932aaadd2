"""What the shared kernels must know of an instruction set. The rest is in its `primitives.h`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from importlib import resources
from typing import Any, ClassVar

import numpy as np

from nnkiln.backend.kernels.contract import Kernel, Op
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.nests import functions
from nnkiln.backend.kernels.syntax import PREFIX
from nnkiln.backend.lowering.core import Step
from nnkiln.targets import Target

WORD = 4
"""Bytes in a lane."""

CALL_INSTRUCTIONS = 24

_UNEVEN_SHARE = 12


@dataclass(frozen=True)
class InstructionSet:
    name: str
    """Of its package."""
    vector_bytes: int
    registers: int
    """How many a tile may fill."""
    depth: int
    """The products that `vec_dot` adds to each lane: 4 of bytes, or 2 of halfwords."""
    dot_instructions: int
    unsigned: bool
    """Whether `vec_dot` takes its inputs as unsigned. Weights are signed."""
    dropped_bits: int
    """How many low bits of a product `vec_multiply_high` drops."""
    early_loads: bool = False
    """Whether compilers load all of a tap's inputs first, each into a register of its own."""
    pairwise: bool = False
    """Whether `vec_dot` adds pairs of products in 16 bits, as `neon/pairwise.h` has it."""
    flushes: bool = False
    """Whether it takes subnormal floats for zero."""
    shares: tuple[str, ...] = ()
    """Headers under `isa/` that hold the rest of its primitives."""

    @property
    def lanes(self) -> int:
        return self.vector_bytes // WORD

    @property
    def preamble(self) -> str:
        kernels = resources.files("nnkiln.backend.kernels")
        own = f"{self.name.replace('-', '_')}/primitives.h"
        paths = (
            "vector/shared.h",
            "vector/functions.h",
            *(f"isa/{h}" for h in (own, *self.shares)),
        )
        shared, functions, first, *rest = ((kernels / path).read_text("utf-8") for path in paths)
        target, _, primitives = first.partition("\n/* Primitives. */\n")
        return "\n".join(filter(None, [target, shared, primitives, *rest, functions])).rstrip("\n")

    def lift(self, dtype: np.dtype[Any]) -> int:
        """What is added to an 8-bit value, to make it an input of `vec_dot`."""
        return 128 * (self.unsigned - (dtype.kind == "u"))


class VectorKernel(Kernel[Op]):
    isa: ClassVar[InstructionSet]

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.name = f"{self.isa.name} {self.op.name.replace('_', ' ')}"
        # Every register may be spilled, in a frame that is aligned to a vector.
        self.stack_bytes = 256 + (self.isa.registers + 8) * self.isa.vector_bytes

    def earned(self, cost: Cost, rows: int) -> Cost:
        """A lower last band needs code of its own, so a band that leaves one must earn it."""
        return cost + Cost(cost.compiled // _UNEVEN_SHARE * (self.step.rows % rows > 0))

    def load(self, source: str, nbytes: int) -> str:
        whole = nbytes == self.isa.vector_bytes
        return f"vec_load({source})" if whole else f"vec_load_part({source}, {nbytes})"

    def load_lanes(self, source: str, dtype: np.dtype[Any], count: int) -> str:
        """Up to a vector of values, each in a lane of its own."""
        if dtype.itemsize == WORD:
            return "(vec_f32)" * (dtype.kind == "f") + self.load(source, count * WORD)
        load = "vec_load_low" if count == self.isa.lanes else "vec_load_part"
        extended = f"vec_extend({load}({source}, {count}))"
        return f"({extended} & 0xff)" if dtype.kind == "u" else extended

    def store(self, destination: str, value: str, first: int, nbytes: int) -> str:
        if nbytes == self.isa.vector_bytes:
            return f"vec_store({destination}, {value});"
        return f"vec_store_part({destination}, {value}, {first}, {nbytes});"


write_call = partial(functions.write_call, attributes=f"{PREFIX}_VEC_TARGET ")
