"""Calibrate a float graph, and write it in the lowest precisions that keep its error small."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from nnkiln.apps.samples import Samples
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.quantizer import notices
from nnkiln.quantizer.calibration import calibrate
from nnkiln.quantizer.conversion import Converter
from nnkiln.quantizer.evaluation import (
    Comparison,
    OutputError,
)
from nnkiln.quantizer.front_end import find_front_end
from nnkiln.quantizer.normalization import use_unit_lengths
from nnkiln.quantizer.notices import Raised
from nnkiln.quantizer.outputs import find_mixtures, split_outputs
from nnkiln.quantizer.precision import Choices, Planner, Precision, only_moves
from nnkiln.quantizer.raising import LARGE_ERROR, Search
from nnkiln.quantizer.settings import Settings
from nnkiln.quantizer.writing import Written, write_model
from nnkiln.support.errors import CheckError
from nnkiln.support.progress import announce

_SEARCH_WORK, _FEWEST_TRIALS = 4e10, 24


@dataclass(frozen=True)
class Result:
    written: Written
    raised: tuple[Raised, ...]
    warnings: tuple[str, ...]


class FloatQuantizer:
    def __init__(
        self, real: Graph, samples: Samples, settings: Settings, kept: Mapping[int, str]
    ) -> None:
        statistics = calibrate(real, samples, settings, find_front_end(real))
        if settings.activations == "int8":
            given, real = real, use_unit_lengths(real, statistics.histograms)
            if real is not given:
                statistics = calibrate(real, samples, settings, find_front_end(real))
        mixtures = find_mixtures(real, statistics.peaks, settings)
        if mixtures and settings.split_outputs:
            real = split_outputs(real, mixtures)
            statistics = calibrate(real, samples, settings, find_front_end(real))
            mixtures = find_mixtures(real, statistics.peaks, settings)
        self.real, self._settings, self.mixtures = real, settings, mixtures
        self._front_end = find_front_end(real)
        self._converter = Converter(real, statistics, settings)
        self._planner = Planner(real, settings, self._floats(), kept, self._converter.ties.layers)
        self.comparison = Comparison(real, samples, mixtures)
        self._tried: dict[tuple[Precision, ...], tuple[Written, list[OutputError]]] = {}

    def _floats(self) -> Set[Node | Tensor]:
        """The front end and its edges, and whatever holds values that integers cannot."""
        real, found = self.real, set[Node | Tensor](self._front_end)
        found.update(t for node in self._front_end for t in (*node.inputs, *node.outputs))
        for tensor in self._converter.needs[Precision.INT8].unbounded():
            if error := self._converter.statistics.infinities.get(tensor):
                raise error
            found.update([tensor, *real.consumers.get(tensor, ())])
            found.update([real.producers[tensor]] if tensor in real.producers else [])
        return found

    def quantize(self, source: str) -> Result:
        announce("Quantizing the weights")
        planner, limit = self._planner, self._settings.max_error
        _, before = self._try(planner.choices)
        trials = max(int(_SEARCH_WORK / self.comparison.trial_work), _FEWEST_TRIALS)
        search = Search(planner.choices, planner.fixed, self._measure, trials)
        # Whoever asks for 4-bit weights has traded accuracy for size already.
        goal = limit if self._settings.weights == "int4" else min(limit, LARGE_ERROR)
        raising = search.raise_until(goal, limit)
        written, errors = self._try(raising.choices)
        raised = notices.describe_parts(self.real, written.plan, raising.effects)
        if max(each.error for each in errors) > limit:
            raise self._too_wrong(source, errors, search, raising.choices)
        worst = max(each.severity for each in before)
        if raised and worst <= LARGE_ERROR and not _has_integers(written):
            raise CheckError(
                notices.verdict(source, self.real, before, limit),
                f"To meet that, every layer would have to be float: {notices.listed(raised)}.",
                "Allow more with --max-error, or compile the float model as it is.",
            )
        warnings = [
            *notices.data_warnings(self.real, self._converter.statistics),
            *notices.raising_warnings(raised, worst),
            *notices.float_warnings(self.real, written.plan, self._front_end),
            *(notices.mixture_notice(each, self._settings) for each in self.mixtures),
            *notices.portability_warnings(written.lacking),
        ]
        return Result(written, tuple(raised), tuple(warnings))

    def _try(self, choices: Choices) -> tuple[Written, list[OutputError]]:
        """The first result and the latest are remembered."""
        if (key := tuple(choices.values())) not in self._tried:
            written = write_model(self._converter, self._planner, choices)
            self._tried = dict(list(self._tried.items())[:1])
            self._tried[key] = written, self.comparison.output_errors(written.graph)
        return self._tried[key]

    def _measure(self, choices: Choices, brief: bool) -> float:
        if brief:
            written = write_model(self._converter, self._planner, choices)
            errors = self.comparison.output_errors(written.graph, brief)
        else:
            _, errors = self._try(choices)
        return max(each.severity for each in errors)

    def _too_wrong(
        self, source: str, errors: Sequence[OutputError], search: Search, choices: Choices
    ) -> CheckError:
        parts = [p for p in choices if p in self._planner.fixed and choices[p] < Precision.FLOAT]
        parts = parts or [part for part in choices if choices[part] < Precision.FLOAT]
        effects = search.causes(parts, choices, self._settings.max_error / 2 / max(len(parts), 1))
        causes = notices.describe_parts(self.real, self._planner.plan(choices), effects)
        causes.sort(key=lambda each: -each.effect)
        details = [
            f"In {each.precision}, {each} alone makes an error of {100 * each.effect:.3g}%."
            for each in causes[:3]
        ]
        details += [
            f"The {notices.mixture_notice(each, self._settings)}." for each in self.mixtures
        ]
        held = ["--edges"] * bool(self._settings.edges) + ["--keep"] * bool(self._settings.keep)
        freeing = f"Leave out {' or '.join(held)}, so that precision can rise where it must. "
        return CheckError(
            notices.verdict(source, self.real, errors, self._settings.max_error),
            *details,
            freeing * bool(held) + "A larger --max-error accepts the result.",
        )


def _has_integers(written: Written) -> bool:
    nodes = written.plan.nodes
    return any(nodes[node] < Precision.FLOAT for node in nodes if not only_moves(node))
