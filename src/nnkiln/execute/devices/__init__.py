"""Execute generated code: in a child process on this machine, or on an emulated core."""

from collections.abc import Sequence
from functools import partial

from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices import nnlib
from nnkiln.execute.devices.chain import ChainedDevice
from nnkiln.execute.devices.core import Core
from nnkiln.execute.devices.device import (
    Cost,
    Device,
    DeviceError,
    Footprint,
    Measurement,
    TraceRecord,
)
from nnkiln.execute.devices.guarded import GuardedDevice
from nnkiln.execute.devices.harness import Harness
from nnkiln.execute.devices.stand_in import StandIn
from nnkiln.execute.toolchains import Toolchain

__all__ = [
    "Cost",
    "Device",
    "DeviceError",
    "Footprint",
    "Measurement",
    "TraceRecord",
    "open_device",
]


def open_device(
    program: Program,
    toolchain: Toolchain,
    *,
    traced: bool = False,
    stand_ins: Sequence[StandIn] = (),
) -> Device:
    """Build `program` and initialize it. A traced build also reports what each step stores."""
    target = toolchain.target
    if any(group.target.name != target.name or group.word_bytes > 1 for group in program.groups):
        return ChainedDevice(program, toolchain, partial(open_device, traced=traced))
    if toolchain.target.word_bytes > 1:
        from nnkiln.execute.devices.c28x import WordDevice

        return WordDevice(program, toolchain, traced)
    stand_ins = stand_ins or (*_drivers(program), *nnlib.stand_ins(toolchain.target))
    return GuardedDevice(Harness(program, toolchain, traced, stand_ins), _start_core)


def _drivers(program: Program) -> tuple[StandIn, ...]:
    if not (program.partition and program.partition.jobs):
        return ()
    return (program.partition.npu.accelerator.stand_in([n for _, n in program.partition.jobs]),)


def _start_core(harness: Harness) -> Core:
    # Imported here so that commands that run nothing never load an emulator.
    target = harness.toolchain.target
    if target.unicorn_cpu:
        from nnkiln.execute.devices.unicorn_core import UnicornCore

        return UnicornCore(harness)
    if target.architecture == "hexagon":
        from nnkiln.execute.devices.hexagon import HexagonCore

        return HexagonCore(harness)
    if target.architecture == "riscv32":
        from nnkiln.execute.devices.qemu_riscv import RiscvCore

        return RiscvCore(harness)
    if target.architecture == "xtensa":
        from nnkiln.execute.devices.xtensa import XtensaCore

        return XtensaCore(harness)
    if target.bare_metal:
        from nnkiln.execute.devices.qemu_system import QemuSystemCore

        return QemuSystemCore(harness)
    from nnkiln.execute.devices.process import ProcessCore

    return ProcessCore(harness)
