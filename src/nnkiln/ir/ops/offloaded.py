"""Layers that a vendor's compiler has turned into one job for its NPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.support.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class Offloaded(Operator):
    npu: str
    declared: tuple[Shape, ...]
    work: int = 0
    """Multiply-accumulates, or 0 where the job does not tell."""
    estimated_cycles: int | None = None
    """The NPU's, by its vendor's compiler."""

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


@dataclass(frozen=True, eq=False, kw_only=True)
class EthosU(Offloaded):
    """Its inputs and outputs lie at fixed places in a workspace, any of which it may overwrite."""

    name = "ETHOS_U"

    payload: bytes
    constants: bytes
    workspace_bytes: int
    input_offsets: tuple[int, ...]
    output_offsets: tuple[int, ...]
    cache_bytes: int
    """A second, faster scratch memory, which only Vela's Dedicated_Sram modes use."""
    resumes: bool = False
    """Its first input is the whole workspace, as the job before it left that."""
    continued: bool = False
    """Its last output is the whole workspace. The jobs of one file pass tensors on in it unsaid."""

    @property
    def cache_offset(self) -> int | None:
        """A cache that must last from job to job is the end of their workspace."""
        shared = self.cache_bytes and (self.resumes or self.continued)
        return self.workspace_bytes - self.cache_bytes if shared else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Neutron(Offloaded):
    name = "NEUTRON"

    microcode: bytes
    weights: bytes
    kernels: bytes | None
    """None in files for the first generation of NXP's driver."""
    scratches: tuple[int, ...]
    """The bytes of each buffer that the driver expects after the outputs. The first is scratch."""
    converter: str
    """The version of NXP's converter, which the driver must match."""
