"""Run frames through a model on several cores.

`process_frames` is the simple form. The classes have the meanings and the names of TI's TIDL API.
"""

from nnkiln.runtime.configuration import Configuration
from nnkiln.runtime.cores import DeviceId, DeviceType
from nnkiln.runtime.executor import Executor
from nnkiln.runtime.frames import process_frames
from nnkiln.runtime.objects import (
    ArgInfo,
    ExecutionObject,
    ExecutionObjectPipeline,
    allocate_memory,
    free_memory,
)
from nnkiln.runtime.time_stamps import enable_time_stamps
from nnkiln.support.errors import NnkilnError as TidlError

__all__ = [
    "ArgInfo",
    "Configuration",
    "DeviceId",
    "DeviceType",
    "ExecutionObject",
    "ExecutionObjectPipeline",
    "Executor",
    "TidlError",
    "allocate_memory",
    "enable_time_stamps",
    "free_memory",
    "process_frames",
]
