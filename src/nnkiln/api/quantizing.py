"""From a model and samples to an integer TFLite file."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from nnkiln.api.compiling import compile
from nnkiln.api.model import Model, StrPath
from nnkiln.apps.samples import Data, Numbers, Preprocessing
from nnkiln.apps.samples.labels import read_labels
from nnkiln.apps.vision.task import read_calibration
from nnkiln.export.fitting import choose_target
from nnkiln.export.layout import lay_out
from nnkiln.ir import Graph
from nnkiln.quantizer import Outcome, Quantizer, TradeOff, check_destination
from nnkiln.quantizer.flash import Size
from nnkiln.quantizer.selection import Keep, parse_keep
from nnkiln.quantizer.settings import MAX_ERROR, Settings, parse_error
from nnkiln.report.documents import Document
from nnkiln.report.quantization import quantization_document
from nnkiln.support.errors import InputError
from nnkiln.support.options import ActivationType, EdgeType, Estimator, Resize, WeightType
from nnkiln.support.saving import replace_files
from nnkiln.support.sizes import parse_size
from nnkiln.targets.boards import Board, find_board


@dataclass(frozen=True)
class Quantized:
    """An integer TFLite file, and what it cost in accuracy."""

    model: Model
    """The original."""
    outcome: Outcome = field(repr=False)
    _quantizer: Quantizer = field(repr=False)
    _flash: Document | None = field(repr=False)

    @property
    def content(self) -> bytes:
        return self.outcome.content

    def report(self) -> Document:
        """Give each layer's error, worst first, the edges' scales, and any warnings."""
        return quantization_document(self.model.path, self.outcome, self._flash)

    def trade_offs(self) -> tuple[TradeOff, ...]:
        """List models with fewer and fewer bits, by their `flash_bytes` and `error`."""
        if not self._flash:
            raise InputError("sizes depend on the core", "Give a target or a board to quantize.")
        return self._quantizer.trade_offs()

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
    flash_budget: int | str | None = None,
    target: str | None = None,
    board: StrPath | None = None,
) -> Quantized:
    """Quantize a float model, with ranges from `data`: a file, a folder, or samples.

    With `labels`, a file or a class number for each sample, the report gives the accuracy before
    and after. `edges` is the type of the inputs and outputs; by default, that of the activations.

    If the error is large, the layers that cause it are raised to 16 bits or floats, and so are the
    edges unless `edges` is given. An output that is still more than `max_error` wrong raises
    CheckError. `keep` fixes layers' precision, as in `{"0-1": "float", 7: "int16"}`.

    With a `flash_budget` and a `target`, or with a `board`, weights get fewer bits until the
    compiled model fits. The model may then be an int8 one. `keep` fixes bits too, as "int4".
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
    flash = _Flash.of(model, target, board, flash_budget)
    sizer = flash.size if flash else None
    quantizer = Quantizer(model.graph, str(model.path), samples, classes, settings, sizer)
    outcome = quantizer.outcome(str(flash))
    return Quantized(model, outcome, quantizer, flash.document(outcome) if flash else None)


@dataclass(frozen=True)
class _Flash:
    """Where the model is to run, and how much flash it may take there."""

    path: Path
    target: str
    board: Board | None
    budget: int | None
    given: StrPath | None
    """The board, as the user named it."""

    @classmethod
    def of(
        cls, model: Model, target: str | None, board: StrPath | None, budget: int | str | None
    ) -> _Flash | None:
        size = None if budget is None else parse_size(budget, "the flash budget")
        if target is None and board is None:
            if size is None:
                return None
            raise InputError(
                "--flash-budget needs to know the core, since the code takes flash too",
                "Add --target or --board. See `nnkiln targets` and `nnkiln boards`.",
            )
        found = None if board is None else find_board(os.fspath(board))
        return cls(model.path, choose_target(target, found).name, found, size, board)

    def __str__(self) -> str:
        places = [f"{self.budget:,} bytes of flash on {self.target}"] if self.budget else []
        places += [f"the flash of {self.board.name}"] if self.board else []
        return " and ".join(places)

    def size(self, graph: Graph) -> Size:
        program = compile(Model(self.path, graph), self.target, optimize="flash").program
        excesses = [program.flash_bytes - self.budget] if self.budget else []
        if self.board:
            layout = lay_out(self.board, program)
            banks = {part.bank for part in (*layout.find("code"), *layout.find("weights"))}
            excesses += [layout.used(bank, arena=False) - bank.room for bank in banks]
        layers, seen = Counter[int](), set[object]()
        for task in program.tasks:
            own = {key: size for key, size in task.footprint.constants.items() if key not in seen}
            seen.update(own)
            layers.update(dict.fromkeys(task.step.node.layers[-1:], sum(own.values())))
        return Size(program.flash_bytes, max(excesses, default=0), layers)

    def document(self, outcome: Outcome) -> Document:
        """Compile the result as the user will, which proves that it fits."""
        model = Model(self.path, outcome.graph)
        report = compile(model, self.target, board=self.given, flash_budget=self.budget).report()
        return {
            "target": self.target,
            "board": self.board and self.board.name,
            "budget": self.budget,
            **{key: report[key] for key in ("flash_bytes", "ram_bytes", "estimated_cycles")},
            "least_flash_bytes": outcome.least_flash_bytes,
            "full_flash_bytes": outcome.full_flash_bytes,
        }
