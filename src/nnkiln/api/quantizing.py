"""From a float model and samples to an integer TFLite file."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from nnkiln.api.model import Model, StrPath
from nnkiln.apps.samples import Data, Numbers, Preprocessing
from nnkiln.apps.samples.labels import read_labels
from nnkiln.apps.vision.task import read_calibration
from nnkiln.quantizer import Outcome, check_destination, quantize_graph
from nnkiln.quantizer.selection import Keep, parse_keep
from nnkiln.quantizer.settings import MAX_ERROR, Settings, parse_error
from nnkiln.report.documents import Document
from nnkiln.report.quantization import quantization_document
from nnkiln.support.errors import InputError
from nnkiln.support.options import ActivationType, EdgeType, Estimator, Resize, WeightType
from nnkiln.support.saving import replace_files


@dataclass(frozen=True)
class Quantized:
    """An integer TFLite file, and what it cost in accuracy."""

    model: Model
    """The float model."""
    outcome: Outcome = field(repr=False)

    @property
    def content(self) -> bytes:
        return self.outcome.content

    def report(self) -> Document:
        """Give each layer's error, worst first, the edges' scales, and any warnings."""
        return quantization_document(self.model.path, self.outcome)

    def save(self, path: StrPath) -> None:
        check_destination(Path(path), self.model.path)
        replace_files(Path(path).parent, {Path(path).name: self.content})


def quantize(
    model: Model,
    data: Data,
    *,
    labels: StrPath | ArrayLike | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    resize: Resize = "stretch",
    ranges: Estimator = "mse",
    activations: ActivationType = "int8",
    weights: WeightType = "int8",
    edges: EdgeType | None = None,
    bias_correction: bool = True,
    split_outputs: bool = False,
    max_error: float | str = MAX_ERROR,
    keep: Keep | None = None,
) -> Quantized:
    """Quantize a float model, with ranges from `data`: a file, a folder, or samples.

    With `labels`, a file or a class number for each sample, the report gives the accuracy before
    and after. `edges` is the type of the inputs and outputs; by default, that of the activations.

    If the error is large, the layers that cause it are raised to 16 bits or floats, and so are the
    edges unless `edges` is given. An output that is still more than `max_error` wrong raises
    CheckError. `keep` fixes layers' precision, as in `{"0-1": "float", 7: "int16"}`.
    """
    if not isinstance(model, Model):
        raise InputError("quantize takes a model, not its path", "Load it with nnkiln.load first.")
    settings = Settings(
        ranges,
        activations,
        weights,
        edges,
        bias_correction,
        split_outputs,
        parse_error(max_error),
        parse_keep(keep),
    )
    samples = read_calibration(
        data, model.path, model.graph, Preprocessing.parse(mean, std, resize)
    )
    classes = None if labels is None else read_labels(labels, samples)
    return Quantized(
        model, quantize_graph(model.graph, str(model.path), samples, classes, settings)
    )
