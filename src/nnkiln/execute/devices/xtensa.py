"""Xtensa's base instructions under QEMU. That is no HiFi core, so nothing is counted or sized."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from nnkiln.execute.devices.harness import Harness, port_source
from nnkiln.execute.devices.process import ProcessCore
from nnkiln.execute.devices.qemu import find_qemu
from nnkiln.support.errors import InputError
from nnkiln.targets import Target

_LINKING = ("-nostdlib", "-static", "-Wl,-e,nnkiln_entry", "-Wl,--gc-sections")


class XtensaCore(ProcessCore):
    def find_emulator(self, target: Target) -> list[str]:
        return find_qemu(target)

    def link(self, harness: Harness) -> Path:
        toolchain = harness.toolchain
        name, gcc = toolchain.target.name, toolchain.target.gcc
        if not shutil.which(toolchain.command[0]):
            raise InputError(
                f"running code for {name} needs {gcc}, which is not installed",
                "On Debian or Ubuntu: sudo apt install gcc-xtensa-lx106",
                "`nnkiln compile` works without it.",
            )
        port = port_source("monitor.c", "linux.c", "port_xtensa.c", "runtime_xtensa.c")
        objects = toolchain.compile(harness.sources()) + replace(toolchain, cflags=()).compile(port)
        return toolchain.link_program(objects, [*_LINKING, "-lgcc"])
