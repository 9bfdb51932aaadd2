"""Build files for the model's folder, and a CMake project that runs the self-test."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.execute.toolchains import Toolchain
from nnkiln.export.fitting import overflow, runs_on
from nnkiln.export.layout import Layout, lay_out
from nnkiln.export.wrappers import Wrappers
from nnkiln.support.errors import InputError
from nnkiln.targets import Target, all_targets, find_target
from nnkiln.targets.boards import all_boards

_RESERVED_TARGETS = {"all", "clean", "depend", "help", "install", "package", "test", "run"}
_RESERVED_TARGETS |= {"debug", "general", "optimized", "m", "c", "gcc", "edit_cache", "preinstall"}
"""Names that mean something else to CMake or to a linker."""


def project_files(wrappers: Wrappers, toolchain: Toolchain) -> dict[str, str]:
    """Give the files that the user may go on to edit, by their paths within the model's folder."""
    if any(task.kernel.fallible for task in wrappers.program.tasks):
        raise InputError(
            "--project cannot link the NPU's driver, or a vendor's library",
            "Use --self-test, and call it from a project that has it.",
        )
    if wrappers.options.compat and wrappers.options.weights_file and wrappers.layout is None:
        raise InputError(
            "--project does not know where the LL_ATON calls would find the weights file",
            "Add --board, such as --board mps3-an547.",
        )
    program, target, beside = wrappers.program, toolchain.target, wrappers.files
    bare = target.arm is not None
    if bare and wrappers.layout is None:
        wrappers = replace(wrappers, layout=_emulated_layout(wrappers, target))
    own = {} if wrappers.options.self_test else wrappers.self_test()
    own |= {name: text for name, text in wrappers.storage().items() if name not in beside}
    flags = list(target.flags) if target.features else []
    name = program.name
    context = {
        "library": f"{name}_model" if name in _RESERVED_TARGETS else name,
        "sources": [file for file in (*program.files, *beside) if file.endswith(".c")],
        "own_sources": [file for file in own if file.endswith(".c")],
        "flags": flags,
        "machine": _machine(toolchain, wrappers.layout),
        "bare": bare,
    }
    templates = {
        "CMakeLists.txt": "library.cmake",
        "zephyr/module.yml": "zephyr.yml",
        "zephyr/CMakeLists.txt": "zephyr.cmake",
        "project/CMakeLists.txt": "project.cmake",
        "project/main.c": "main.c",
    }
    if bare:
        templates |= {f"project/{each}": each for each in ("startup.c", "image.ld", "arm.cmake")}
    return {
        **{path: wrappers.render(template, **context) for path, template in templates.items()},
        **{f"project/{file}": text for file, text in own.items()},
    }


def _emulated_layout(wrappers: Wrappers, target: Target) -> Layout:
    """On the first of QEMU's boards that runs the code and has room, the same core preferred."""
    boards = [b for b in all_boards() if b.qemu and runs_on(target, find_target(b.target))]
    boards.sort(key=lambda board: board.target != target.name)
    layouts = [lay_out(board, wrappers.program) for board in boards]
    for layout in layouts:
        if not layout.overflowing:
            return layout
    raise overflow(layouts[0], wrappers.program, wrappers.options)


def _machine(toolchain: Toolchain, layout: Layout | None) -> list[str]:
    """The board's own core where it takes the same kernels, as an M55 does for an M85."""
    target = toolchain.target
    if target.arm is None or layout is None:
        return []
    cores = (each for each in all_targets() if each.name == layout.board.target)
    arm = next((each.arm for each in cores if each.kernels == target.kernels), None) or target.arm
    unit = [f"-mfpu={arm.fpu}"] if arm.fpu and toolchain.float_abi != "soft" else []
    return ["-mthumb", f"-mcpu={arm.cpu}", f"-mfloat-abi={toolchain.float_abi}", *unit]
