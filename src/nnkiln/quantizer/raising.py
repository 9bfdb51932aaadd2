"""When the error is large, find the parts that cause it and raise their precision.

A part's effect is the error at the outputs when it alone is quantized. Runs of parts are tried
together, and halved only while their effect is large, so a few causes among many take few trials.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from nnkiln.quantizer.precision import Choices, Part, Precision
from nnkiln.support.progress import announce

LARGE_ERROR = 0.10
"""Below this, a classifier seldom loses more than a point or two."""
_FLOAT_EFFECT = 0.05
"""The effect in 16 bits beyond which a part takes floats, even if the error is within the limit."""
_ROUNDS = 6

Measure = Callable[[Choices, bool], float]
"""The worst output's error for these choices; on fewer samples if the second argument is true."""


@dataclass(frozen=True)
class Raising:
    choices: Choices
    effects: dict[Part, float]
    """Of each part that was raised, before it was: its own, or that of the run it was tried in."""


class Search:
    def __init__(self, start: Choices, fixed: Set[Part], measure: Measure, trials: int) -> None:
        """After about so many `trials`, runs are no longer halved."""
        self._start, self._fixed, self._measure, self._trials = start, fixed, measure, trials
        self._effects: dict[tuple[tuple[Part, Precision], ...], float] = {}

    def raise_until(self, goal: float, limit: float) -> Raising:
        """Aim at `goal`. Where 16 bits do not reach it, floats are spent freely only on `limit`."""
        choices, effects = dict(self._start), dict[Part, float]()
        error = self._measure(choices, False)
        if error > goal and self._fixed:
            floor = self._measure(self._only(list(self._fixed), choices), False)
            limit = max(limit, math.hypot(floor, limit)) if floor > limit else limit
            goal = min(math.hypot(floor, goal), limit)
        threshold = goal / 2
        for remaining in reversed(range(_ROUNDS)):
            if error <= goal:
                break
            for precision in (Precision.INT8, Precision.INT16):
                least = threshold
                if precision is Precision.INT16 and error <= limit:
                    least = max(threshold, _FLOAT_EFFECT)
                parts = [p for p in choices if choices[p] is precision and p not in self._fixed]
                causes = self.causes(parts, choices, least if remaining else -1)
                if causes and (remaining or error > limit):
                    choices |= dict.fromkeys(causes, Precision(precision + 1))
                    effects = causes | effects
                    error = self._measure(choices, False)
                if error <= min(threshold, goal):
                    break
            threshold /= 2
        return Raising(choices, effects)

    def causes(self, parts: Sequence[Part], choices: Choices, least: float) -> dict[Part, float]:
        """The parts whose effect is above `least`."""
        effect = self._effect(parts, choices) if parts else least
        if effect <= least:
            return {}
        if len(parts) == 1 or least < 0 or len(self._effects) > self._trials:
            return dict.fromkeys(parts, effect)
        half = len(parts) // 2
        return self.causes(parts[:half], choices, least) | self.causes(parts[half:], choices, least)

    def _effect(self, parts: Sequence[Part], choices: Choices) -> float:
        key = tuple((part, choices[part]) for part in parts)
        if key not in self._effects:
            announce(f"Finding the layers that cause the error: trial {len(self._effects) + 1}")
            self._effects[key] = self._measure(self._only(parts, choices), True)
        return self._effects[key]

    @staticmethod
    def _only(parts: Sequence[Part], choices: Choices) -> Choices:
        return dict.fromkeys(choices, Precision.FLOAT) | {part: choices[part] for part in parts}
