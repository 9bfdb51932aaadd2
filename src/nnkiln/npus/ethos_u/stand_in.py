"""Arm's core driver, over the simulator. It runs whatever bytes the generated code passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from nnkiln.execute.devices.core import StopError
from nnkiln.execute.devices.device import unpack
from nnkiln.execute.devices.stand_in import HostCall, Memory, StandIn
from nnkiln.formats.ethos_u import StreamError
from nnkiln.ir import Array, Graph, Node
from nnkiln.ir.ops.offloaded import EthosU
from nnkiln.npus.driver_stand_in import check_aligned, misuse, packaged, words
from nnkiln.npus.ethos_u.simulator import Simulator
from nnkiln.support.errors import InputError

_MOST_REGIONS = 8
_HANDLE = 16

_simulator = lru_cache(maxsize=32)(Simulator)
"""A simulator keeps the weights that it has decoded, which is most of a first run's work."""


class Driver:
    def __init__(self, npu: str) -> None:
        self._npu = npu
        self._reserved = False

    def stand_in(self) -> StandIn:
        calls: dict[str, HostCall] = {
            "nnkiln_npu_reserve": self._reserve,
            "nnkiln_npu_release": self._release,
            "nnkiln_npu_invoke": self._invoke,
        }
        return StandIn(packaged(__package__, "ethos_u.c"), calls)

    def _reserve(self, *_: object) -> int:
        if self._reserved:
            raise misuse("waited for an NPU that it had not released")
        self._reserved = True
        return _HANDLE

    def _release(self, _: Memory, handle: int, *unused: int) -> int:
        self._give_up(handle)
        return 0

    def _give_up(self, handle: int) -> None:
        if not self._reserved or handle != _HANDLE:
            raise misuse("used an NPU that it had not reserved")
        self._reserved = False

    def _invoke(self, memory: Memory, handle: int, arguments: int, *unused: int) -> int:
        # A run that faults is repeated, and must then find the NPU free.
        self._give_up(handle)
        payload, size, base_table, size_table, count = words(memory, arguments, 5)
        if not 0 < count <= _MOST_REGIONS:
            raise misuse(f"passed {count} regions")
        bases = unpack(memory.read(base_table, 8 * count), 8)
        check_aligned(payload, "the command stream")
        regions = []
        for number, length in enumerate(words(memory, size_table, count)):
            check_aligned(bases[number], f"region {number}")
            regions.append(np.frombuffer(memory.read(bases[number], length), np.uint8).copy())
        try:
            simulator = _simulator(memory.read(payload, size))
            if simulator.hardware.name != self._npu:
                raise StreamError(f"is for {simulator.hardware.name}, and this is {self._npu}")
            simulator.run(regions)
        except StreamError as error:
            raise StopError(
                "stopped the NPU's simulator", [f"The command stream {error}."]
            ) from None
        for base, region in zip(bases[1:], regions[1:], strict=True):
            memory.write(base, region.tobytes())
        self._reserved = True
        return 0


@dataclass(frozen=True, eq=False, kw_only=True)
class _Simulated(EthosU):
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        workspace, cache = (np.zeros(n, np.uint8) for n in (self.workspace_bytes, self.cache_bytes))
        if self.cache_offset:
            cache = workspace[self.cache_offset :]
        for offset, value in zip(self.input_offsets, values, strict=True):
            workspace[offset : offset + value.nbytes] = np.frombuffer(value.tobytes(), np.uint8)
        try:
            _simulator(self.payload).run(
                [np.frombuffer(self.constants, np.uint8), workspace, cache]
            )
        except StreamError as error:
            raise InputError(f"the command stream of layer {node.layers[-1]} {error}") from None
        return tuple(
            np.frombuffer(workspace, tensor.dtype, tensor.size, offset).reshape(tensor.shape)
            for offset, tensor in zip(self.output_offsets, node.outputs, strict=True)
        )


def simulated(graph: Graph) -> Graph:
    """Give the jobs of a model that came converted a meaning, so that it can be a reference."""
    nodes = (
        replace(node, op=_Simulated(**vars(node.op))) if isinstance(node.op, EthosU) else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))
