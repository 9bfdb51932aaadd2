"""From a model and the user's choices to a build."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nnkiln import export
from nnkiln.api.build import Build
from nnkiln.api.edges import change_edges, float_edge_notices
from nnkiln.api.model import Model
from nnkiln.backend.codegen.program import Program
from nnkiln.backend.stages import generate_program
from nnkiln.execute.toolchains import find_toolchain
from nnkiln.export.conflicts import Case, check_conflicts
from nnkiln.export.fitting import choose_target, fit
from nnkiln.export.remedies import Misfit
from nnkiln.export.tvmc import make_artifacts
from nnkiln.export.tvmc.request import read_request
from nnkiln.ir import Graph
from nnkiln.passes.streaming import over_window
from nnkiln.support.declarations import from_keywords
from nnkiln.support.errors import CheckError, FitError, InputError
from nnkiln.support.names import suggest_name
from nnkiln.support.options import Options
from nnkiln.support.progress import announce
from nnkiln.targets.boards import Board, find_board
from nnkiln.targets.npus import find_npu


def compile(model: Model, target: str | None = None, **keywords: Any) -> Build:
    """Generate C for `target`, or raise CheckError if it cannot fit the memory allowed.

    `target` defaults to the board's, and otherwise to `host`. The keywords are the options of
    `nnkiln compile --help`, with underscores. A size is in bytes, or text such as "48K".
    `memories` maps names to sizes, fastest first, and `group_targets` groups to targets.
    `groups` is a number, or maps layers to groups.
    With `stream`, the inputs of the build and of its `model` are so many new time steps. Those
    and the outputs also follow `input_type`, `output_type` and `input_layout`.
    `cc`, `float_abi` and `cflags` do not change the C: they say how to build it, for a library
    or a run.
    """
    if not isinstance(model, Model):
        raise InputError("compile takes a model, not its path", "Use compile(nnkiln.load(path)).")
    options = from_keywords(Options, keywords)
    board = None if options.board is None else find_board(options.board)
    options = replace(
        options,
        name=suggest_name(model.path.stem) if keywords.get("name") is None else options.name,
        board=board.name if board else None,
        npu=None if options.npu is None else find_npu(options.npu).name,
    )
    if not isinstance(options.groups, int | None) and options.layer_groups is None:
        options = replace(options, groups=None, layer_groups=keywords["groups"])
    core = choose_target(target, board)
    check_conflicts(Case(model.graph, core, options))
    toolchain = find_toolchain(core, options.cc, options.float_abi, options.cflags)
    announce(f"Compiling {model.path.name} for {core.name}")

    def graph_for(options: Options) -> Graph:
        graph = change_edges(model.graph, options)
        return graph if options.stream is None else over_window(graph, options.stream)

    def attempt(options: Options, board: Board | None = board) -> Program:
        return fit(
            partial(generate_program, graph_for(options), core), export.prepare(options), board
        )[1]

    try:
        graph = graph_for(options)
        generate = partial(generate_program, graph, core)
        options, program, layout = fit(generate, export.prepare(options), board)
    except FitError as error:
        least = replace(
            options, optimize=error.memory, ram_budget=None, flash_budget=None, memories=()
        )
        remedies = Misfit(model.path.name, error, options, attempt(least, None), attempt).remedies()
        raise CheckError(f"{model.path}: {error.summary}", *error.details, *remedies) from error
    except (InputError, CheckError) as error:
        raise type(error)(f"{model.path}: {error.summary}", *error.details) from error
    if notices := tuple(float_edge_notices(program)):
        graph = replace(graph, notices=graph.notices + notices)
    any_core = target is None and not (board or options.npu or options.group_targets)
    retarget = partial(compile, model, **keywords) if any_core else None
    return Build(
        replace(model, graph=graph), options, toolchain, program, layout, _retarget=retarget
    )


def tvmc_compile(arguments: Mapping[str, object] | Namespace) -> list[Path]:
    """Do what `nnkiln tvmc compile` does, given TI's ModelMaker's arguments; give the paths.

    The keys are the command's options, with hyphens or underscores, and `FILE` is the model.
    """
    given = vars(arguments) if isinstance(arguments, Namespace) else arguments
    made = make_artifacts(read_request(given), partial(warnings.warn, stacklevel=4))
    for warning in made.warnings:
        warnings.warn(warning, stacklevel=2)
    return list(made.paths)
