"""Calling a model on Qualcomm's compute DSP from Linux on the same chip, through FastRPC."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nnkiln.execute.toolchains import Toolchain, find_toolchain
from nnkiln.execute.toolchains.cache import cached
from nnkiln.execute.toolchains.commands import ZIG, run_tool
from nnkiln.export.wrappers import Wrappers
from nnkiln.ir import Tensor
from nnkiln.ir.ops.control import custom_nodes
from nnkiln.support.errors import InputError
from nnkiln.support.progress import announce
from nnkiln.targets import find_target

_MOST_BUFFERS = 254
"""A call counts them in a byte, and one holds the status."""
_LINUX = ("-target", "aarch64-linux-gnu.2.17", "-mcpu=generic")
_CALLS = ("handle64_open", "handle64_invoke", "handle64_close", "session_control")

_DSP_LINKING = ("--hash-style=sysv", "-Bsymbolic", "--no-rosegment", "-znorelro", "--gc-sections")
"""As Qualcomm's own libraries are laid out: a System V hash table, and two loaded segments."""


def fastrpc_files(wrappers: Wrappers, toolchain: Toolchain) -> dict[str, str | bytes]:
    """Give the sources, and what is built from them, by their paths within the model's folder."""
    _check(wrappers, toolchain)
    name, inputs = wrappers.program.name, wrappers.program.inputs
    image = _image(inputs[0]) if len(inputs) == 1 else None

    def render(*suffixes: str) -> dict[str, str]:
        return {f"{name}_{s}": wrappers.render(f"fastrpc/{s}", image=image) for s in suffixes}

    dsp = render("remote.h", "skel.c")
    host = {f"{name}.h": _host_header(wrappers), **render("remote.h", "stub.c")}
    host |= wrappers.self_test() if wrappers.options.self_test else {}
    program = render("classify.c") if image else {}
    announce("Building the libraries for FastRPC")
    built = {f"lib{name}_skel.so": _skel(name, {**wrappers.program.files, **dsp}, toolchain)}
    built |= _for_linux(name, host, program)
    return {
        **{f"fastrpc/dsp/{file}": text for file, text in dsp.items()},
        **{f"fastrpc/host/{file}": text for file, text in (host | program).items()},
        **{f"fastrpc/{file}": path.read_bytes() for file, path in built.items()},
        **{f"fastrpc/{file}": text for file, text in render("deploy.py").items()},
    }


def _check(wrappers: Wrappers, toolchain: Toolchain) -> None:
    options, program, target = wrappers.options, wrappers.program, toolchain.target
    if target.architecture != "hexagon":
        raise InputError(
            f"--fastrpc is for Hexagon, not {target.name}", "Use --target hexagon-v65."
        )
    refused = {
        "--memory": options.memories,
        "--user-inputs": options.user_inputs,
        "--user-outputs": options.user_outputs,
        "--weights-file": options.weights_file,
        "--stream": options.stream,
        "--npu": options.npu,
        "--compat": options.compat,
        "--custom-op": list(custom_nodes(wrappers.graph)),
    }
    if given := [option for option, value in refused.items() if value]:
        raise InputError(
            f"--fastrpc cannot be combined with {', '.join(given)}",
            "The DSP's library holds the whole model, and owns its memory.",
        )
    if max(len(program.inputs), len(program.outputs)) > _MOST_BUFFERS:
        raise InputError(f"--fastrpc passes at most {_MOST_BUFFERS} inputs, and as many outputs")


def _image(tensor: Tensor) -> dict[str, int] | None:
    """Where each pixel and channel lies, if the tensor is one image."""
    if tensor.dtype.name not in ("int8", "uint8", "int16", "float32"):
        return None
    strides: dict[str, int]
    match tensor.shape:
        case (1, height, width, 1 | 3 as channels):
            strides = {"pixel": channels, "plane": 1}
        case (1, 1 | 3 as channels, height, width):
            strides = {"pixel": 1, "plane": height * width}
        case _:
            return None
    return {"height": height, "width": width, "channels": channels, **strides}


def _host_header(wrappers: Wrappers) -> str:
    """The model's own header, with a longer context."""
    name = wrappers.program.name
    before, _, after = wrappers.program.files[f"{name}.h"].partition(f"}} {name}_context;\n")
    return before + wrappers.render("fastrpc/context.h") + after


def _skel(name: str, files: Mapping[str, str], toolchain: Toolchain) -> Path:
    """The DSP's own libraries supply malloc, memcpy, division and the HVX lock."""
    relocatable = replace(toolchain, cflags=("-fPIC", "-fvisibility=hidden", *toolchain.cflags))
    needed = [_import_library(each, (), relocatable) for each in ("libc.so", "libgcc.so")]
    objects = [*relocatable.compile(files), *needed]
    return _shared(f"lib{name}_skel.so", objects, *_DSP_LINKING, "-zmax-page-size=4096")


def _for_linux(name: str, stub: Mapping[str, str], program: Mapping[str, str]) -> dict[str, Path]:
    linux = find_toolchain(find_target("aarch64"), cflags=(*_LINUX, "-fPIC"))
    driver = _import_library("libcdsprpc.so", [f"remote_{call}" for call in _CALLS], linux)
    objects = linux.compile({**stub, **program})
    without_main = objects[: len(objects) - len(program)]
    built = {f"lib{name}_stub.so": _shared(f"lib{name}_stub.so", [*without_main, driver])}
    if program:
        # Nothing needs zig's own run-time library, which is slow to build.
        linker = replace(linux, cflags=(*_LINUX, "-rtlib=none", "-s"))
        built[f"{name}_classify"] = linker.link_program([*objects, driver])
    return built


def _import_library(file: str, functions: Sequence[str], toolchain: Toolchain) -> Path:
    """An empty library, linked against so that the board's real one of this name is loaded."""
    text = "".join(f"void {function}(void) {{}}\n" for function in functions)
    plain = replace(toolchain, cflags=(*toolchain.cflags, "-w"))
    return _shared(file, plain.compile({"import.c": text}))


def _shared(file: str, objects: Sequence[Path], *options: str) -> Path:
    command = [*ZIG, "ld.lld", "-shared", f"-soname={file}", *options, *map(str, objects)]

    def make(output: Path) -> None:
        run_tool([*command, "-o", output], f"cannot link {file}", output.parent)

    return cached(command, file, make)
