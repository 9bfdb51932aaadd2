"""What the user chooses, apart from the target. The command line imports it before NumPy.

Each `option` here is at once a keyword of the Python API, a flag, and a line of `--help`.
"""

# `option` makes a dataclass field.
# ruff: noqa: RUF009

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from nnkiln.support.declarations import changed, declarations, option
from nnkiln.support.errors import InputError
from nnkiln.support.names import (
    check_memory_names,
    check_model_name,
    identifier_fault,
    suggest_name,
)
from nnkiln.support.sizes import parse_size
from nnkiln.support.words import split_words

Goal = Literal["speed", "ram", "flash"]
FloatAbi = Literal["hard", "softfp", "soft"]
Compat = Literal["ll_aton", "tflm"]
PackageKind = Literal["arduino", "esp-idf", "cmsis-pack"]
PortType = Literal["int8", "uint8", "int16", "float32", "float"]
PortLayout = Literal["nhwc", "nchw", "chlast", "chfirst"]
Resize = Literal["stretch", "crop", "letterbox"]
PixelFormat = Literal["rgb888", "rgb565", "yuyv", "gray"]
TaskKind = Literal["classify", "detect"]
Estimator = Literal["mse", "minmax", "percentile"]
ActivationType = Literal["int8", "int16"]
WeightType = Literal["int8", "int4"]
EdgeType = Literal["int8", "uint8", "int16", "float"]

HARDWARE = "Hardware"
FILES = "Files to write"
MEMORY = "Speed and memory"
INTERFACE = "The C interface"
EDGES = "Inputs and outputs"
PICTURES = "Camera frames and results"
GROUPS = "Layer groups"
NPU = "NPU"
COMPILER = "C compiler"
READING = "Reading the model"
HEADINGS = (HARDWARE, FILES, MEMORY, INTERFACE, EDGES, PICTURES, NPU, GROUPS, COMPILER, READING)
"""In the order of `--help`."""


@dataclass(frozen=True)
class Memory:
    """A stretch of RAM that the arena may use."""

    name: str
    capacity: int


@dataclass(frozen=True)
class Pool:
    """A stretch of a board's memory in which an NPU's compiler may place its own data."""

    memory: str
    address: int
    size: int
    writable: bool
    owner: str | None = None
    """The job whose weights start it, or None if it is for any."""


def _memories(given: Mapping[str, int | str] | Iterable[tuple[str, int | str]]) -> object:
    pairs = list(given.items() if isinstance(given, Mapping) else given)
    check_memory_names([name for name, _ in pairs])
    return tuple(Memory(name, parse_size(size, f"the memory {name}")) for name, size in pairs)


def _named_sizes(texts: list[str], flag: str) -> object:
    parts = [text.partition("=") for text in texts]
    for name, equals, _ in parts:
        if not equals:
            raise InputError(
                f"{flag} takes NAME=SIZE, not {name!r}", f"For example: {flag} dtcm=64K"
            )
    return [(name.strip(), size) for name, _, size in parts]


def _numbered_targets(texts: list[str], flag: str) -> object:
    parts = [text.partition("=") for text in texts]
    for text, (number, _, target) in zip(texts, parts, strict=True):
        if not (number.strip().isdecimal() and target):
            raise InputError(
                f"{flag} takes GROUP=TARGET, not {text!r}", f"For example: {flag} 2=cortex-m4"
            )
    return {int(number): target for number, _, target in parts}


def _array_name(name: str) -> str:
    if reason := identifier_fault(name):
        raise InputError(f"--model-array {name[:100]!r} {reason}", f"Try {suggest_name(name)}.")
    return name


def _paths(given: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return tuple(str(os.fspath(path)) for path in paths)


def _words(flag: str) -> Callable[[str | Sequence[str]], tuple[str, ...]]:
    return lambda given: split_words(given, flag) if isinstance(given, str) else tuple(given)


def _joined(texts: list[str], _: str) -> str:
    return " ".join(texts)


@dataclass(frozen=True)
class Options:
    """What every command that compiles takes, as does `nnkiln.compile`."""

    board: str | None = option(
        None, HARDWARE, "Fit this board's memories. `nnkiln boards` lists them.", "NAME_OR_FILE"
    )

    optimize: Goal = option("speed", MEMORY, "What to minimize: time, RAM or flash.")
    ram_budget: int | None = option(
        None,
        MEMORY,
        "Use the fastest plan whose arena, context and stack fit in this.",
        "SIZE",
        read=partial(parse_size, what="the RAM budget"),
    )
    flash_budget: int | None = option(
        None,
        MEMORY,
        "Use the fastest plan whose code and constants fit in this.",
        "SIZE",
        read=partial(parse_size, what="the flash budget"),
    )
    memories: tuple[Memory, ...] = option(
        (),
        MEMORY,
        "A RAM that the arena may use, such as dtcm=64K. Repeat it, fastest first.",
        "NAME=SIZE",
        flags=("--memory",),
        read=_memories,
        collect=_named_sizes,
    )
    """With none, there is one region of any size, called `arena`."""
    weights_file: bool = option(
        False, MEMORY, "Put the weights in NAME_weights.bin, for external flash."
    )
    stream: int | None = option(
        None,
        MEMORY,
        "For an audio or sensor model: take HOP new time steps a run, and compute only what they"
        " change.",
        "HOP",
    )

    name: str = option(
        "model",
        INTERFACE,
        "The prefix of every file and C symbol. By default, from the model's file name.",
        "NAME",
        read=check_model_name,
    )
    user_inputs: bool = option(
        False,
        INTERFACE,
        "Read the inputs from your own buffers, outside the arena.",
        flags=("--user-inputs", "--no-inputs-allocation"),
    )
    user_outputs: bool = option(
        False,
        INTERFACE,
        "Write the outputs to your own buffers, outside the arena.",
        flags=("--user-outputs", "--no-outputs-allocation"),
    )
    separate_io: bool = option(
        False, INTERFACE, "Never overwrite an input, or put an output in the same memory."
    )
    self_test: bool = option(False, INTERFACE, "Add NAME_self_test, a known-answer check.")
    compat: Compat | None = option(
        None,
        INTERFACE,
        "Add another library's calls, so that code written for it builds: ST's LL_ATON, or TFLite"
        " Micro.",
    )
    model_array: str | None = option(
        None,
        INTERFACE,
        "With --compat tflm: the array that your code gives to GetModel. By default,"
        " g_NAME_model_data.",
        "NAME",
        read=_array_name,
    )

    input_type: PortType | None = option(
        None,
        EDGES,
        "Take the inputs in this type: int8, uint8, int16 or float32.",
        "TYPE",
        flags=("--input-type", "--input-data-type"),
    )
    output_type: PortType | None = option(
        None,
        EDGES,
        "Give the outputs in this type.",
        "TYPE",
        flags=("--output-type", "--output-data-type"),
    )
    input_layout: PortLayout | None = option(
        None,
        EDGES,
        "Take images with their channels last (nhwc, chlast) or first (nchw, chfirst).",
        "LAYOUT",
        flags=("--input-layout", "--inputs-ch-position"),
    )

    npu: str | None = option(
        None, NPU, "Run layers on this NPU. The target runs the others.", "NAME"
    )
    npu_flags: tuple[str, ...] = option(
        (),
        NPU,
        "More options for the NPU vendor's compiler.",
        "FLAGS",
        read=_words("--npu-flags"),
        collect=_joined,
    )
    vela_config: str | None = option(
        None, NPU, "Your own configuration file for Vela.", "FILE", read=os.fspath
    )
    vela_system_config: str | None = option(None, NPU, "Vela's --system-config.", "NAME")
    vela_memory_mode: str | None = option(
        None, NPU, "Vela's --memory-mode. By default, Shared_Sram.", "NAME"
    )

    groups: int | None = option(
        None, GROUPS, "Cut the model into N groups of layers that take about the same time.", "N"
    )
    layer_groups: str | Mapping[int, int] | None = option(
        None, GROUPS, "Say which layers go in which group, as in 5-9=2,10-=3.", "MAP"
    )
    group_targets: tuple[tuple[int, str], ...] = option(
        (),
        GROUPS,
        "Give a group its own target. Repeat it for several.",
        "GROUP=TARGET",
        flags=("--group-target",),
        read=lambda given: tuple(dict(given).items()),
        collect=_numbered_targets,
    )

    iso_c: bool = option(
        False, COMPILER, "Write strict ISO C, with no assembly or intrinsics. It is slower."
    )
    cc: str | None = option(
        None,
        COMPILER,
        "Build with this GCC or Clang, not the bundled zig.",
        "COMPILER",
        read=os.fspath,
    )
    float_abi: FloatAbi | None = option(
        None, COMPILER, "Your firmware's -mfloat-abi. By default, hard."
    )
    cflags: tuple[str, ...] = option(
        (),
        COMPILER,
        'More options for the C compiler, such as "-Os -g".',
        "FLAGS",
        read=_words("--cflags"),
        collect=_joined,
    )

    constants_section: str | None = None
    """The linker section for weights and tables, where a vendor's interface names one."""
    port_alignment: int = 1
    """Of inputs and outputs in the arena, where a vendor's interface promises one."""
    npu_pools: tuple[Pool, ...] = ()
    """For an NPU whose compiler places its own data."""
    part_of: str | None = None
    """For one of several stages: the name of the whole, which the user's macros start with."""

    @property
    def grouped(self) -> bool:
        return not (self.groups is None and self.layer_groups is None and not self.group_targets)

    def document(self) -> dict[str, object]:
        """For the report, which does not depend on how the C is built."""
        left_out = ("name", "port_alignment", "part_of", *_ONLY_FOR_BUILDING)
        return {k: v for k, v in asdict(self).items() if k not in left_out}

    def flags(self) -> list[str]:
        """The words of a command line that would give the same C. A path is cut to its name."""
        words = []
        for declared, value in changed(self):
            if declared.keyword not in _ONLY_FOR_BUILDING:
                shown = Path(value).name if declared.metavar == "FILE" else value
                words += [word for each in _texts(shown) for word in (declared.flag, *each)]
        return words


_ONLY_FOR_BUILDING = ("cc", "float_abi", "cflags")


def without(options: Options, heading: str) -> Options:
    """With the defaults for every option under a heading."""
    declared = declarations(Options).values()
    return replace(options, **{d.keyword: d.default for d in declared if d.heading == heading})


def _texts(value: Any) -> list[list[str]]:
    """What follows each use of an option's flag."""
    match value:
        case True:
            return [[]]
        case [Memory(), *_]:
            return [[f"{each.name}={each.capacity}"] for each in value]
        case [(_, _), *_]:
            return [[f"{key}={each}"] for key, each in value]
        case [*words]:
            return [[shlex.join(words)]]
        case {**pairs}:
            return [[",".join(f"{key}={each}" for key, each in pairs.items())]]
    return [[str(value)]]


@dataclass(frozen=True)
class Extras:
    """What `nnkiln compile` and `Build.save` can write besides the model's C."""

    package: PackageKind | None = option(
        None,
        FILES,
        "Write an Arduino or PlatformIO library, an ESP-IDF component or a CMSIS-Pack. Without"
        " --target, it has code for every core.",
    )
    lib: bool = option(False, FILES, "Also build the static library libNAME.a.")
    project: bool = option(
        False, FILES, "Add CMake and Zephyr files, and a program that runs the self-test."
    )
    driver: tuple[str, ...] = option(
        (),
        FILES,
        "For --project with an NPU or a vendor's library: a library, C file or folder of it to"
        " link. Repeat it for several.",
        "PATH",
        read=_paths,
        collect=lambda texts, _: texts,
    )
    agent: bool = option(False, FILES, "Add NAME_agent.c, the firmware that --port talks to.")
    fastrpc: bool = option(
        False, FILES, "For Hexagon: add the libraries that run it from Linux, in fastrpc/."
    )
