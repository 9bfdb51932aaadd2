"""The commands that take a model."""

import io
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nnkiln
from nnkiln.cli import vision
from nnkiln.cli.build_options import Npu
from nnkiln.cli.options import compiling, listing, only_target, reading, saving
from nnkiln.cli.output import (
    Html,
    Json,
    TimeStamps,
    check_page_options,
    note,
    present,
    save_page,
    working,
)
from nnkiln.cli.port import DEFAULT_BAUD, Baud, Port
from nnkiln.cli.samples import SAMPLES_HELP, Mean, Resizing, Std, open_samples
from nnkiln.support.errors import InputError
from nnkiln.support.options import FILES, PICTURES
from nnkiln.support.progress import announce, counted

if TYPE_CHECKING:
    from nnkiln.report.documents import Document


@reading
def inspect(
    model: "nnkiln.Model",
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target", "-t", metavar="TARGET", help="Whose kernels to show. By default, cortex-m4."
        ),
    ] = None,
    npu: Npu = None,
    html: Html = None,
    time_stamps: TimeStamps = None,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, outputs and layers, and which would miss the tuned kernels."""
    from nnkiln.apps.vision.task import explain_outputs
    from nnkiln.backend.compiler import choose_kernels
    from nnkiln.backend.partition import survey
    from nnkiln.report.documents import model_document
    from nnkiln.report.offload import with_partition
    from nnkiln.report.summaries import show_model
    from nnkiln.report.vision import detector_document
    from nnkiln.targets import find_target

    check_page_options(html, time_stamps)
    target = only_target(targets or ["cortex-m4"])
    core = find_target(target)
    with working():
        announce("Choosing kernels")
        partition = survey(model.graph, npu)
        kernels = choose_kernels((partition or model).graph, core)
        if html:
            predicted = partition if partition and partition.predicted else None
            build = nnkiln.compile(model, target, npu=None if predicted else npu)
            save_page(html, build, with_partition(build.report(), predicted), time_stamps)
    report = model_document(model.path, model.graph, core, kernels)
    report |= detector_document(explain_outputs(model.path, model.graph))
    present(with_partition(report, partition), as_json, show_model)


@compiling
@saving
@listing(PICTURES, "preprocess frame_size resize mean std postprocess decoder labels")
def compile(
    build: "nnkiln.Build",
    extras: dict[str, Any],
    folder: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to write them.", rich_help_panel=FILES
        ),
    ] = Path("out"),
    preprocess: vision.Preprocess = None,
    frame_size: vision.FrameSize = None,
    resize: vision.Fit = None,
    mean: Mean = None,
    std: Std = None,
    postprocess: vision.Postprocess = None,
    decoder: vision.Decoder = None,
    labels: vision.Labels = None,
    as_json: Json = False,
) -> None:
    """Write a model as C, with a report of its size."""
    from nnkiln.report.folder import saving_notices
    from nnkiln.report.summaries import show_build
    from nnkiln.report.terminal import say
    from nnkiln.report.vision import show_processing
    from nnkiln.support.loading import read_json

    build = build.with_processing(
        preprocess=preprocess,
        frame_size=frame_size,
        resize=resize,
        mean=mean,
        std=std,
        postprocess=postprocess,
        decoder=decoder,
        labels=labels,
    )
    with working():
        paths = build.save(folder, **extras)
    names = [path.relative_to(folder).as_posix() for path in paths]
    if extras["package"]:
        names = list(dict.fromkeys("".join(name.partition("/")[:2]) for name in names))
    for notice in saving_notices(paths[-1]):
        note(notice)

    def show(report: "Document") -> None:
        show_build(report)
        show_processing(report)
        say(f"Wrote {', '.join(names)} to {folder}")
        if extras["lib"]:
            builder = build.toolchain.vendor or build.toolchain
            say(f"The library was built with {builder.description}.")

    present(read_json(paths[-1]), as_json, show)


@compiling
def run(
    build: "nnkiln.Build",
    source: Annotated[Path, typer.Option("--input", "-i", metavar="X.npy", help=SAMPLES_HELP)],
    destination: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="Y.npz",
            help="Save output0, output1 and so on here, instead of printing them.",
        ),
    ] = None,
    mean: Mean = None,
    std: Std = None,
    resize: Resizing = "stretch",
    port: Port = None,
    baud: Baud = DEFAULT_BAUD,
    as_json: Json = False,
) -> None:
    """Run the compiled model on your inputs. State carries from each sample to the next."""
    import numpy as np

    from nnkiln.report.documents import document
    from nnkiln.report.terminal import say
    from nnkiln.support.stamps import save_stamped

    given = open_samples(source, build.model, mean, std, resize)
    if destination:
        _check_destination(destination, source)
    with working(), build.open(port=port, baud=baud) as device:
        results = [device.run(*sample) for sample in counted("Running sample", given)]
    outputs = {
        f"output{index}": given.arrange(values)
        for index, values in enumerate(zip(*results, strict=True))
    }
    if destination:
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **outputs)
        save_stamped(destination, archive.getvalue())

    def show(_: "Document") -> None:
        for name, values in outputs.items():
            where = f" saved in {destination}" if destination else ""
            say(f"{name}: {values.dtype} {values.shape}{where}")
            if not destination:
                print(values)

    described = [
        {"name": name, "type": values.dtype.name, "shape": values.shape}
        | ({} if destination else {"values": values.tolist()})
        for name, values in outputs.items()
    ]
    summary = document(target=build.toolchain.target.name, samples=len(results), outputs=described)
    summary["warnings"] = [*build.report().get("warnings", ()), *device.warnings]
    present(summary, as_json, show)


def _check_destination(destination: Path, source: Path) -> None:
    from nnkiln.support.stamps import check_replaceable

    if destination.suffix.lower() != ".npz":
        raise InputError(
            f"cannot save the outputs as {destination}",
            "They go in a NumPy archive, so give a file name that ends in .npz.",
        )
    if destination.resolve() == source.resolve():
        raise InputError(f"saving to {destination} would replace the input", "Choose another name.")
    check_replaceable(destination, _holds_outputs)


def _holds_outputs(path: Path) -> bool:
    """Version 0.1.0 left no stamp, so its archives are known by their arrays' names."""
    import zipfile

    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        return names == [f"output{index}.npy" for index in range(len(names))]
    return False


@compiling
def verify(
    build: "nnkiln.Build",
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help=f"Also check these. {SAMPLES_HELP}")
    ] = None,
    mean: Mean = None,
    std: Std = None,
    resize: Resizing = "stretch",
    count: Annotated[
        int | None,
        typer.Option(
            min=0, max=100_000, metavar="N", help="Random inputs: 24, or fewer for a long model."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the random inputs.")] = 0,
    tolerance: Annotated[
        float,
        typer.Option(
            metavar="X",
            help="A float may differ by this times max(1, its tensor's largest magnitude). "
            "So may an NPU's integers; others must be equal.",
        ),
    ] = 1e-4,
    port: Port = None,
    baud: Baud = DEFAULT_BAUD,
    as_json: Json = False,
) -> None:
    """Check the compiled model against the reference, bit for bit."""
    from nnkiln.report.documents import verification_document
    from nnkiln.report.summaries import show_verification

    samples = open_samples(data, build.model, mean, std, resize) if data else ()
    with working():
        result = build.verify(
            samples, count=count, seed=seed, tolerance=tolerance, port=port, baud=baud
        )
    if result.passed or as_json:
        report = verification_document(build.model.path, build.toolchain, result)
        present(report, as_json, show_verification)
    if result.failure:
        raise result.failure
