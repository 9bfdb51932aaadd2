"""TI's `tvmc compile`, with its own spelling of every option."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnkiln.cli.output import Json, note, present, working

if TYPE_CHECKING:
    from nnkiln.report.documents import Document

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="The command line of TI's Neural Network Compiler for MCUs.",
)

_Fixed = Annotated[str | None, typer.Option(hidden=True)]


@app.command(epilog="It also takes everything in TI's TVMC_OPTIONS.")
def compile(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or TFLite file.")],
    target: Annotated[
        str | None,
        typer.Option(help='Such as "c, ti-npu type=soft skip_normalize=true output_int=true".'),
    ] = None,
    target_c_mcpu: Annotated[
        str | None, typer.Option(metavar="CPU", help="c28, cortex-m0plus, cortex-m33 or cortex-m4.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The library. The other files go beside it.")
    ] = Path("mod.a"),
    cross_compiler: Annotated[
        str | None,
        typer.Option(metavar="CC", help="cl2000, tiarmclang, arm-none-eabi-gcc, or zig."),
    ] = None,
    cross_compiler_options: Annotated[
        str | None, typer.Option(metavar="FLAGS", help="Its options, as one quoted argument.")
    ] = None,
    module_name: Annotated[
        str, typer.Option(metavar="NAME", help="Symbols start with tvmgen_NAME.")
    ] = "default",
    input_shapes: Annotated[
        str | None, typer.Option(help='Fix open lengths, as in "input:[1,3,128,1]".')
    ] = None,
    ti_tvmc: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="TI's own tvmc, for type=hard. By default, on the PATH."),
    ] = None,
    allow_cpu_fallback: Annotated[
        bool,
        typer.Option("--allow-cpu-fallback", help="Take type=hard, but run the model on the CPU."),
    ] = False,
    output_format: Annotated[str | None, typer.Option("--output-format", "-f", hidden=True)] = None,
    runtime: _Fixed = None,
    executor: _Fixed = None,
    executor_aot_interface_api: _Fixed = None,
    executor_aot_unpacked_api: _Fixed = None,
    # These two steer TVM's own passes, so they matter only to TI's compiler.
    pass_config: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    opt_level: Annotated[int, typer.Option("--opt-level", "-O", hidden=True)] = 3,
    as_json: Json = False,
) -> None:
    """Write mod.a, tvmgen_default.h and their C, as TI's compiler does."""
    from nnkiln.export.tvmc import make_artifacts
    from nnkiln.export.tvmc.request import read_request
    from nnkiln.report.documents import document
    from nnkiln.report.terminal import say
    from nnkiln.support.sizes import format_size

    with working():
        made = make_artifacts(read_request(context.params), note)
    program = made.program
    arena, constants = (
        (program.regions[0].size, program.constant_bytes) if program else (None, None)
    )

    def show(report: "Document") -> None:
        say(f"Wrote {', '.join(report['files'])} to {output.parent}")
        if arena is None or constants is None:
            say("TI's own compiler made them.")
        else:
            sizes = f"{format_size(constants)}, .bss.noinit.tvm {format_size(arena)}"
            say(f".rodata.tvm holds {sizes}.")

    report = document(
        files=[path.name for path in made.paths],
        arena_bytes=arena,
        constant_bytes=constants,
        warnings=list(made.warnings),
    )
    present(report, as_json, show)
