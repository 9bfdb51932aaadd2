"""From a model and the user's choices to a build."""

from __future__ import annotations

import os
import warnings
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from nnkiln.api.build import Build
from nnkiln.api.model import Model, StrPath
from nnkiln.backend import compiler
from nnkiln.backend.stages import Groups, compile_groups, refuse_with_groups
from nnkiln.execute.toolchains import find_toolchain
from nnkiln.execute.toolchains.commands import split_words
from nnkiln.export.fitting import choose_target, fit
from nnkiln.export.tvmc import make_artifacts
from nnkiln.export.tvmc.request import read_request
from nnkiln.passes.streaming import over_window
from nnkiln.support.errors import CheckError, InputError
from nnkiln.support.names import check_memory_names, check_model_name, suggest_name
from nnkiln.support.options import Compat, FloatAbi, Goal, Memory, Options
from nnkiln.support.progress import announce
from nnkiln.support.sizes import parse_size
from nnkiln.targets.boards import find_board
from nnkiln.targets.npus import find_npu


def compile(
    model: Model,
    target: str | None = None,
    *,
    board: StrPath | None = None,
    name: str | None = None,
    optimize: Goal = "speed",
    ram_budget: int | str | None = None,
    memories: Mapping[str, int | str] | Iterable[tuple[str, int | str]] = (),
    iso_c: bool = False,
    stream: int | None = None,
    groups: Groups | None = None,
    group_targets: Mapping[int, str] | None = None,
    user_inputs: bool = False,
    user_outputs: bool = False,
    separate_io: bool = False,
    weights_file: bool = False,
    self_test: bool = False,
    compat: Compat | None = None,
    npu: str | None = None,
    npu_flags: str | Sequence[str] = (),
    vela_config: StrPath | None = None,
    vela_system_config: str | None = None,
    vela_memory_mode: str | None = None,
    cc: StrPath | None = None,
    float_abi: FloatAbi | None = None,
    cflags: str | Sequence[str] = (),
) -> Build:
    """Generate C for `target`, or raise CheckError if it cannot fit the RAM allowed.

    `board` is a name or a TOML file. `target` defaults to the board's, and otherwise to `host`.
    `memories` gives names and sizes, fastest first. A size is in bytes, or text such as "48K".
    With `stream`, the inputs of the build and of its `model` are so many new time steps.
    `groups` cuts the model into so many layer groups, or maps layers to groups. `group_targets`
    gives some of them another target.
    `npu` names an accelerator, and `target` then takes the layers that it leaves. `npu_flags` and
    the `vela_` options go to its vendor's compiler.
    `cc`, `float_abi` and `cflags` do not change the C: they say how to build it, for a library
    or a run. The default is the bundled zig.
    """
    if not isinstance(model, Model):
        raise InputError("compile takes a model, not its path", "Use compile(nnkiln.load(path)).")
    hardware = None if board is None else find_board(board)
    core = choose_target(target, hardware)
    if compat not in (None, "ll_aton"):
        raise InputError(f"there is no interface {compat!r} for --compat", "Choose ll_aton.")
    if optimize not in get_args(Goal):
        raise InputError(f"cannot optimize for {optimize!r}", "Choose speed, ram or flash.")
    regions = list(memories.items() if isinstance(memories, Mapping) else memories)
    check_memory_names([region for region, _ in regions])
    flags = split_words(npu_flags, "--npu-flags") if isinstance(npu_flags, str) else npu_flags
    options = Options(
        name=suggest_name(model.path.stem) if name is None else check_model_name(name),
        optimize=optimize,
        ram_budget=None if ram_budget is None else parse_size(ram_budget, "the RAM budget"),
        memories=tuple(
            Memory(region, parse_size(size, f"the memory {region}")) for region, size in regions
        ),
        iso_c=iso_c,
        stream=stream,
        user_inputs=user_inputs,
        user_outputs=user_outputs,
        separate_io=separate_io,
        weights_file=weights_file,
        self_test=self_test,
        compat=compat,
        npu=None if npu is None else find_npu(npu).name,
        npu_flags=tuple(flags),
        vela_config=None if vela_config is None else os.fspath(vela_config),
        vela_system_config=vela_system_config,
        vela_memory_mode=vela_memory_mode,
    )
    toolchain = find_toolchain(core, None if cc is None else os.fspath(cc), float_abi, cflags)
    announce(f"Compiling {model.path.name} for {core.name}")
    try:
        if stream is not None:
            model = Model(model.path, over_window(model.graph, stream))
        if groups is not None or group_targets:
            refuse_with_groups(board=board)
            groups = 1 if groups is None else groups
            grouped = compile_groups(model.graph, core, options, groups, group_targets or {})
            return Build(model, options, toolchain, grouped)
        generate = partial(compiler.generate, model.graph, core)
        options, program, layout = fit(generate, options, hardware)
    except (InputError, CheckError) as error:
        raise type(error)(f"{model.path}: {error.summary}", *error.details) from error
    return Build(model, options, toolchain, program, layout)


def tvmc_compile(arguments: Mapping[str, object] | Namespace) -> list[Path]:
    """Do what `nnkiln tvmc compile` does, given TI's ModelMaker's arguments; give the paths.

    The keys are the command's options, with hyphens or underscores, and `FILE` is the model.
    """
    given = vars(arguments) if isinstance(arguments, Namespace) else arguments
    made = make_artifacts(read_request(given))
    for warning in made.warnings:
        warnings.warn(warning, stacklevel=2)
    return list(made.paths)
