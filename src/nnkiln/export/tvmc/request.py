"""Read tvmc's arguments, from its command line or from ModelMaker's dictionary."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnkiln.formats.selection import Selection, parse_shape
from nnkiln.support.errors import InputError
from nnkiln.support.words import split_words
from nnkiln.targets import Target, find_target

_CORES = {
    "c28": "c28x",
    "cortex-m0plus": "cortex-m0",
    "cortex-m33": "cortex-m33",
    "cortex-m4": "cortex-m4",
}
_YES, _NO = ("true", "1"), ("false", "0")
_FIXED = {
    "output_format": ("a",),
    "runtime": ("crt",),
    "executor": ("aot",),
    "executor_aot_interface_api": ("c",),
    "executor_aot_unpacked_api": ("1", "true"),
}
"""Other values ask for parts of TVM's run-time library."""
_PASSED_ON = ("target", "target_c_mcpu", "module_name", "opt_level")
_NPU_OPTIONS = {
    "type": ("soft", "hard"),
    "mode": ("autogen",),
    "skip_normalize": (*_YES, *_NO),
    "output_int": (*_YES, *_NO),
    "opt_for_space": (*_YES, *_NO),
}
_LEFT_EMPTY = {
    r"--float_support=": "C2000_DEVICE_FPU",
    r"-I/include": "C2000_CGT_PATH",
    r"-I/(driverlib|device_support)/.*": "C2000WARE_PATH",
    r"-I.*/(driverlib|device_support)//.*": "C2000_DEVICE",
}
"""What the shell makes of TI's CL2000_OPTIONS when a variable is not set."""
_UNEXPANDED = re.compile(r"\$\{(\w+)\}|(?:^|=|-I)\$(?:env:)?([A-Za-z_]\w*)|%([A-Za-z_]\w+)%")


@dataclass(frozen=True)
class Request:
    model: Path
    selection: Selection
    library: Path
    prefix: str
    """Of the header and its symbols, such as `tvmgen_default`."""
    core: Target
    cross_compiler: str
    cflags: tuple[str, ...]
    npu: bool
    """Whether the header has the NPU's calls."""
    hands_over: bool
    """Whether TI's own compiler does the work."""
    ti_tvmc: str | None
    passed_on: tuple[str, ...]
    """The options that go to that compiler as they came."""
    skip_normalize: bool
    output_int: bool
    opt_for_space: bool


def read_request(arguments: Mapping[str, Any]) -> Request:
    """Keys have hyphens or underscores. ModelMaker passes all of TVM's, so others are ignored."""
    given = {
        key.lstrip("-").replace("-", "_").lower(): value
        for key, value in arguments.items()
        if value not in (None, "")
    }
    for key, choices in _FIXED.items():
        if (value := str(given.get(key, choices[0]))).lower() not in choices:
            raise InputError(f"{_flag(key)}={value} is not supported", f"Use {choices[0]}.")
    if "file" not in given:
        raise InputError("no model was given", 'Give its path under the key "FILE".')
    options = _npu_options(str(_needed(given, "target", '"c, ti-npu type=soft"')))
    npu = options["type"] == "hard"
    fallback = str(given.get("allow_cpu_fallback")).lower() in _YES
    cpu = str(_needed(given, "target_c_mcpu", "c28")).lower()
    if cpu not in _CORES:
        raise InputError(f"unknown --target-c-mcpu {cpu!r}", f"Choose one of {', '.join(_CORES)}.")
    library = Path(given.get("output", "mod.a"))
    if library.suffix.lower() not in (".a", ".lib"):
        raise InputError(f"cannot save the library as {library}", "Give a name such as out/mod.a.")
    module = str(given.get("module_name", "default"))
    if not re.fullmatch(r"\w{1,64}", module, re.ASCII):
        raise InputError(f"--module-name takes up to 64 letters, digits and _, not {module!r}")
    selection = _selection(given.get("input_shapes", {}))
    return Request(
        model=Path(given["file"]),
        selection=selection,
        library=library,
        prefix=f"tvmgen_{module}",
        core=find_target(_CORES[cpu]),
        cross_compiler=_cross_compiler(given, cpu),
        cflags=_cflags(given.get("cross_compiler_options", ())),
        npu=npu,
        hands_over=npu and ("ti_tvmc" in given or not fallback),
        ti_tvmc=os.fspath(given["ti_tvmc"]) if "ti_tvmc" in given else None,
        passed_on=_passed_on(given, selection),
        skip_normalize=options.get("skip_normalize") in _YES,
        output_int=options.get("output_int") in _YES,
        opt_for_space=options.get("opt_for_space") in _YES,
    )


def _passed_on(given: Mapping[str, Any], selection: Selection) -> tuple[str, ...]:
    values = {key: choices[0] for key, choices in _FIXED.items()}
    values |= {key: given[key] for key in _PASSED_ON if key in given}
    if selection.input_shapes:
        shapes = (f"{name}:[{','.join(map(str, s))}]" for name, s in selection.input_shapes.items())
        values["input_shapes"] = " ".join(shapes)
    settings = given.get("pass_config", ())
    pairs = [("pass_config", s) for s in ([settings] if isinstance(settings, str) else settings)]
    return tuple(f"{_flag(key)}={value}" for key, value in (*values.items(), *pairs))


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _needed(given: Mapping[str, Any], key: str, example: str) -> Any:
    if key not in given:
        raise InputError(f"{_flag(key)} is missing", f"For example: {_flag(key)}={example}")
    return given[key]


def _npu_options(target: str) -> dict[str, str]:
    options = {"type": "soft"}
    for part in filter(str.strip, re.sub(r"\s*=\s*", "=", target.strip("\"' ")).split(",")):
        kind, *words = part.lower().split()
        if kind not in ("c", "ti-npu") or (kind == "c" and words):
            raise InputError(
                f"unknown target {part.strip()!r}", 'Use --target="c, ti-npu type=soft".'
            )
        if kind == "ti-npu":
            options["type"] = "hard"
        for word in words:
            key, _, value = word.lstrip("-").partition("=")
            if key not in _NPU_OPTIONS:
                raise InputError(
                    f"unknown ti-npu option {key!r}", f"The options are {', '.join(_NPU_OPTIONS)}."
                )
            if value not in _NPU_OPTIONS[key]:
                raise InputError(
                    f"the ti-npu option {key} cannot be {value!r}",
                    f"It takes {', '.join(_NPU_OPTIONS[key])}.",
                )
            options[key] = value
    return options


def _cross_compiler(given: Mapping[str, Any], cpu: str) -> str:
    usual = "cl2000" if cpu == "c28" else "arm-none-eabi-gcc"
    program = str(os.fspath(_needed(given, "cross_compiler", usual)))
    if cpu == "c28":
        if usual not in program.lower():
            raise InputError(f"{program} cannot build for c28", "Use --cross-compiler=cl2000.")
    elif program != "zig" and not shutil.which(program):
        raise InputError(
            f"cannot find the cross-compiler {program}",
            "Put it on PATH or give its full path. --cross-compiler=zig uses the bundled one.",
        )
    return program


def _cflags(options: Any) -> tuple[str, ...]:
    text = isinstance(options, str)
    flags = split_words(options, "--cross-compiler-options") if text else tuple(map(str, options))
    for flag in flags:
        if match := _UNEXPANDED.search(flag):
            raise InputError(
                f"--cross-compiler-options has {flag}, where {match[match.lastindex or 0]} was"
                " not expanded",
                "Set that variable, and write it in your shell's own way, within double quotes.",
            )
        for pattern, variable in _LEFT_EMPTY.items():
            if re.fullmatch(pattern, flag) and not (flag[:2] == "-I" and Path(flag[2:]).is_dir()):
                raise InputError(
                    f"--cross-compiler-options has {flag}, so {variable} seems not to be set",
                    "Set it, and then set CL2000_OPTIONS again.",
                )
    return flags


def _selection(shapes: Any) -> Selection:
    if isinstance(shapes, str):
        entry = r"\s*(\S+?)\s*:\s*\[([^]]*)\][\s,]*"
        if not re.fullmatch(f"(?:{entry})+", shapes):
            raise InputError(f"cannot read --input-shapes {shapes}", 'Write "input:[1,3,128,1]".')
        shapes = dict(re.findall(entry, shapes))
    return Selection({name: parse_shape(lengths) for name, lengths in shapes.items()})
