"""What the user chooses, apart from the target. The command line imports it before NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from nnkiln.support.errors import InputError

Goal = Literal["speed", "ram", "flash"]
FloatAbi = Literal["hard", "softfp", "soft"]
Compat = Literal["ll_aton"]
Resize = Literal["stretch", "crop", "letterbox"]
PixelFormat = Literal["rgb888", "rgb565", "yuyv", "gray"]
TaskKind = Literal["classify", "detect"]
Estimator = Literal["mse", "minmax", "percentile"]
ActivationType = Literal["int8", "int16"]
WeightType = Literal["int8", "int4"]
EdgeType = Literal["int8", "uint8", "int16", "float"]


@dataclass(frozen=True)
class Memory:
    """A stretch of RAM that the arena may use."""

    name: str
    capacity: int


@dataclass(frozen=True)
class Options:
    name: str = "model"
    """The prefix of every file, symbol and macro: a C identifier."""
    optimize: Goal = "speed"
    ram_budget: int | None = None
    """The most that arena, context and stack may take together, in bytes."""
    memories: tuple[Memory, ...] = ()
    """Fastest first. With none, there is one region of any size, called `arena`."""
    iso_c: bool = False
    stream: int | None = None
    """The hop: how many new time steps a run takes."""
    user_inputs: bool = False
    """The caller supplies each input's buffer, outside the arena. A run only reads it."""
    user_outputs: bool = False
    separate_io: bool = False
    """No input shares memory with an output, and a run leaves its inputs whole."""
    weights_file: bool = False
    """Weights go in `NAME_weights.bin`, whose address `NAME_init_with` is given."""
    constants_section: str | None = None
    """The linker section for weights and tables, where a vendor's interface names one."""
    self_test: bool = False
    npu: str | None = None
    npu_flags: tuple[str, ...] = ()
    """More arguments for the NPU vendor's compiler."""
    vela_config: str | None = None
    """The path of the user's own file."""
    vela_system_config: str | None = None
    vela_memory_mode: str | None = None
    compat: Compat | None = None
    """A vendor's run-time interface, to write over ours."""


def refuse(asked: Mapping[str, object], reason: str, *details: str) -> None:
    """Raise for the first of these keywords that is set, naming its flag."""
    for keyword in filter(asked.get, asked):
        flag = keyword.replace("memories", "memory").replace("_", "-")
        raise InputError(f"--{flag} {reason}", *details)
