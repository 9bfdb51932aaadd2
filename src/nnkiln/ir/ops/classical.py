"""What classical models need beyond a network's layers: decision trees, and libsvm's coupling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor

NAN_KEY = 2**31 - 1
COMBINATIONS = {"SUM": (np.add, 0.0), "MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}
"""How votes are combined, and what a score starts from."""


def order_keys(reals: Array) -> Array:
    """Integers that compare as these floats do, so that trees need no FPU. NaN is the greatest."""
    bits = np.ascontiguousarray(reals, np.float32).view(np.int32)
    size = bits & 0x7FFFFFFF
    return np.where(size > 0x7F800000, NAN_KEY, np.where(bits < 0, -size, size)).astype(np.int32)


@dataclass(frozen=True, eq=False)
class TreeEnsemble(Operator):
    """From rows of float32 features to rows of scores.

    A place below the number of branches is a branch. Any other, less that number, is the first of
    a leaf's votes. No path comes back to a branch that it has left.
    """

    name = "TREE_ENSEMBLE"

    roots: Array
    features: Array
    thresholds: Array
    """As `order_keys`. A feature at or below its threshold takes the first child."""
    exact: Array
    """For each branch, whether only the threshold itself does."""
    nan_first: Array
    children: Array
    """Two places for each branch."""
    targets: Array
    weights: Array
    last: Array
    """For each vote, whether it ends its leaf."""
    scores: int
    combination: str
    visits: float
    """How many branches a row passes, if every branch is an even chance."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        rows, count = inputs[0].shape
        if (outside := self.features[(self.features < 0) | (self.features >= count)]).size:
            raise ValueError(f"a tree reads feature {outside[0]}, but the input has {count}")
        return ((rows, self.scores),)

    def effort(self, node: Node) -> float:
        return node.inputs[0].shape[0] * self.visits

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        keys, (combine, start) = order_keys(values[0]), COMBINATIONS[self.combination]
        places = np.tile(self.roots, (len(keys), 1))
        while (going := np.nonzero(places < len(self.features)))[0].size:
            at = places[going]
            key, threshold = keys[going[0], self.features[at]], self.thresholds[at]
            first = np.where(self.exact[at], key == threshold, key <= threshold)
            first |= (key == NAN_KEY) & self.nan_first[at]
            places[going] = self.children[at, 1 - first]
        # In the order of the trees, so that sums round as they do in C.
        firsts, ends = places.ravel() - len(self.features), np.flatnonzero(self.last)
        counts = ends[np.searchsorted(ends, firsts)] + 1 - firsts
        votes = np.repeat(firsts + counts - counts.cumsum(), counts) + np.arange(counts.sum())
        rows = np.repeat(np.arange(firsts.size) // len(self.roots), counts)
        scores = np.full(node.output.shape, start, np.float32)
        combine.at(scores, (rows, self.targets[votes]), self.weights[votes])
        return (scores,)


@dataclass(frozen=True)
class PairwiseCoupling(Operator):
    """From the chance that each class beats each later one, to each class's probability.

    It is Wu, Lin and Weng's second method, stopped where libsvm stops it.
    """

    name = "PAIRWISE_COUPLING"

    classes: int

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return ((inputs[0].shape[0], self.classes),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.array([self._couple(row) for row in values[0]], np.float32),)

    def _couple(self, chances: Array) -> Array:
        count = self.classes
        beats, pairs = np.zeros((count, count)), np.triu_indices(count, 1)
        beats[pairs], beats[pairs[::-1]] = chances, 1 - chances
        form = np.diag((beats**2).sum(0)) - beats * beats.T
        shares = np.full(count, 1 / count)
        for _ in range(100):
            if not np.abs(form @ shares - shares @ form @ shares).max() >= 0.005 / count:
                break
            for n in range(count):
                shares[n] += (shares @ form @ shares - form[n] @ shares) / form[n, n]
                shares /= shares.sum()
        return shares
