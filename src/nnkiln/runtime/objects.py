"""Execution objects and pipelines of them: what frames are started on, and waited for."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from nnkiln.ir import Array, Tensor
from nnkiln.runtime import time_stamps
from nnkiln.runtime.cores import Job, Worker
from nnkiln.runtime.engines import Frame, frame_bytes
from nnkiln.support.errors import InputError
from nnkiln.support.stamps import save_listed


class ArgInfo(bytearray):
    """A frame's bytes, for `readinto`, `write` or `numpy.frombuffer`. Its size is fixed."""

    def size(self) -> int:
        return len(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice):
            value = memoryview(value).tobytes()
            if len(value) != len(range(len(self))[key]):
                wanted = len(range(len(self))[key])
                raise InputError(f"{len(value):,} bytes were given, where {wanted:,} belong")
        super().__setitem__(key, value)


@dataclass(frozen=True)
class LayerGroup:
    number: int
    network: object
    """Equal for groups that were cut alike from one model."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: Mapping[int, Tensor]
    """With `enable_layer_dump`, each layer's output. Its engine gives these after `outputs`."""


class Processor:
    """What an execution object and a pipeline have in common. One thread makes all the calls."""

    def __init__(self, stages: Sequence[tuple[LayerGroup, Worker]]) -> None:
        self._stages = list(stages)
        self._inputs, self._outputs = stages[0][0].inputs, stages[-1][0].outputs
        self._jobs: list[Job] = []
        self._busy = False
        self._frame_index = 0
        self._started = (0, 0)
        self.set_input_output_buffer(*self._allocate())

    def _allocate(self) -> list[ArgInfo]:
        return [ArgInfo(frame_bytes(side)) for side in (self._inputs, self._outputs)]

    def set_input_output_buffer(self, input_buffer: Any, output_buffer: Any) -> None:
        """Use your own contiguous buffers, such as arrays, of exactly the right sizes."""
        self._check_idle()
        source = _frame("input", input_buffer, self._inputs)
        result = _frame("output", output_buffer, self._outputs)
        if not result.bytes.flags.writeable:
            raise InputError("the output buffer is read-only")
        self._buffers, self._source, self._result = (input_buffer, output_buffer), source, result
        self._jobs = []
        for position, (group, stage) in enumerate(self._stages, 1):
            own = position < len(self._stages) or group.layers
            made = Frame([*group.outputs, *group.layers.values()]) if own else result
            self._jobs.append(Job(stage, source, made, self._jobs[-1] if self._jobs else None))
            source = Frame(group.outputs, made.bytes[: frame_bytes(group.outputs)])
        self._last = source

    def get_input_buffer(self) -> Any:
        """The inputs' bytes, one after another, in the model's own types and layout."""
        return self._buffers[0]

    def get_output_buffer(self) -> Any:
        return self._buffers[1]

    def get_input_buffer_size_in_bytes(self) -> int:
        return len(self._source.bytes)

    def get_output_buffer_size_in_bytes(self) -> int:
        return len(self._result.bytes)

    @property
    def inputs(self) -> list[Array]:
        """The input buffer, as an array for each input."""
        return self._source.arrays

    @property
    def outputs(self) -> list[Array]:
        return self._result.arrays

    def set_frame_index(self, index: int) -> None:
        self._frame_index = index

    def get_frame_index(self) -> int:
        return self._frame_index

    def get_device_name(self) -> str:
        return "+".join(stage.core.name for _, stage in self._stages)

    def process_frame_start_async(self) -> bool:
        """Leave both buffers alone from now until `process_frame_wait` returns."""
        self._check_idle()
        for job in self._jobs:
            job.stage.check_open()
        called, self._busy = time.perf_counter_ns(), True
        for job in self._jobs:
            job.start()
        self._started = (called, time.perf_counter_ns())
        return True

    def process_frame_wait(self) -> bool:
        """Give False if no frame was started. A failure in a worker is raised here."""
        if not self._busy:
            return False
        called, last = time.perf_counter_ns(), self._jobs[-1]
        last.wait()
        self._busy = False
        if last.error:
            raise last.error
        if last.result is not self._result:
            self._result.bytes[:] = self._last.bytes
        if time_stamps.wanted(self._frame_index):
            waited = (called, time.perf_counter_ns())
            time_stamps.record(self._frame_index, self._started, waited, self._jobs)
        return True

    def is_frame_done(self) -> bool:
        """Whether `process_frame_wait` would return at once."""
        return self._jobs[-1].done

    def get_outputs_from_all_layers(self) -> dict[int, Array]:
        """Of the last frame, by the layers' positions. It needs `enable_layer_dump`."""
        self._check_idle()
        found: dict[int, Array] = {}
        for (group, _), job in zip(self._stages, self._jobs, strict=True):
            found |= dict(zip(group.layers, job.result.arrays[len(group.outputs) :], strict=True))
        if not found:
            raise InputError("layer outputs are not kept", "Set enable_layer_dump first.")
        return {layer: array.copy() for layer, array in found.items()}

    def get_output_from_layer(self, layer_index: int) -> Array:
        found = self.get_outputs_from_all_layers()
        if layer_index not in found:
            raise InputError(f"layer {layer_index} is not among those that {self!r} computes")
        return found[layer_index]

    def write_layer_outputs_to_file(
        self, filename_prefix: str | os.PathLike[str] = "trace_dump_"
    ) -> None:
        """Write each layer's bytes to PREFIX<layer>_<width>x<height>.bin.

        PREFIXsha256.txt lists them, so that a later call replaces these files and no others.
        """
        start, files = Path(f"{os.fspath(filename_prefix)}_"), {}
        for layer, array in self.get_outputs_from_all_layers().items():
            height, width = array.shape[1:3] if array.ndim == 4 else (1, 1)
            files[f"{start.name[:-1]}{layer}_{width}x{height}.bin"] = array.tobytes()
        save_listed(start.parent, files, f"{start.name[:-1]}sha256.txt")

    def _check_idle(self) -> None:
        if self._busy:
            raise InputError(f"{self!r} has a frame in hand", "Call process_frame_wait first.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.get_device_name()}>"


class ExecutionObject(Processor):
    """One layer group on one core. An `Executor` makes them."""

    def get_layers_group_id(self) -> int:
        return self._stages[0][0].number

    def get_process_time_in_ms(self) -> float:
        """How long the core took over this object's last frame, alone or in a pipeline."""
        return self._stages[0][1].last_nanoseconds / 1e6


class ExecutionObjectPipeline(Processor):
    """Takes a frame through objects of consecutive groups. Several may share objects."""

    def __init__(self, objects: Iterable[ExecutionObject]) -> None:
        stages = [stage for each in objects for stage in each._stages]
        if not stages:
            raise InputError("a pipeline needs at least one execution object")
        for (earlier, _), (later, _) in pairwise(stages):
            if later.network != earlier.network:
                raise InputError("a pipeline's objects must have the same network and groups")
            if later.number != earlier.number + 1:
                raise InputError(
                    f"the groups are out of order: group {later.number} follows {earlier.number}",
                    "A pipeline's objects must run consecutive groups.",
                )
        super().__init__(stages)

    def get_num_execution_objects(self) -> int:
        return len(self._stages)


def allocate_memory(objects: Iterable[Processor]) -> None:
    """Give each new buffers. They start with some, so this is needed only to drop your own."""
    for each in objects:
        each.set_input_output_buffer(*each._allocate())


def free_memory(objects: Iterable[Processor]) -> None:
    """Wait until no core uses their buffers, which then go with the objects."""
    for each in objects:
        each.process_frame_wait()


def _frame(role: str, buffer: Any, tensors: Sequence[Tensor]) -> Frame:
    try:
        content = np.frombuffer(memoryview(buffer).cast("B"), np.uint8)
    except TypeError as error:
        raise InputError(f"the {role} buffer must be contiguous bytes or an array") from error
    if len(content) != frame_bytes(tensors):
        raise InputError(
            f"the {role} buffer has {len(content):,} bytes, and must have {frame_bytes(tensors):,}"
        )
    return Frame(tensors, content)
