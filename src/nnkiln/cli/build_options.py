"""The options that every command that compiles takes."""

from pathlib import Path
from typing import Annotated

import typer

import nnkiln
from nnkiln.support.errors import InputError
from nnkiln.support.options import Compat, FloatAbi, Goal

Npu = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Offload to this NPU; the target takes the other layers."),
]


def build_model(
    model: "nnkiln.Model",
    target: str | None = None,
    board: Annotated[
        str | None,
        typer.Option(metavar="NAME_OR_FILE", help="Fit this board's memories: `nnkiln boards`."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The prefix of every file and C symbol. By default, from the model's file name.",
        ),
    ] = None,
    optimize: Annotated[Goal, typer.Option(help="What to spend least of.")] = "speed",
    ram_budget: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Use the fastest plan whose arena, context and stack fit in this."
        ),
    ] = None,
    memory: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SIZE",
            help="A RAM that the arena may use, such as dtcm=64K. Repeat it, fastest first.",
        ),
    ] = None,
    iso_c: Annotated[
        bool, typer.Option("--iso-c", help="Strict ISO C, with no assembly or intrinsics.")
    ] = False,
    stream: Annotated[
        int | None,
        typer.Option(
            metavar="HOP",
            help="Slide over time: take HOP new steps a run, and compute only what they change.",
        ),
    ] = None,
    groups: Annotated[
        int | None,
        typer.Option(metavar="N", help="Cut the model into N layer groups of balanced cost."),
    ] = None,
    layer_groups: Annotated[
        str | None,
        typer.Option(metavar="MAP", help="Set the groups by hand, as in 5-9=2,10-=3."),
    ] = None,
    group_target: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP=TARGET", help="Give a group its own target. Repeat it."),
    ] = None,
    user_inputs: Annotated[
        bool,
        typer.Option(
            "--user-inputs",
            "--no-inputs-allocation",
            help="Read the inputs from your own buffers, outside the arena.",
        ),
    ] = False,
    user_outputs: Annotated[
        bool,
        typer.Option(
            "--user-outputs",
            "--no-outputs-allocation",
            help="Write the outputs to your own buffers, outside the arena.",
        ),
    ] = False,
    separate_io: Annotated[
        bool,
        typer.Option("--separate-io", help="Keep inputs whole, and apart from the outputs."),
    ] = False,
    weights_file: Annotated[
        bool,
        typer.Option("--weights-file", help="Put the weights in a file, for external flash."),
    ] = False,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Add NAME_self_test, a known-answer check.")
    ] = False,
    compat: Annotated[
        Compat | None,
        typer.Option(help="Add ST's LL_ATON calls, which run on the CPU."),
    ] = None,
    npu: Npu = None,
    npu_flags: Annotated[
        list[str] | None,
        typer.Option(metavar="FLAGS", help="More options for Vela, or for NXP's converter."),
    ] = None,
    vela_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own configuration for Vela.")
    ] = None,
    vela_system_config: Annotated[
        str | None, typer.Option(metavar="NAME", help="Vela's --system-config.")
    ] = None,
    vela_memory_mode: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Vela's --memory-mode. By default, Shared_Sram."),
    ] = None,
    cc: Annotated[
        str | None,
        typer.Option(metavar="COMPILER", help="Build with this GCC or Clang, not the bundled zig."),
    ] = None,
    float_abi: Annotated[
        FloatAbi | None, typer.Option(help="Your firmware's -mfloat-abi. By default, hard.")
    ] = None,
    cflags: Annotated[
        list[str] | None,
        typer.Option(metavar="FLAGS", help='More options for the C compiler, such as "-Os -g".'),
    ] = None,
) -> "nnkiln.Build":
    if groups is not None and layer_groups is not None:
        raise InputError("--groups and --layer-groups both choose the groups", "Give one of them.")
    return nnkiln.compile(
        model,
        target,
        board=board,
        name=name,
        optimize=optimize,
        ram_budget=ram_budget,
        memories=[_split_memory(text) for text in memory or ()],
        iso_c=iso_c,
        stream=stream,
        groups=groups if layer_groups is None else layer_groups,
        group_targets=dict(map(_split_group_target, group_target or ())),
        user_inputs=user_inputs,
        user_outputs=user_outputs,
        separate_io=separate_io,
        weights_file=weights_file,
        self_test=self_test,
        compat=compat,
        npu=npu,
        npu_flags=" ".join(npu_flags or ()),
        vela_config=vela_config,
        vela_system_config=vela_system_config,
        vela_memory_mode=vela_memory_mode,
        cc=cc,
        float_abi=float_abi,
        cflags=" ".join(cflags or ()),
    )


def _split_group_target(text: str) -> tuple[int, str]:
    number, _, target = text.partition("=")
    if not (number.strip().isdecimal() and target):
        raise InputError(
            f"--group-target takes GROUP=TARGET, not {text!r}",
            "For example: --group-target 2=cortex-m4",
        )
    return int(number), target


def _split_memory(text: str) -> tuple[str, str]:
    name, equals, size = text.partition("=")
    if not equals:
        raise InputError(
            f"--memory takes NAME=SIZE, not {text!r}", "For example: --memory dtcm=64K"
        )
    return name.strip(), size
