"""Tree ensembles as tables that one loop walks, and the coupling of an SVM's probabilities."""

from __future__ import annotations

import numpy as np

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.portable.routines import RoutineKernel
from nnkiln.backend.kernels.syntax import literal
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.ir import Array
from nnkiln.ir.ops.classical import COMBINATIONS, PairwiseCoupling, TreeEnsemble
from nnkiln.targets import Target

_UPDATES = {
    "SUM": "*score + weight",
    "MIN": "weight < *score ? weight : *score",
    "MAX": "weight > *score ? weight : *score",
}


def _narrowest(values: Array, dtype: type | None = None) -> Array:
    """C has no empty arrays."""
    filled = values if values.size else np.zeros(1, values.dtype)
    return filled.astype(dtype or np.min_scalar_type(int(filled.max())))


class Trees(RoutineKernel[TreeEnsemble]):
    """A branch takes 7 to 16 bytes, and each vote of a distinct leaf 5 or 6."""

    computes = TreeEnsemble
    stack_bytes = 160

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self._rows, self._features = step.node.inputs[0].shape
        self.scratch_bytes = 4 * self._features

    def cost(self, rows: int) -> Cost:
        op = self.meaning
        votes = len(op.roots) * len(op.last) / op.last.sum()
        return self._rows * Cost(12 * (self._features + op.visits + votes + len(op.roots)))

    def write(self, unit: Unit, rows: int) -> list[str]:
        op, tests, first = self.meaning, self.meaning.features, "key <= threshold"
        # A flag costs a bit of each test only in a model that has use for it.
        flags = 0
        if op.exact.any():
            tests, flags = tests << 1 | op.exact, 1
            first = "(test & 1 ? key == threshold : key <= threshold)"
        if op.nan_first.any():
            tests = op.features << flags + 1 | op.nan_first << flags | op.exact
            first, flags = f"{first} || (key == INT32_MAX && (test & {1 << flags}))", flags + 1
        places = _narrowest(np.append(op.roots, op.children))
        tables = {
            "places": places,
            "tests": _narrowest(tests),
            "thresholds": _narrowest(op.thresholds, np.int32),
            "targets": _narrowest(op.targets << 1 | op.last),
            "weights": op.weights,
        }
        # Where a char has 16 bits, `constant` widens bytes to int16_t.
        types = {
            f"{name}_type": unit.dialect.type(tables[name].dtype)
            for name in ("places", "tests", "targets")
        }
        function = unit.library(
            "tree_ensemble",
            **types,
            rows=self._rows,
            features=self._features,
            scores=op.scores,
            trees=len(op.roots),
            branches=len(op.features),
            feature=f"test >> {flags}" if flags else "test",
            first=first,
            start=literal(COMBINATIONS[op.combination][1]),
            update=_UPDATES[op.combination],
        )
        return self.call(function, "scratch", *(unit.constant(*each) for each in tables.items()))


class Coupling(RoutineKernel[PairwiseCoupling]):
    computes = PairwiseCoupling
    scratch_type = "float"
    stack_bytes = 200

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        self.scratch_bytes = 4 * self.meaning.classes * (self.meaning.classes + 1)

    def cost(self, rows: int) -> Cost:
        return Cost(100 * self.meaning.classes * self.step.output.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        count, classes = self.step.node.output.shape
        return self.call(unit.library("couple_pairs", rows=count, classes=classes), "scratch")


KERNELS = (Trees, Coupling)
