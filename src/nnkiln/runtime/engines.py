"""What computes a frame: compiled code in this process, or any device that a build opens."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices import Device
from nnkiln.execute.toolchains import Toolchain
from nnkiln.ir import Array, Tensor
from nnkiln.support.errors import CheckError

_ENTRY = """\
#include <string.h>
#include "{name}.h"
#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif
typedef struct {{ {name}_arena arena; {name}_context net; }} instance;
EXPORTED size_t nnkiln_bytes(void) {{ return sizeof(instance); }}
EXPORTED int nnkiln_init(instance *self) {{ return {name}_init(&self->net, &self->arena); }}
EXPORTED int nnkiln_process(instance *self, const char *input, char *output)
{{
    int status;
    {inputs}
    status = {name}_run(&self->net);
    {outputs}
    return status;
}}
"""


class Engine(Protocol):
    def process(self, source: Frame, result: Frame) -> None: ...

    def close(self) -> None: ...


class Frame:
    """Bytes that hold some tensors, one after another."""

    def __init__(self, tensors: Sequence[Tensor], content: Array | None = None) -> None:
        self.bytes = np.zeros(frame_bytes(tensors), np.uint8) if content is None else content
        self.address = self.bytes.ctypes.data
        self.arrays = [
            self.bytes[start : start + tensor.nbytes].view(tensor.dtype).reshape(tensor.shape)
            for tensor, start in _placed(tensors)
        ]


def frame_bytes(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _placed(tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, int]]:
    start = 0
    for tensor in tensors:
        yield tensor, start
        start += tensor.nbytes


def runs_in_process(program: Program, toolchain: Toolchain) -> bool:
    target = toolchain.target
    plain = len(program.regions) == 1 and not (program.supplied or program.external)
    return plain and not program.partition and target.proof == "executed"


class NativeEngine:
    """A shared library. ctypes lets go of the GIL for each call, and one call does a frame."""

    def __init__(self, program: Program, toolchain: Toolchain) -> None:
        name = program.name
        entry = _ENTRY.format(
            name=name,
            inputs=" ".join(
                f"memcpy({name}_input(&self->net, {index}), input + {start}, {tensor.nbytes});"
                for index, (tensor, start) in enumerate(_placed(program.inputs))
            )
            or "(void)input;",
            outputs=" ".join(
                f"memcpy(output + {start}, {name}_output(&self->net, {index}), {tensor.nbytes});"
                for index, (tensor, start) in enumerate(_placed(program.outputs))
            ),
        )
        library = ctypes.CDLL(
            str(toolchain.link_shared({**program.files, "nnkiln-frame.c": entry}))
        )
        library.nnkiln_bytes.restype = ctypes.c_size_t
        library.nnkiln_init.argtypes = [ctypes.c_void_p]
        library.nnkiln_process.argtypes = [ctypes.c_void_p] * 3
        alignment = max(program.regions[0].alignment, 64)
        self._memory = np.empty(library.nnkiln_bytes() + alignment, np.uint8)
        self._instance = self._memory.ctypes.data + -self._memory.ctypes.data % alignment
        self._name, self._process = name, library.nnkiln_process
        self._check(library.nnkiln_init(self._instance))

    def process(self, source: Frame, result: Frame) -> None:
        self._check(self._process(self._instance, source.address, result.address))

    def close(self) -> None:
        pass

    def _check(self, status: int) -> None:
        if status:
            raise CheckError(f"{self._name} returned the error {status}")


class DeviceEngine:
    """An emulator, or a board."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def process(self, source: Frame, result: Frame) -> None:
        for array, value in zip(result.arrays, self._device.run(*source.arrays), strict=True):
            array[...] = value

    def close(self) -> None:
        self._device.close()
