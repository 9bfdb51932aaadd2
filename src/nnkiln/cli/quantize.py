"""The command that quantizes a model."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import nnkiln
from nnkiln.cli.options import reading
from nnkiln.cli.output import Json, check_page_path, present, working
from nnkiln.cli.samples import SAMPLES_HELP, Mean, Resizing, Std, open_samples
from nnkiln.support.errors import InputError
from nnkiln.support.options import ActivationType, EdgeType, Estimator, WeightType

if TYPE_CHECKING:
    from nnkiln.report.documents import Document

_FITTING = "Fitting the flash"


@reading
def quantize(
    model: "nnkiln.Model",
    data: Annotated[
        Path, typer.Option(metavar="PATH", help=f"100 or so typical inputs. {SAMPLES_HELP}")
    ],
    destination: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.tflite", help="The file to write.")
    ],
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Each sample's class, to report the accuracy."),
    ] = None,
    mean: Mean = None,
    std: Std = None,
    resize: Resizing = "stretch",
    ranges: Annotated[
        Estimator, typer.Option(help="How the range of an 8-bit activation is estimated.")
    ] = "mse",
    activations: Annotated[
        ActivationType, typer.Option(help="int16 is more accurate, but slower and needs more RAM.")
    ] = "int8",
    weights: Annotated[
        WeightType, typer.Option(help="int4 halves the size of the weights, and costs accuracy.")
    ] = "int8",
    edges: Annotated[
        EdgeType | None,
        typer.Option(
            help="The type of the inputs and outputs. By default it is the activations', "
            "or wider if that would cause a large error."
        ),
    ] = None,
    bias_correction: Annotated[
        bool, typer.Option(help="Cancel the mean error that rounding the weights makes.")
    ] = True,
    split_outputs: Annotated[
        bool,
        typer.Option("--split-outputs", help="Split an output that mixes ranges into several."),
    ] = False,
    max_error: Annotated[
        str,
        typer.Option(
            metavar="PERCENT", help="Fail if an output's error is still larger than this."
        ),
    ] = "25%",
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LAYERS=TYPE",
            help="Fix layers, by number or name, as float, int16 or int8, or their weights as "
            "int2 to int6. For example 0,1=float or 5-9=int4.",
        ),
    ] = None,
    flash_budget: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Give weights fewer bits until the compiled model fits. It may be an int8 model.",
            rich_help_panel=_FITTING,
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target",
            "-t",
            metavar="TARGET",
            help="The core that the budget is for.",
            rich_help_panel=_FITTING,
        ),
    ] = None,
    board: Annotated[
        str | None,
        typer.Option(
            "--board",
            metavar="NAME|FILE",
            help="Fit the flash of this board.",
            rich_help_panel=_FITTING,
        ),
    ] = None,
    trade_offs: Annotated[
        bool,
        typer.Option(
            "--trade-offs", help="Also list sizes and their errors.", rich_help_panel=_FITTING
        ),
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            callback=check_page_path,
            help="Also write the report as a page. With a target, it charts size against error.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn a float model into an integer TFLite file, or fit a model into less flash."""
    from nnkiln.quantizer import check_destination
    from nnkiln.report.quantization import quantization_page, show_quantization
    from nnkiln.report.terminal import say
    from nnkiln.support.stamps import save_stamped

    if trade_offs and not (target or board):
        raise InputError(
            "--trade-offs lists sizes, which depend on the core", "Add --target or --board."
        )
    check_destination(destination, model.path)
    samples = open_samples(data, model, mean, std, resize, calibrating=True)
    with working():
        result = nnkiln.quantize(
            model,
            samples,
            labels=labels,
            ranges=ranges,
            activations=activations,
            weights=weights,
            edges=edges,
            bias_correction=bias_correction,
            split_outputs=split_outputs,
            max_error=max_error,
            keep=keep,
            flash_budget=flash_budget,
            target=target,
            board=board,
        )
        report = result.report()
        if trade_offs or (html and report["flash"]):
            report["trade_offs"] = [asdict(point) for point in result.trade_offs()]
    result.save(destination)
    if html:
        save_stamped(html, quantization_page(report).encode())

    def show(report: "Document") -> None:
        show_quantization(report)
        say(f"Wrote {report['file_bytes']:,} bytes to {destination}")

    present(report, as_json, show)
