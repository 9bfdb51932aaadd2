"""What the compiler hands over: the files, and what is known about them without a C compiler."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnkiln.backend.codegen.interface import Port
from nnkiln.backend.partition import Partition
from nnkiln.backend.schedule.plan import Plan, Region
from nnkiln.backend.schedule.stalls import Time
from nnkiln.backend.schedule.task import Task
from nnkiln.ir import Array, Graph, Shape, Tensor
from nnkiln.targets import Target

__all__ = ["Program", "Region", "StepSummary", "Trace"]


@dataclass(frozen=True)
class Trace:
    """How the bytes that a step passes to `NAME_TRACE` map to a tensor of the imported model."""

    tensor: Tensor
    shape: Shape
    """The step's output as (rows, width, channels), with the rows of all batches in turn."""
    strides: tuple[int, int]
    """Elements from row to row, and from pixel to pixel."""
    channels: tuple[int, ...] | None
    """The tensor's channels that survived pruning, or None for all."""
    stored: np.dtype[np.generic]
    """The type of the bytes, which is wider than the tensor's on a core of words."""
    skipped: int = 0
    """How many surviving elements precede the step's, when it computes only some time steps."""

    def locate(self, row: int, payload: bytes) -> tuple[Array, Array]:
        """Give flat indices into `tensor`, and the values that the step stored for them."""
        stored = np.frombuffer(payload, self.stored)
        _, width, depth = self.shape
        row_stride, pixel_stride = self.strides
        in_row = (np.arange(width)[:, None] * pixel_stride + np.arange(depth)).ravel()
        rows = (stored.size - 1 - int(in_row[-1])) // max(row_stride, 1) + 1
        values = stored[(np.arange(rows)[:, None] * row_stride + in_row).ravel()]
        indices = self.skipped + row * in_row.size + np.arange(values.size)
        if self.channels is not None:
            pixel, channel = np.divmod(indices, len(self.channels))
            indices = pixel * self.tensor.shape[-1] + np.array(self.channels)[channel]
        return indices, values


@dataclass(frozen=True)
class StepSummary:
    """One step of `NAME_run`. A source layer may take several steps, or none."""

    function: str
    """The step's own C function: static, and never inlined by GCC or Clang."""
    layers: tuple[int, ...]
    """The source layers that it computes; the last is the one to charge it to."""
    kernel: str
    fallback: str | None
    """Why the target's tuned kernels declined it, if they did."""
    macs: int
    """Multiply-accumulates that remain after constant channels are folded away."""
    group: int
    """Steps with the same number are fused, and run interleaved."""
    ram_bytes: int
    """Arena in use while it runs."""
    symbols: tuple[str, ...]
    """The functions and constants that it is the first step to use, `function` included."""
    flash_bytes: int
    """The size of `symbols`: exact for constants, estimated for code."""
    trace: Trace | None
    instructions: int
    """The planner's estimate."""
    time: Time | None
    """Likewise, on a core that has a timing model."""


@dataclass(frozen=True)
class Program:
    """One stage, or several behind the same interface. A stage is itself a program."""

    name: str
    graph: Graph = field(repr=False, compare=False)
    """The model as imported, or a stage's part of it."""
    target: Target
    files: Mapping[str, str]
    """`NAME.h`, `NAME.c` and `NAME_weights.c`, by file name."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    regions: tuple[Region, ...]
    context_bytes: int
    stack_bytes: int
    """A bound on the stack that `NAME_run` uses when built with optimization."""
    flash_bytes: int
    """A bound on a microcontroller, and elsewhere an estimate. It leaves out `external`."""
    instructions: int
    """The planner's estimate for one run; good for comparing plans only."""
    steps: tuple[StepSummary, ...]
    supplied: tuple[Region, ...] = ()
    """The user's own buffers, named as their ports are, such as `input0`."""
    build_id: int = 0
    """`NAME_BUILD_ID`: 32 bits of a hash of the steps, the constants and the interface."""
    word_bytes: int = 1
    """The octets in the target's `char`."""
    stream: int | None = None
    """The hop, if a run takes only new time steps."""
    external: tuple[tuple[Region, bytes], ...] = field(default=(), repr=False)
    """Read-only fields of `NAME_memory`, and what each points to: `NAME_FIELD.bin`."""
    constant_bytes: int = 0
    """The part of `flash_bytes` that is `NAME_weights.c`."""
    plan: Plan | None = field(default=None, repr=False, compare=False)
    """What it was written from."""
    partition: Partition | None = field(default=None, repr=False, compare=False)
    """Which layers run on an NPU, if there is one."""
    header: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """What `NAME.h` was rendered from."""
    groups: tuple[Program, ...] = field(default=(), repr=False)
    """Its stages, if the user asked for layer groups. It then has no `plan` of its own."""

    @property
    def stages(self) -> tuple[Program, ...]:
        return self.groups or (self,)

    @property
    def tasks(self) -> list[Task]:
        return [task for stage in self.stages if stage.plan for task in stage.plan.tasks]

    @property
    def ports(self) -> tuple[list[Port], list[Port]]:
        """The inputs and the outputs."""
        return self.header["inputs"], self.header["outputs"]

    @property
    def fields(self) -> Collection[str]:
        """Which of `weights`, `cache` and `driver_status` the interface has."""
        return tuple(self.header["fields"])

    @property
    def pieces(self) -> int:
        """How many values `NAME_stepper.stage` takes."""
        return sum(max(len(stage.plan.groups), 1) for stage in self.stages if stage.plan)

    @property
    def arena_bytes(self) -> int:
        return sum(region.size for region in self.regions)

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.context_bytes + self.stack_bytes
