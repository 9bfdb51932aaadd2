"""Layers as Vela leaves them. Their meaning is what the simulator makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nnkiln.ir import Array, Node
from nnkiln.ir.ops.offloaded import Offloaded, Workspace
from nnkiln.npus.ethos_u.simulator import simulator_for
from nnkiln.npus.ethos_u.stream import StreamError
from nnkiln.support.errors import InputError

_NOISE = 0xA5
"""Fills memory that nothing has written. Zero is too often the right answer by chance."""


@dataclass(frozen=True)
class MemoryMode:
    """Which of Vela's three areas the NPU reaches by its second AXI port, and not by the SRAM's."""

    name: str
    constants: bool
    arena: bool
    cache: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class EthosU(Offloaded):
    name = "ETHOS_U"

    payload: bytes
    constants: bytes
    workspace: Workspace = field()
    cache_bytes: int
    """A second, faster scratch memory, which only Vela's Dedicated_Sram modes use."""
    memory_mode: MemoryMode | None = None
    """A file that comes converted does not say."""

    @property
    def cache_offset(self) -> int | None:
        """A cache that must last from job to job is the end of their workspace."""
        shared = self.cache_bytes and (self.workspace.resumes or self.workspace.continued)
        return self.workspace.nbytes - self.cache_bytes if shared else None

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        sizes = (self.workspace.nbytes, self.cache_bytes)
        memory, cache = (np.full(size, _NOISE, np.uint8) for size in sizes)
        if self.cache_offset:
            cache = memory[self.cache_offset :]
        for offset, value in zip(self.workspace.input_offsets, values, strict=True):
            memory[offset : offset + value.nbytes] = np.frombuffer(value.tobytes(), np.uint8)
        try:
            simulator_for(self.payload).run(
                [np.frombuffer(self.constants, np.uint8), memory, cache]
            )
        except StreamError as error:
            raise InputError(f"the command stream of layer {node.layers[-1]} {error}") from error
        return tuple(
            np.frombuffer(memory, tensor.dtype, tensor.size, offset).reshape(tensor.shape)
            for offset, tensor in zip(self.workspace.output_offsets, node.outputs, strict=True)
        )
