"""A kernel that hands its step to another bus master, such as an NPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.lowering.core import CoreOperator, Step
from nnkiln.backend.lowering.offloaded import Job, Meaning
from nnkiln.targets import Target
from nnkiln.targets.npus import find_npu

CACHE_LINE = 32
"""In bytes, on every Cortex-M that has a data cache. A board may give another."""

_CALL_INSTRUCTIONS = 60
"""Our share of a job. The driver's own is unknown."""


class OffloadedKernel(Kernel[Job[Meaning]]):
    """Its statements start the work and wait for it.

    The user's cache hooks are called around them, for the operands and the scratch. Such a step is
    never within a branch or a loop.
    """

    operator = Job
    scratch_type = "uint8_t"
    fallible = True
    driver_definitions: tuple[str, ...] = ()
    """The macros that the NPU's driver must be built with, as NAME=VALUE."""
    alignment = CACHE_LINE
    """With regions of whole lines, invalidating a buffer cannot lose the data of other code."""

    def cost(self, rows: int) -> Cost:
        return Cost(_CALL_INSTRUCTIONS)


class _ByFamily(OffloadedKernel[Meaning]):
    """It is never built. A family's kernel is plain C, so any core can call any NPU."""

    @classmethod
    def variants(cls, step: Step, target: Target) -> Iterator[Callable[[], Kernel[Job[Meaning]]]]:
        assert isinstance(step.op, Job)
        yield partial(find_npu(step.op.meaning.npu).accelerator.kernel, step, target)


KERNELS: list[type[Kernel[CoreOperator]]] = [_ByFamily]  # type: ignore[type-abstract]
