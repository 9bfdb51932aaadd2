"""Stages that cannot run as one image, each on a device of its own, run in turn."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices.device import Cost, Device, Footprint, Measurement
from nnkiln.execute.toolchains import Toolchain, toolchain_for
from nnkiln.ir import Array


class ChainedDevice(Device):
    def __init__(
        self,
        program: Program,
        toolchain: Toolchain,
        start: Callable[[Program, Toolchain], Device],
    ) -> None:
        super().__init__(program, toolchain)
        with contextlib.ExitStack() as opened:
            self._devices = [
                opened.enter_context(start(group, toolchain_for(group.target, toolchain)))
                for group in program.groups
            ]
            self._opened = opened.pop_all()
        first, *others = (device.checks for device in self._devices)
        self.checks = tuple(check for check in first if all(check in each for each in others))

    def reset(self) -> None:
        for device in self._devices:
            device.reset()

    def audit(self, *inputs: ArrayLike) -> None:
        self._through(self._prepare(inputs), lambda device, values: device.audit(*values))

    def close(self) -> None:
        super().close()
        self._opened.close()

    def _through(
        self, inputs: Sequence[bytes], first: Callable[[Device, Sequence[Array]], object]
    ) -> list[bytes]:
        values: Sequence[Array] = [
            np.frombuffer(stored, tensor.dtype).reshape(tensor.shape)
            for stored, tensor in zip(inputs, self.program.inputs, strict=True)
        ]
        steps = 0
        for device in self._devices:
            first(device, values)
            values = device.run(*values)
            self.trace += [replace(each, step=steps + each.step) for each in device.trace]
            steps += len(device.program.steps)
        stacks = [device.peak_stack_bytes for device in self._devices]
        self.peak_stack_bytes = None if None in stacks else max(filter(None, stacks), default=0)
        return [value.tobytes() for value in values]

    def _execute(self, inputs: Sequence[bytes]) -> list[bytes]:
        return self._through(inputs, lambda *_: None)

    def _measure(self, inputs: Sequence[bytes]) -> Measurement:
        """A figure is given only if every group has it. Copies between groups are not counted."""
        parts: list[Measurement] = []
        self._through(inputs, lambda device, values: parts.append(device.measure(*values)))
        total = Measurement()
        if all(part.steps is not None for part in parts):
            total = replace(
                total,
                steps=tuple(cost for part in parts for cost in part.steps or ()),
                overhead=sum((part.overhead or Cost() for part in parts), Cost()),
                stack_bytes=max(part.stack_bytes or 0 for part in parts) or None,
            )
        if all(part.seconds is not None for part in parts):
            total = replace(total, seconds=sum(part.seconds or 0 for part in parts))
        footprints = [part.footprint for part in parts if part.footprint]
        if len(footprints) < len(parts):
            return total
        footprint = Footprint(
            sum(each.flash_bytes for each in footprints),
            sum(each.static_bytes for each in footprints),
            sum(each.context_bytes for each in footprints),
            {name: size for each in footprints for name, size in each.symbols.items()},
        )
        return replace(total, footprint=footprint)
