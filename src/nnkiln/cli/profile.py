"""The command that measures a model, on one target or on several side by side."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import nnkiln
from nnkiln.cli.build_options import Npu
from nnkiln.cli.options import Builders, comparing
from nnkiln.cli.output import (
    Html,
    Json,
    TimeStamps,
    check_page_options,
    present,
    save_page,
    working,
)
from nnkiln.cli.port import DEFAULT_BAUD, Baud, Port
from nnkiln.cli.samples import open_samples
from nnkiln.support.errors import InputError, NnkilnError

if TYPE_CHECKING:
    from nnkiln.report.documents import Document


@comparing
def profile(
    builders: Builders,
    source: Annotated[
        Path | None,
        typer.Option(
            "--input", "-i", metavar="X.npy", help="Measure its first sample, not a random one."
        ),
    ] = None,
    trade_offs: Annotated[
        bool,
        typer.Option(
            "--trade-offs", help="Also list the plans that trade cycles for RAM and flash."
        ),
    ] = False,
    npu: Npu = None,
    converted: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Also profile this copy, converted for an NPU."),
    ] = None,
    html: Html = None,
    time_stamps: TimeStamps = None,
    port: Port = None,
    baud: Baud = DEFAULT_BAUD,
    as_json: Json = False,
) -> None:
    """Measure instructions, cycles, RAM and flash. Repeat --target or --board to compare."""
    from nnkiln.report.profiles import show_profile

    def measure(build: "nnkiln.Build") -> "Document":
        sample = next(iter(open_samples(source, build.model))) if source else ()
        with working():
            report = build.report(build.profile(*sample, port=port, baud=baud))
            if port is not None:
                report |= {"port": port, "toolchain": None}
            if trade_offs:
                report["trade_offs"] = [asdict(plan) for plan in build.trade_offs()]
            if html:
                save_page(html, build, report, time_stamps, sample)
        return report

    check_page_options(html, time_stamps)
    if converted or (npu and len(builders) > 1):
        builders = _without_and_with_npu(builders, npu, converted)
    first, *others = builders.values()
    if not others:
        present(measure(first()), as_json, show_profile)
    elif html or port is not None:
        raise InputError(f"{'--html' if html else '--port'} takes one target or board at a time")
    else:
        _compare(builders, measure, as_json)


def _without_and_with_npu(builders: Builders, npu: str | None, converted: Path | None) -> Builders:
    from nnkiln.ir.ops.offloaded import Offloaded
    from nnkiln.targets.npus import all_npus, find_npu

    name, changes = find_npu(npu).name if npu else "NPU", {}
    if converted:
        changes["model"] = model = nnkiln.load(converted)
        if not any(isinstance(node.op, Offloaded) for node in model.graph.nodes):
            raise InputError(f"{converted} has not been converted for an NPU")
    alone = dict.fromkeys(["npu", "npu_flags", *(o for each in all_npus() for o in each.options)])
    targets = {label or "default": make for label, make in builders.items()}
    return {label: partial(make, **alone) for label, make in targets.items()} | {
        f"{label} + {name}": partial(make, **changes) for label, make in targets.items()
    }


def _compare(
    builders: Builders, measure: Callable[["nnkiln.Build"], "Document"], as_json: bool
) -> None:
    """Show the targets that work, and then fail as the first of any others did.

    That an NPU's compiler is absent is no failure: most users cannot have every vendor's tools.
    """
    from nnkiln.backend.partition import MissingCompilerError
    from nnkiln.report.comparison import comparison_document, show_comparison

    results: dict[str, Document | NnkilnError] = {}
    for label, make in builders.items():
        try:
            results[label] = measure(make())
        except NnkilnError as error:
            results[label] = error
    failures = [each for each in results.values() if isinstance(each, NnkilnError)]
    if len(failures) < len(results):
        present(comparison_document(results), as_json, show_comparison)
        failures = [each for each in failures if not isinstance(each, MissingCompilerError)]
    if failures:
        raise failures[0]
