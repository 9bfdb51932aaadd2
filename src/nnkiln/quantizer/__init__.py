"""Turn a float graph into an integer TFLite file, and measure what that costs in accuracy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nnkiln.apps.samples import Samples
from nnkiln.formats import tflite
from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir import Array, Graph
from nnkiln.quantizer.calibration import Statistics, calibrate
from nnkiln.quantizer.conversion import Conversion, convert
from nnkiln.quantizer.evaluation import (
    Accuracy,
    LayerError,
    check_labels,
    measure_accuracy,
    measure_errors,
)
from nnkiln.quantizer.outputs import Mixture, find_mixtures, split_outputs
from nnkiln.quantizer.preparation import prepare
from nnkiln.quantizer.rules import KEEPING, integer_nodes, is_real
from nnkiln.quantizer.settings import Settings
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted
from nnkiln.support.progress import announce

_WORRYING_ERROR = 0.5


@dataclass(frozen=True)
class Outcome:
    content: bytes
    graph: Graph
    """As read back from `content`."""
    settings: Settings
    samples: int
    layers: tuple[LayerError, ...]
    output_errors: tuple[float, ...]
    accuracy: Accuracy | None
    warnings: tuple[str, ...]


def quantize_graph(
    graph: Graph, source: str, samples: Samples, labels: Array | None, settings: Settings
) -> Outcome:
    """`source` names the model in messages."""
    if not len(samples):
        raise InputError("there are no samples to calibrate with", "Give 100 or so typical inputs.")
    if labels is not None:
        check_labels(graph, labels)
    try:
        real = prepare(graph, settings)
    except InputError as error:
        raise InputError(f"{source}: {error.summary}", *error.details) from None
    except (ValueError, UnsupportedError) as error:
        raise _inexpressible(source, error) from None
    statistics = calibrate(real, samples, settings)
    mixtures = find_mixtures(real, statistics.peaks, settings)
    if mixtures and settings.split_outputs:
        real = split_outputs(real, mixtures)
        statistics = calibrate(real, samples, settings)
        mixtures = find_mixtures(real, statistics.peaks, settings)
    announce("Quantizing the weights")
    conversion = convert(real, statistics, settings)
    content, written = _written(conversion, source)
    layers, errors = measure_errors(real, written, conversion.origins, samples)
    warnings = (
        *_data_warnings(real, statistics),
        *_float_warnings(real, settings),
        *(_mixture_warning(mixture, settings) for mixture in mixtures),
        *(
            f"output {quoted(tensor.name)} is {error:.0%} wrong; check --mean and --std"
            + ", or try --activations int16" * (settings.activations == "int8")
            for tensor, error in zip(written.outputs, errors, strict=True)
            if error > _WORRYING_ERROR
        ),
    )
    accuracy = None if labels is None else measure_accuracy(graph, written, samples, labels)
    return Outcome(
        content, written, settings, len(samples), tuple(layers), tuple(errors), accuracy, warnings
    )


def check_destination(path: Path, model: Path) -> None:
    if path.suffix.lower() != ".tflite":
        raise InputError(f"cannot save the model as {path}", "Give a name that ends in .tflite.")
    if path.resolve() == model.resolve():
        raise InputError(f"saving to {path} would replace the float model", "Choose another name.")


def _written(conversion: Conversion, source: str) -> tuple[bytes, Graph]:
    try:
        content = tflite.write(conversion.graph)
        return content, tflite.read(content, "the result")
    except ValueError as error:
        raise _inexpressible(source, error) from None
    except InputError as error:
        raise _inexpressible(source, error.details[0].rstrip(".")) from None


def _inexpressible(source: str, cause: Exception | str) -> InputError:
    return InputError(
        f"{source} cannot be written as a quantized TFLite file",
        f"{cause}.",
        "Quantize part of it, with --cut-outputs or --cut-inputs.",
    )


def _data_warnings(graph: Graph, statistics: Statistics) -> Iterator[str]:
    for tensor in graph.inputs:
        if statistics.extents.get(tensor) == (0, 0):
            yield f"input {quoted(tensor.name)} is 0 in every sample, so the ranges are guesses"


def _float_warnings(graph: Graph, settings: Settings) -> Iterator[str]:
    integer = integer_nodes(graph, settings)
    left = [n for n in graph.nodes if n not in integer and any(map(is_real, n.inputs))]
    names = Counter(node.op.name for node in left)
    names = Counter({name: n for name, n in names.items() if name not in KEEPING}) or names
    if names:
        listed = ", ".join(f"{count} {name}" for name, count in sorted(names.items()))
        yield f"these layers stay in floats, which an NPU leaves to the CPU: {listed}"


def _mixture_warning(mixture: Mixture, settings: Settings) -> str:
    advice = "try --activations int16" if settings.split_outputs else "give --split-outputs"
    return (
        f"output {quoted(mixture.output.name)} mixes ranges along axis {mixture.axis}: values of "
        f"up to {mixture.small:.3g} collapse beside others of up to {mixture.large:.3g}; {advice}"
    )
