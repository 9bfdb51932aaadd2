"""Build files for the model's folder, and a CMake project that runs the self-test."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.backend.kernels.offload import OffloadedKernel
from nnkiln.execute.toolchains import Toolchain
from nnkiln.export import self_test, storage
from nnkiln.export.cmake.driver import find_driver
from nnkiln.export.exporter import Files, Product
from nnkiln.export.fitting import overflow, runs_on
from nnkiln.export.layout import Layout, lay_out, npu_of
from nnkiln.support.errors import InputError
from nnkiln.targets import all_targets, find_target
from nnkiln.targets.boards import all_boards, carries

_RESERVED_TARGETS = {"all", "clean", "depend", "help", "install", "package", "test", "run"}
_RESERVED_TARGETS |= {"debug", "general", "optimized", "m", "c", "gcc", "edit_cache", "preinstall"}
"""Names that mean something else to CMake or to a linker."""


def write(product: Product) -> Files:
    target, name, beside = product.toolchain.target, product.name, product.files.sources
    npu, bare = npu_of(product.program), target.arm is not None
    _check_driver(product)
    placed = product.layout is not None
    if bare and not placed:
        product = replace(product, layout=_emulated_layout(product))
    own = {} if product.options.self_test else dict(self_test.write(product).sources)
    own |= {
        file: text for file, text in storage.write(product).sources.items() if file not in beside
    }
    accelerator = npu.accelerator if npu else None
    if bare and accelerator and accelerator.start_template:
        _check_wiring(product.layout)
        own["npu.c"] = product.render(accelerator.__module__, accelerator.start_template, npu=npu)
    kernels = [t.kernel for t in product.program.tasks if isinstance(t.kernel, OffloadedKernel)]
    context = {
        "library": f"{name}_model" if name in _RESERVED_TARGETS else name,
        "sources": [file for file in beside if file.endswith((".c", ".cc"))],
        "own_sources": [file for file in own if file.endswith(".c")],
        "flags": list(target.flags) if target.features else [],
        "machine": _machine(product.toolchain, product.layout),
        "bare": bare,
        "npu": npu,
        "starts_npu": "npu.c" in own,
        "driver_settings": accelerator.cmake_settings if accelerator else {},
        "driver": find_driver(product.extras.driver) if product.extras.driver else None,
        "definitions": dict.fromkeys(each for k in kernels for each in k.driver_definitions),
        "needs_address": product.program.external and product.options.compat and not placed,
    }
    templates = {
        "CMakeLists.txt": "library.cmake",
        "project/CMakeLists.txt": "project.cmake",
        "project/main.c": "main.c",
    }
    if bare:
        templates |= {f"project/{each}": each for each in ("startup.c", "image.ld", "arm.cmake")}
    files = {path: product.render(__name__, each, **context) for path, each in templates.items()}
    return Files(editable=files | {f"project/{file}": text for file, text in own.items()})


def _check_driver(product: Product) -> None:
    npu = npu_of(product.program)
    if "driver_status" in product.program.fields and not product.extras.driver:
        needed = f"the driver of {npu.name}" if npu else product.toolchain.target.library
        raise InputError(
            f"--project must link {needed}, which nnkiln does not have",
            "Say where it is with --driver: a library, a C file, or a CMake project.",
        )


def _check_wiring(layout: Layout | None) -> None:
    assert layout
    if layout.board.npu_address is None or layout.board.npu_interrupt is None:
        raise InputError(
            f"--project must start the NPU, and the file of {layout.board.name} does not say how",
            "Add its npu_address and npu_interrupt.",
        )


def _emulated_layout(product: Product) -> Layout:
    """On the first of QEMU's boards that runs the code and has room, the same core preferred."""
    program, target, npu = product.program, product.toolchain.target, npu_of(product.program)
    boards = [b for b in all_boards() if b.qemu and runs_on(target, find_target(b.target))]
    boards = [board for board in boards if npu is None or carries(board, npu)]
    if not boards:
        raise InputError(
            f"--project needs to know the memories of your {npu.name if npu else target.name}",
            "Add --board, with a name from `nnkiln boards` or your own file.",
        )
    boards.sort(key=lambda board: board.target != target.name)
    layouts = [lay_out(board, program) for board in boards]
    for layout in layouts:
        if not layout.overflowing:
            return layout
    raise overflow(layouts[0], program, product.options)


def _machine(toolchain: Toolchain, layout: Layout | None) -> list[str]:
    """The board's own core where it takes the same kernels, as an M55 does for an M85."""
    target = toolchain.target
    if target.arm is None or layout is None:
        return []
    cores = (each for each in all_targets() if each.name == layout.board.target)
    arm = next((each.arm for each in cores if each.kernels == target.kernels), None) or target.arm
    unit = [f"-mfpu={arm.fpu}"] if arm.fpu and toolchain.float_abi != "soft" else []
    return ["-mthumb", f"-mcpu={arm.cpu}", f"-mfloat-abi={toolchain.float_abi}", *unit]
