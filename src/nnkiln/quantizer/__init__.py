"""Turn a graph into an integer TFLite file, and measure what that costs in accuracy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

from nnkiln.apps.samples import Samples
from nnkiln.formats.reading import UnsupportedError, layer_label
from nnkiln.formats.tflite import micro
from nnkiln.formats.tflite.container import is_as_written
from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.passes.constant_channels import fold_constant_channels
from nnkiln.passes.invariants import run_passes
from nnkiln.quantizer import notices
from nnkiln.quantizer.batches import steps_of
from nnkiln.quantizer.decoding import split_decoding
from nnkiln.quantizer.evaluation import (
    Accuracy,
    Comparison,
    LayerError,
    OutputError,
    check_labels,
    predict_classes,
)
from nnkiln.quantizer.flash import Candidate, Fitter, Sizer
from nnkiln.quantizer.from_float import FloatQuantizer
from nnkiln.quantizer.holdout import FEWEST_SAMPLES, HeldOut, hold_out, judge
from nnkiln.quantizer.narrowing import Narrower
from nnkiln.quantizer.notices import Raised
from nnkiln.quantizer.outputs import Mixture
from nnkiln.quantizer.preparation import is_quantized, prepare
from nnkiln.quantizer.refitting import FULL_WIDTH, can_narrow, width_of
from nnkiln.quantizer.selection import WIDTHS, kept_layers
from nnkiln.quantizer.settings import Settings
from nnkiln.quantizer.writing import InexpressibleError, Written, round_trip
from nnkiln.support.errors import CheckError, InputError
from nnkiln.support.progress import counted
from nnkiln.support.stamps import check_replaceable

_SHARES = (0, 1 / 3, 1 / 2, 2 / 3, 5 / 6, 1)
"""The trade-offs save these shares of what 2 bits would, as 8, 6, 5, 4, 3 and 2 bits do."""


@dataclass(frozen=True)
class LayerWeights:
    index: int
    name: str
    operator: str
    weights: int
    bits: int
    bytes: int | None
    """With its biases and scales, as compiled for the target, if there is one."""


@dataclass(frozen=True)
class TradeOff:
    """As a budget, `flash_bytes` gives about this model."""

    flash_bytes: int
    mean_bits: float
    error: float
    agreement: float | None
    accuracy: float | None


@dataclass(frozen=True)
class Outcome:
    content: bytes
    graph: Graph
    """As read back from `content`."""
    settings: Settings
    samples: int
    layers: tuple[LayerError, ...]
    output_errors: tuple[float, ...]
    raised: tuple[Raised, ...]
    accuracy: Accuracy | None
    warnings: tuple[str, ...]
    weights: tuple[LayerWeights, ...] = ()
    """Like the rest below, only if widths were to be chosen or fixed."""
    held_out: HeldOut | None = None
    least_flash_bytes: int | None = None
    full_flash_bytes: int | None = None
    """The least for the model with no weights narrowed but those that the user fixed."""


def check_destination(path: Path, model: Path) -> None:
    if path.suffix.lower() != ".tflite":
        raise InputError(f"cannot save the model as {path}", "Give a name that ends in .tflite.")
    if path.resolve() == model.resolve():
        raise InputError(f"saving to {path} would replace the original", "Choose another name.")
    check_replaceable(path, lambda old: is_as_written(old.read_bytes()))


class Quantizer:
    """`source` names the model in messages. With a `sizer`, weights are narrowed until it fits."""

    def __init__(
        self,
        graph: Graph,
        source: str,
        samples: Samples,
        labels: Array | None,
        settings: Settings,
        sizer: Sizer | None = None,
    ) -> None:
        if not len(samples):
            raise InputError(
                "there are no samples to calibrate with", "Give 100 or so typical inputs."
            )
        self._kept = kept_layers(graph, settings.keep)
        graph, self._decoding = split_decoding(graph)
        if self._decoding.nodes:
            settings = replace(settings, split_outputs=False)
        if labels is not None:
            check_labels(graph, labels)
        self._original, self._source, self._samples, self._labels = graph, source, samples, labels
        self._settings, self._sizer = settings, sizer and (lambda g: sizer(self._decoding.after(g)))
        self._narrows = bool(sizer) or any(
            WIDTHS.get(k, FULL_WIDTH) < FULL_WIDTH for k in self._kept.values()
        )
        self._calibration, self._held = (
            hold_out(samples, graph) if self._narrows else (samples, None)
        )
        self._written: Written | None = None
        self._mixtures: Sequence[Mixture] = ()
        self._raised: tuple[Raised, ...] = ()
        self._warnings: tuple[str, ...] = ()
        with _explaining(source):
            if self._narrows and is_quantized(graph):
                _check_for_quantized(source, settings)
                self._reference = graph
                self._comparison = Comparison(graph, samples, ())
            else:
                self._from_float()

    def _from_float(self) -> None:
        try:
            real = prepare(self._original, self._settings)
        except InputError as error:
            raise InputError(f"{self._source}: {error.summary}", *error.details) from None
        except (ValueError, UnsupportedError) as error:
            raise InexpressibleError(error) from None
        quantizer = FloatQuantizer(real, self._calibration, self._settings, self._kept)
        result = quantizer.quantize(self._source)
        self._written, self._raised, self._warnings = result.written, result.raised, result.warnings
        self._reference, self._mixtures = quantizer.real, quantizer.mixtures
        self._comparison = quantizer.comparison
        if self._held:
            self._comparison = Comparison(quantizer.real, self._samples, quantizer.mixtures)

    def outcome(self, budget: str = "") -> Outcome:
        """`budget` says in a message what the model had to fit."""
        if not self._narrows:
            assert self._written
            return self._measured(self._written.content, self._written.graph)
        with _explaining(self._source):
            best = self._fitter.fit()
        if best.size.excess > 0:
            raise self._too_large(best, budget)
        outcome = self._measured(best.content, best.graph)
        return replace(
            outcome,
            weights=tuple(self._weights(best)),
            held_out=self._judge(best.graph),
            least_flash_bytes=best.size.flash_bytes if self._sizer else None,
            full_flash_bytes=self._fitter.widest.size.flash_bytes if self._sizer else None,
        )

    def trade_offs(self) -> tuple[TradeOff, ...]:
        """Largest first. They are judged on the samples that were held out, if any were."""
        found: dict[int, TradeOff] = {}
        for each in counted("Trying size", self._fitter.trade_offs(_SHARES), len(_SHARES)):
            layers = list(self._weights(each))
            bits = sum(w.bits * w.weights for w in layers) / max(sum(w.weights for w in layers), 1)
            held = self._judge(each.graph)
            error = held.error if held else max(e.error for e in self._errors(each.graph))
            accuracy = held.accuracy.after if held and held.accuracy else None
            agreement = held.agreement if held else None
            point = TradeOff(each.size.flash_bytes, bits, error, agreement, accuracy)
            found.setdefault(point.flash_bytes, point)
        return tuple(found[size] for size in sorted(found, reverse=True))

    def _errors(self, graph: Graph) -> list[OutputError]:
        return self._comparison.output_errors(graph)

    def _measured(self, content: bytes, graph: Graph) -> Outcome:
        errors, limit, accuracy = self._errors(graph), self._settings.max_error, None
        if max(each.error for each in errors) > limit:
            raise self._too_wrong(errors)
        if self._labels is not None:
            classes = predict_classes(self._original, graph, self._samples)
            accuracy = Accuracy.of(classes, self._labels)
        warnings = [*self._warnings, *notices.error_warnings(graph, errors)]
        if self._narrows and not self._held:
            warnings.append(
                f"{len(self._samples)} samples are too few to keep some out of calibration, so "
                f"the errors may be too low; give at least {FEWEST_SAMPLES}, and better 100"
            )
        written = self._written and replace(self._written, graph=graph)
        outcome = Outcome(
            content,
            graph,
            self._settings,
            len(self._samples),
            tuple(self._comparison.layer_errors(written) if written else ()),
            tuple(each.error for each in errors),
            self._raised,
            accuracy,
            tuple(warnings),
        )
        return self._decoded(outcome) if self._decoding.nodes else outcome

    def _decoded(self, outcome: Outcome) -> Outcome:
        with _explaining(self._source):
            content, whole = round_trip(self._decoding.after(outcome.graph))
        lacking = dict.fromkeys(filter(None, map(micro.lacking, self._decoding.nodes)))
        return replace(
            outcome,
            content=content,
            graph=whole,
            output_errors=self._decoding.errors(outcome.output_errors),
            warnings=(*outcome.warnings, *notices.portability_warnings(tuple(lacking))),
        )

    @cached_property
    def _fitter(self) -> Fitter:
        """Constant channels go first, since rounding could bring them back to life."""
        integer = self._written.graph if self._written else self._original
        _, graph = round_trip(run_passes(integer, [fold_constant_channels]))
        narrower = Narrower(graph, steps_of(self._calibration), len(self._calibration))
        fixed: dict[Tensor, int] = {}
        for node, source in self._sources(graph).items():
            for bits in (
                WIDTHS[self._kept[n]] for n in source.layers if self._kept.get(n) in WIDTHS
            ):
                if can_narrow(node):
                    fixed[node.inputs[1]] = bits
                elif bits < FULL_WIDTH:
                    label = layer_label(source.layers[-1], source.name)
                    raise InputError(
                        f"layer {label} cannot have {bits}-bit weights",
                        "Only convolutions and dense layers with int8 weights can.",
                    )
        return Fitter(narrower, fixed, self._sizer)

    def _sources(self, graph: Graph) -> Mapping[Node, Node]:
        """For each node with weights, the source model's. Writing keeps their number and order."""
        ours, theirs = (
            [n for n in g.nodes if isinstance(n.op, ops.WeightedSum)]
            for g in (graph, self._reference)
        )
        return dict(zip(ours, theirs if len(theirs) == len(ours) else ours, strict=True))

    def _weights(self, candidate: Candidate) -> Iterator[LayerWeights]:
        seen: set[Tensor] = set()
        for node, source in self._sources(candidate.graph).items():
            if (weights := node.inputs[1]).data is not None and weights not in seen:
                seen.add(weights)
                bits = (
                    width_of(weights) if weights.dtype.itemsize == 1 else 8 * weights.dtype.itemsize
                )
                nbytes = candidate.size.layers.get(node.layers[-1])
                yield LayerWeights(
                    source.layers[-1], source.name, node.op.name, weights.size, bits, nbytes
                )

    @cached_property
    def _held_comparison(self) -> Comparison:
        assert self._held
        return Comparison(self._reference, self._held, self._mixtures)

    def _judge(self, graph: Graph) -> HeldOut | None:
        if not self._held:
            return None
        return judge(self._original, graph, self._held_comparison, self._held, self._labels)

    def _too_large(self, smallest: Candidate, budget: str) -> CheckError:
        least, full = smallest.size.flash_bytes, self._fitter.widest.size.flash_bytes
        cause = "with the smallest code and the narrowest weights"
        if least == full:
            cause = "since this target packs none of the weights whose bits are free to change"
        return CheckError(
            f"{self._source} cannot fit in {budget}",
            f"The least that is possible is {least:,} bytes, {cause}.",
            "To see what each size costs in accuracy, leave out the budget and give --trade-offs."
            if least < full
            else "With external flash, compile it with --weights-file.",
        )

    def _too_wrong(self, errors: Sequence[OutputError]) -> CheckError:
        return CheckError(
            notices.verdict(self._source, self._reference, errors, self._settings.max_error),
            "The cause is the few bits that its weights are left with.",
            "Allow it more flash or more bits, or accept the result with a larger --max-error.",
            *["To see what each size costs, leave out the budget and give --trade-offs."]
            * bool(self._sizer),
        )


def _check_for_quantized(source: str, settings: Settings) -> None:
    free, usual = ("max_error", "keep"), Settings()
    given = [
        f"--{each.name.replace('_', '-')}".replace("--bias", "--no-bias")
        for each in fields(settings)
        if each.name not in free and getattr(settings, each.name) != getattr(usual, each.name)
    ]
    given += [f"--keep {layers}={kept}" for layers, kept in settings.keep if kept not in WIDTHS]
    if given:
        raise InputError(
            f"{source} is quantized already, so {given[0]} cannot apply",
            "Only the bits of its weights can change. Leave that out, or give the float model.",
        )


@contextmanager
def _explaining(source: str) -> Iterator[None]:
    try:
        yield
    except InexpressibleError as cause:
        raise InputError(
            f"{source} cannot be written as a quantized TFLite file",
            f"{cause}.",
            "Quantize part of it, with --cut-outputs or --cut-inputs.",
        ) from None
