"""Running code for a core of 16-bit words on this machine, with that core's arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices.device import Device, Measurement
from nnkiln.execute.devices.guarded import GuardedDevice
from nnkiln.execute.devices.harness import TRACE_CALL, Harness
from nnkiln.execute.devices.process import ProcessCore
from nnkiln.execute.toolchains import Toolchain
from nnkiln.execute.toolchains.c28x import SixteenBits
from nnkiln.ir import Tensor
from nnkiln.support.errors import InputError


class _Harness(Harness):
    def trace_call(self) -> tuple[str, str]:
        """A pointer would not survive a trip through the front end's `uintptr_t`."""
        declaration = f"uint64_t {TRACE_CALL}(uint64_t, uint64_t, const void *, uint64_t);"
        return declaration, f"{TRACE_CALL}(step, row, stored, bytes)"


class WordDevice(Device):
    def __init__(self, program: Program, toolchain: Toolchain, traced: bool) -> None:
        super().__init__(program, toolchain)
        if toolchain.family != "zig":
            raise InputError(
                f"only the bundled zig can build {toolchain.target.name} code to run here",
                "Leave out --cc.",
            )
        wide = replace(
            program, inputs=_in_words(program.inputs), outputs=_in_words(program.outputs)
        )
        harness = _Harness(wide, SixteenBits(**vars(toolchain), model=program.name), traced)
        self._inner = GuardedDevice(harness, ProcessCore)
        self.checks = (*self._inner.checks, "overflow and shifts with a 16-bit int")

    def reset(self) -> None:
        self._inner.reset()

    def close(self) -> None:
        super().close()
        self._inner.close()

    def _execute(self, inputs: Sequence[bytes]) -> list[bytes]:
        values = (
            np.frombuffer(stored, tensor.dtype).astype(wide.dtype).reshape(tensor.shape)
            for stored, tensor, wide in zip(
                inputs, self.program.inputs, self._inner.program.inputs, strict=True
            )
        )
        words = self._inner.run(*values)
        self.trace = self._inner.trace
        outputs = [w.astype(t.dtype) for w, t in zip(words, self.program.outputs, strict=True)]
        for index, (narrow, wide) in enumerate(zip(outputs, words, strict=True)):
            if narrow.dtype != wide.dtype and (narrow != wide).any():
                raise self._error(f"stored a value outside {narrow.dtype}", f"in output {index}")
        return [each.tobytes() for each in outputs]

    def _measure(self, inputs: Sequence[bytes]) -> Measurement:
        """No public tool counts this core's instructions, and this machine's time says nothing."""
        return Measurement()


def _in_words(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    word = np.dtype(np.int16)
    return tuple(replace(t, dtype=word) if t.dtype.itemsize == 1 else t for t in tensors)
