"""OpenCL devices as compute cores."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

from nnkiln.backend.codegen.opencl import OpenClProgram
from nnkiln.runtime.engines import Frame
from nnkiln.support.errors import CheckError
from nnkiln.support.extras import missing


def _pyopencl() -> Any:
    try:
        return importlib.import_module("pyopencl")
    except ImportError:
        raise missing("opencl") from None


@cache
def devices() -> list[Any]:
    """Every platform's. A processor is divided, so that each of its cores is a device."""
    cl, found = _pyopencl(), list[Any]()
    try:
        whole = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        return []
    equally = cl.device_partition_property.EQUALLY
    for device in whole:
        divisible = device.type & cl.device_type.CPU and equally in device.partition_properties
        found += device.create_sub_devices([equally, 1]) if divisible else [device]
    return found


class OpenClEngine:
    def __init__(self, program: OpenClProgram, index: int) -> None:
        cl = self._cl = _pyopencl()
        device, self._program = devices()[index], program
        self._name = device.name
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-cl-std=CL1.2", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        with self._explaining(), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            context = cl.Context([device])
            self._queue = cl.CommandQueue(context)
            self._kernel = cl.Program(context, program.source).build(options).run_step
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            contents = (program.arena, bytes(program.scratch_bytes), program.weights)
            self._buffers = [cl.Buffer(context, flags, hostbuf=each or b"\0") for each in contents]
            for position, buffer in enumerate(self._buffers, 1):
                self._kernel.set_arg(position, buffer)
        # A processor's driver compiles the kernel again for each size of work-group.
        self._group = (1,) if device.type & cl.device_type.CPU else None

    def process(self, source: Frame, result: Frame) -> None:
        cl, queue, arena = self._cl, self._queue, self._buffers[0]
        with self._explaining():
            for array, offset in zip(source.arrays, self._program.inputs, strict=True):
                cl.enqueue_copy(queue, arena, array, dst_offset=offset)
            for index, items in enumerate(self._program.work_items):
                self._kernel.set_arg(0, index.to_bytes(4, "little"))
                cl.enqueue_nd_range_kernel(queue, self._kernel, (items,), self._group)
            for array, offset in zip(result.arrays, self._program.outputs, strict=True):
                cl.enqueue_copy(queue, array, arena, src_offset=offset)

    def close(self) -> None:
        for buffer in self._buffers:
            buffer.release()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            details = str(error).splitlines()[:12]
            raise CheckError(f"OpenCL failed on {self._name}", *filter(None, details)) from error
