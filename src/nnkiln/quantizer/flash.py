"""Choose the widths of weights with which a model fits in flash and stays most faithful.

Only the compiler knows what a layer takes, and whether it can pack it. So sizes are learned by
compiling: with every layer as it is, with every layer at its narrowest, and then each candidate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkiln.ir import Graph, Tensor
from nnkiln.quantizer.narrowing import Narrower
from nnkiln.quantizer.refitting import WIDTHS, width_of
from nnkiln.quantizer.writing import round_trip
from nnkiln.support.progress import announce

_RESOLUTION = 4096
"""The parts into which the knapsack divides the bytes to be saved."""
_TUNINGS, _SLACK = 3, 0.005
"""So many tries may go to filling the budget to within this share."""


@dataclass(frozen=True)
class Size:
    """Of the smallest code for a model."""

    flash_bytes: int
    excess: int
    """What it takes beyond the flash that is allowed. It fits if this is not above 0."""
    layers: Mapping[int, int]
    """The constants of each layer, by its position in the file."""


Sizer = Callable[[Graph], Size]


@dataclass(frozen=True)
class Candidate:
    content: bytes
    graph: Graph
    size: Size


class Fitter:
    def __init__(
        self, narrower: Narrower, fixed: Mapping[Tensor, int], sizer: Sizer | None
    ) -> None:
        """`fixed` has the widths that the user chose. Without a `sizer`, only those change."""
        self._narrower, self._fixed, self._sizer = narrower, fixed, sizer

    @cached_property
    def widest(self) -> Candidate:
        return self._candidate(self._narrower.narrowed(self._fixed))

    @cached_property
    def narrowest(self) -> Candidate:
        return self._fit(float("inf"))

    def fit(self) -> Candidate:
        """The most faithful model that fits, or else the smallest."""
        size = self.widest.size
        if size.excess <= 0 or not self._savings:
            return self.widest
        most = sum(max(each.values()) for each in self._savings.values())
        best, needed, tried, attempt = None, float(size.excess), set(), 0
        while needed < most and (best is None or attempt < _TUNINGS):
            widths = self._widths(needed)
            needed, attempt = max(needed, self._saved(widths)), attempt + 1
            if (key := tuple(widths.values())) in tried:
                break
            tried.add(key)
            candidate = self._candidate(self._narrower.narrowed(widths))
            excess = candidate.size.excess
            if excess <= 0 and (best is None or excess > best.size.excess):
                best = candidate
            if -_SLACK * size.flash_bytes <= excess <= 0:
                break
            needed += excess * 2 ** max(attempt - _TUNINGS, 0) + _SLACK / 4 * size.flash_bytes
        return best or min(self.narrowest, self.widest, key=lambda each: each.size.flash_bytes)

    def trade_offs(self, shares: Iterable[float]) -> Iterator[Candidate]:
        """For each share of the most that could be saved, the model that saves it."""
        most = sum(max(each.values()) for each in self._savings.values())
        for share in shares:
            yield self._fit(share * most) if share and most else self.widest

    def _fit(self, needed: float) -> Candidate:
        return self._candidate(self._narrower.narrowed(self._widths(needed)))

    def _candidate(self, graph: Graph) -> Candidate:
        content, graph = round_trip(graph)
        announce("Compiling, to find the size")
        return Candidate(content, graph, self._sizer(graph) if self._sizer else Size(0, 0, {}))

    @cached_property
    def _savings(self) -> dict[Tensor, dict[int, float]]:
        """For each layer that the compiler packs, the bytes that each width saves."""
        layers, least = self._narrower.layers, WIDTHS[0]
        free = [each for each in layers if each not in self._fixed and width_of(each) > least]
        rough = self._narrower.roughly({**dict.fromkeys(free, least), **self._fixed})
        sizes = self.widest.size.layers, self._candidate(rough).size.layers
        found = {}
        for weights in free:
            before, after = (sum(s.get(n.layers[-1], 0) for n in layers[weights]) for s in sizes)
            now = width_of(weights)
            # Less than a bit a weight is no packing, but a change in something else.
            if 8 * (before - after) >= weights.size:
                each_bit = (before - after) / (now - least)
                found[weights] = {bits: each_bit * (now - bits) for bits in WIDTHS if bits < now}
        return found

    @cached_property
    def _errors(self) -> dict[Tensor, dict[int, float]]:
        return self._narrower.sensitivities(list(self._savings))

    def _saved(self, widths: Mapping[Tensor, int]) -> float:
        return sum(
            self._savings[w][bits]
            for w, bits in widths.items()
            if w in self._savings and bits in self._savings[w]
        )

    def _widths(self, needed: float) -> dict[Tensor, int]:
        """Save at least so many bytes with the least error, by dynamic programming."""
        widths = {**dict.fromkeys(self._savings, WIDTHS[0]), **self._fixed}
        if needed >= self._saved(widths):
            return widths
        amounts, unit = np.arange(_RESOLUTION + 1), max(needed, 1) / _RESOLUTION
        least, picks = np.where(amounts, np.inf, 0), []
        for weights, savings in self._savings.items():
            options = [(width_of(weights), 0, 0.0)]
            options += [(b, round(savings[b] / unit), self._errors[weights][b]) for b in savings]
            errors = [least[np.maximum(amounts - saved, 0)] + error for _, saved, error in options]
            least = np.min(errors, 0)
            picks.append((weights, options, np.argmin(errors, 0)))
        if np.isfinite(least[-1]):
            left = _RESOLUTION
            for weights, options, best in reversed(picks):
                widths[weights], saved, _ = options[best[left]]
                left = max(left - saved, 0)
        return widths
