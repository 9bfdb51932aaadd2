"""Layers that a vendor's compiler has turned into one job for its NPU."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from nnkiln.ir import Array, Graph, Node, Operator, Shape, Tensor
from nnkiln.support.errors import InputError


@dataclass(frozen=True)
class Workspace:
    """One buffer in which a job's inputs and outputs have fixed places. It may overwrite any."""

    nbytes: int
    input_offsets: tuple[int, ...]
    output_offsets: tuple[int, ...]
    resumes: bool = False
    """The job's first input is the whole workspace, as the job before it left that."""
    continued: bool = False
    """Its last output is the whole workspace. The jobs of one file pass tensors on in it unsaid."""


@dataclass(frozen=True, eq=False)
class Artifacts:
    """What a vendor's compiler wrote for a job, where that is C and weights at a fixed address."""

    name: str
    sources: Mapping[str, str]
    weights: bytes
    address: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Offloaded(Operator):
    """Each family of NPUs has a subclass, with what its driver is given."""

    opaque: ClassVar[tuple[str, ...]] = ()
    """Why nnkiln cannot compute such a job, if it cannot: a clause, then sentences of advice."""

    npu: str
    declared: tuple[Shape, ...]
    work: int = 0
    """Multiply-accumulates, or 0 where the job does not tell."""
    estimated_cycles: int | None = None
    """The NPU's, by its vendor's compiler."""
    workspace: Workspace | None = None
    """None if the driver takes the address of each operand."""
    artifacts: Artifacts | None = None

    @property
    def constant_bytes(self) -> int:
        return sum(len(value) for value in vars(self).values() if isinstance(value, bytes))

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return self.declared

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        raise InputError(f"layer {node.layers[-1]} can only be computed by the NPU {self.npu}")

    def macs(self, node: Node) -> int:
        return self.work

    def effort(self, node: Node) -> float:
        return math.inf


def check_executable(graph: Graph, source: object) -> None:
    """Refuse to give outputs that only a stand-in made up."""
    for node in graph.nodes:
        if isinstance(node.op, Offloaded) and node.op.opaque:
            cause, *advice = node.op.opaque
            raise InputError(f"{source} cannot be run or verified here: {cause}", *advice)
