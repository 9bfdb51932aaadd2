"""What TI's Neural Network Compiler for MCUs takes and makes, over our compiler."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nnkiln.backend import compiler
from nnkiln.backend.codegen.program import Program
from nnkiln.execute.toolchains import Toolchain, build_library, find_toolchain
from nnkiln.execute.toolchains.ti import TiCompiler
from nnkiln.export.tvmc import handover
from nnkiln.export.tvmc.edges import cut_edges
from nnkiln.export.tvmc.request import Request
from nnkiln.export.tvmc.sources import CONSTANTS_SECTION, tvm_files
from nnkiln.formats import read_model
from nnkiln.report.documents import document
from nnkiln.report.folder import save_build
from nnkiln.support.errors import CheckError, InputError
from nnkiln.support.options import Options
from nnkiln.support.progress import announce


@dataclass(frozen=True)
class Artifacts:
    paths: tuple[Path, ...]
    program: Program | None
    """None if TI's compiler made them."""
    warnings: tuple[str, ...]


class _AsGiven(Toolchain):
    """As under tvmc, the user's options and the compiler's own defaults decide the ABI."""

    @property
    def flags(self) -> tuple[str, ...]:
        assert self.target.arm
        core = ("-mthumb", f"-mcpu={self.target.arm.cpu}")
        return ("-O2", "-ffunction-sections", "-fdata-sections", *core, *self.cflags)


def make_artifacts(request: Request, tell: Callable[[str], object]) -> Artifacts:
    """Write the library, its header and its C, or else leave the folder as it was.

    `tell` is given what the user should hear before TI's slow compiler starts.
    """
    if os.environ.get(handover.CALLER):
        raise InputError(handover.OURSELVES)
    program = None
    if request.hands_over:
        contents, warnings = _by_ti(request, tell)
    else:
        contents, warnings, program = _by_us(request)
    folder = request.library.parent
    report = document(name=request.prefix, model=request.model.name, target=request.core.name)
    # TI's compiler writes the same names, with this prefix in each file.
    prefix = request.prefix.encode()
    save_build(folder, report, contents, recognises=lambda old: prefix in old)
    return Artifacts(tuple(folder / name for name in contents), program, tuple(warnings))


def _by_ti(request: Request, tell: Callable[[str], object]) -> tuple[dict[str, bytes], list[str]]:
    programs = handover.candidates(request)
    announce(f"Reading {request.model.name}")
    try:
        graph = read_model(request.model, request.selection)
    except InputError as error:
        if not request.model.is_file():
            raise
        # TI's compiler may know operators that we do not.
        tell(f"nnkiln can neither predict nor check what TI's compiler does: {error.summary}")
        return handover.hand_over(request, programs), []
    for prediction in handover.predict(graph):
        tell(prediction)
    contents = handover.hand_over(request, programs)
    header = contents[f"{request.prefix}.h"].decode(errors="replace")
    return contents, list(handover.check_header(header, graph, request))


def _by_us(request: Request) -> tuple[dict[str, bytes], list[str], Program]:
    build, warnings = _builder(request)
    announce(f"Reading {request.model.name}")
    graph = read_model(request.model, request.selection)
    announce(f"Compiling {request.model.name} for {request.core.name}")
    try:
        edges = cut_edges(graph, request)
        options = Options(
            name=f"{request.prefix}_model",
            optimize="ram" if request.opt_for_space else "speed",
            # The caller's narrower values may be misaligned for the kernels, so those are copied.
            user_inputs=all(tensor.dtype.itemsize >= 4 for tensor in edges.graph.inputs),
            constants_section=CONSTANTS_SECTION,
        )
        program = compiler.generate(edges.graph, request.core, options)
    except (InputError, CheckError) as error:
        raise type(error)(f"{request.model}: {error.summary}", *error.details) from error
    files = tvm_files(request, edges, program)
    contents = {request.library.name: build(files)}
    contents |= {name: text.encode() for name, text in files.items()}
    warnings += ["every layer runs on the CPU, and the NPU is not used"] * request.npu
    return contents, [*graph.notices, *warnings], program


def _builder(request: Request) -> tuple[Callable[[Mapping[str, str]], bytes], list[str]]:
    """Find the cross-compiler before any slow work. Also give warnings about its options."""
    toolchain = find_toolchain(request.core, request.cross_compiler, cflags=request.cflags)
    if isinstance(vendor := toolchain.vendor, TiCompiler):
        vendor.locate()
        added = " ".join(vendor.added_flags)
        warning = f"{vendor.name} was also given {added}. Is CL2000_OPTIONS set?"
        return vendor.library, [warning] * ("--abi" in added)
    if toolchain.family == "gcc" or "tiarmclang" in toolchain.command[0].lower():
        toolchain = _AsGiven(**vars(toolchain))
    return partial(build_library, request.prefix, toolchain=toolchain), []
