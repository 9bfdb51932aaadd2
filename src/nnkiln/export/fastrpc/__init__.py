"""Calling a model on Qualcomm's compute DSP from Linux on the same chip, through FastRPC."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from nnkiln.backend.codegen.files import render_header
from nnkiln.execute.toolchains import Toolchain, find_toolchain
from nnkiln.execute.toolchains.cache import cached
from nnkiln.execute.toolchains.commands import ZIG, run_tool
from nnkiln.export import self_test
from nnkiln.export.exporter import Files, Product
from nnkiln.export.fastrpc.elf import SPARE_TAG, with_abi_version
from nnkiln.ir import Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.progress import announce
from nnkiln.targets import find_target

_MOST_BUFFERS = 254
"""A call counts them in a byte, and one holds the status."""
_LINUX = ("-target", "aarch64-linux-gnu.2.17", "-mcpu=generic")
_CALLS = ("handle64_open", "handle64_invoke", "handle64_close", "session_control")

_DSP_LINKING = ("--hash-style=sysv", "-Bsymbolic", "--no-rosegment", "-znorelro", "--gc-sections")
"""As Qualcomm's own libraries are laid out: a System V hash table, and two loaded segments."""


def write(product: Product) -> Files:
    """The sources, and what is built from them."""
    name, program = product.name, product.program
    if max(len(program.inputs), len(program.outputs)) > _MOST_BUFFERS:
        raise InputError(f"--fastrpc passes at most {_MOST_BUFFERS} inputs, and as many outputs")
    only = None if program.external else program.header["only"]
    plain = only and len(program.inputs) == 1 and not (program.supplied or program.stream)
    image = _image(program.inputs[0]) if plain else None
    render = partial(product.render_named, __name__, image=image, only=only)

    dsp = render("remote.h", "skel.c")
    host = {f"{name}.h": _host_header(product), **render("remote.h", "stub.c")}
    host |= self_test.write(product, joined=False).sources if product.options.self_test else {}
    classifier = render("classify.c") if image else {}
    announce("Building the libraries for FastRPC")
    built = {f"lib{name}_skel.so": _skel(name, {**program.files, **dsp}, product.toolchain)}
    built |= {file: path.read_bytes() for file, path in _for_linux(name, host, classifier).items()}
    return Files(
        others={
            **{f"fastrpc/dsp/{file}": text for file, text in dsp.items()},
            **{f"fastrpc/host/{file}": text for file, text in (host | classifier).items()},
            **{f"fastrpc/{file}": content for file, content in built.items()},
            **{f"fastrpc/{file}": text for file, text in render("deploy.py").items()},
        }
    )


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
    return {"height": height, "width": width, "channels": channels, "bgr": tensor.bgr, **strides}


def _host_header(product: Product) -> str:
    """The model's own header as for one stage, with a longer context. FastRPC keeps the caches."""
    header = render_header({**product.program.header, "groups": (), "fields": ()})
    before, _, after = header.partition(f"}} {product.name}_context;\n")
    return before + product.render(__name__, "context.h") + after


def _skel(name: str, files: Mapping[str, str], toolchain: Toolchain) -> bytes:
    """The DSP's own libraries supply malloc, memcpy, division and the HVX lock."""
    relocatable = replace(toolchain, cflags=("-fPIC", "-fvisibility=hidden", *toolchain.cflags))
    needed = [_import_library(each, (), relocatable) for each in ("libc.so", "libgcc.so")]
    objects = [*relocatable.compile(files), *needed]
    options = (*_DSP_LINKING, "-zmax-page-size=4096", *SPARE_TAG)
    return with_abi_version(_shared(f"lib{name}_skel.so", objects, *options).read_bytes())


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
