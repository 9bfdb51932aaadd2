"""What `NAME_context` holds besides pointers to regions and to the user's buffers."""

from __future__ import annotations

from collections.abc import Iterable

from nnkiln.backend.kernels.offload import OffloadedKernel
from nnkiln.backend.schedule.task import Task


def offloads(tasks: Iterable[Task]) -> bool:
    return any(isinstance(task.kernel, OffloadedKernel) for task in tasks)


def extra_fields(tasks: Iterable[Task], user_buffers: bool, weights_file: bool) -> list[str]:
    """Each takes the room of a pointer. A model that needs none pays for none."""
    tasks = tuple(tasks)
    needs = {
        "weights": weights_file,
        "cache": offloads(tasks) or user_buffers,
        "driver_status": any(task.kernel.fallible for task in tasks),
    }
    return [field for field, needed in needs.items() if needed]
