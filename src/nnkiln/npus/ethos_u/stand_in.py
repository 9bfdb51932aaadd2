"""Arm's core driver, over the simulator. It runs whatever bytes the generated code passes."""

from __future__ import annotations

import numpy as np

from nnkiln.execute.devices.core import StopError
from nnkiln.execute.devices.device import unpack
from nnkiln.execute.devices.stand_in import HostCall, Memory, StandIn
from nnkiln.npus.driver_stand_in import check_aligned, misuse, packaged, words
from nnkiln.npus.ethos_u.simulator import simulator_for
from nnkiln.npus.ethos_u.stream import StreamError

_MOST_REGIONS = 8
_HANDLE = 16
_STREAM_ALIGNMENT = 16
_BASE_ALIGNMENT = 32
"""The driver refuses less than 16, and its README asks for a cache line."""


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
        check_aligned(payload, "the command stream", _STREAM_ALIGNMENT)
        regions = []
        for number, length in enumerate(words(memory, size_table, count)):
            check_aligned(bases[number], f"region {number}", _BASE_ALIGNMENT)
            regions.append(np.frombuffer(memory.read(bases[number], length), np.uint8).copy())
        try:
            simulator = simulator_for(memory.read(payload, size))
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
