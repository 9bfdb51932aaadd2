"""Tree ensembles, in the two forms that `ai.onnx.ml` has."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.formats.network import Value, apply, where
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.formats.onnx.operators.classical import (
    TRANSFORMS,
    class_labels,
    classified,
    numbers,
    plus,
    post_transform,
    rows_of,
    transformed,
)
from nnkiln.formats.onnx.schemas import CLASSICAL
from nnkiln.ir.ops.classical import NAN_KEY, TreeEnsemble, order_keys

_MODES = tuple(f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
"""Both are in the order in which the newer form numbers them."""

Votes = Sequence[tuple[int, float]]
"""A leaf's targets and weights."""


@dataclass(frozen=True)
class _Branch:
    mode: str
    feature: int
    value: float
    nan_is_true: bool
    children: tuple[Hashable, Hashable]
    """If its test holds, and if not."""


Nodes = Mapping[Hashable, _Branch | Votes]
"""Each key is what a message calls the node."""


def _columns(layer: Layer, *names: str) -> list[tuple[Any, ...]]:
    """Attributes side by side. The rule for NaN may be left out."""
    columns: list[Sequence[Any]] = []
    for name in names:
        kind = np.float64 if name.endswith(("values", "weights", "splits")) else np.int64
        text = isinstance(layer[name], list) and name == "nodes_modes"
        column = layer[name] if text else numbers(layer, name, kind).tolist()
        columns.append([0] * len(columns[0]) if "missing" in name and not column else column)
        if len(columns[-1]) != len(columns[0]):
            raise ValueError(f"it has {len(columns[0])} {names[0]} but {len(column)} {name}")
    return list(zip(*columns, strict=True))


def _listed_trees(layer: Layer, role: str) -> tuple[Nodes, list[Hashable]]:
    """The older form, in which each tree's first node is its root."""

    def key(tree: int, node: int) -> str:
        return f"node {node} of tree {tree}"

    votes: dict[Hashable, list[tuple[int, float]]] = defaultdict(list)
    names = (f"{role}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    for tree, node, target, weight in _columns(layer, *names):
        votes[key(tree, node)].append((target, weight))
    nodes: dict[Hashable, _Branch | Votes] = {}
    roots: dict[int, Hashable] = {}
    fields = ("treeids", "nodeids", "modes", "featureids", "values", "missing_value_tracks_true")
    columns = _columns(layer, *(f"nodes_{n}" for n in (*fields, "truenodeids", "falsenodeids")))
    for tree, node, mode, feature, value, nan_is_true, true, false in columns:
        if (name := key(tree, node)) in nodes:
            raise ValueError(f"it has {name} twice")
        if mode != "LEAF" and mode not in _MODES[:-1]:
            raise ValueError(f"{name} has the unknown mode {mode[:40]!r}")
        roots.setdefault(tree, name)
        branch = _Branch(mode, feature, value, nan_is_true, (key(tree, true), key(tree, false)))
        nodes[name] = votes[name] if mode == "LEAF" else branch
    if missing := next((name for name in votes if name not in nodes), None):
        raise ValueError(f"it has a weight for {missing}, which is missing")
    return nodes, list(roots.values())


def _indexed_trees(layer: Layer) -> tuple[Nodes, list[Hashable]]:
    """The newer form. A test of membership becomes a chain of tests of equality."""
    leaves = enumerate(_columns(layer, "leaf_targetids", "leaf_weights"))
    nodes: dict[Hashable, _Branch | Votes] = {f"leaf {n}": [vote] for n, vote in leaves}
    members = iter(numbers(layer, "membership_values").tolist())
    fields = ("modes", "featureids", "splits", "missing_value_tracks_true")
    sides = ("trueleafs", "truenodeids", "falseleafs", "falsenodeids")
    columns = _columns(layer, *(f"nodes_{name}" for name in (*fields, *sides)))
    for number, (code, feature, value, nan_is_true, *ends) in enumerate(columns):
        true, false = (f"{'leaf' if ends[n] else 'node'} {ends[n + 1]}" for n in (0, 2))
        mode, name = _numbered(_MODES, code, "mode"), f"node {number}"
        if mode == "BRANCH_MEMBER":
            mode, value = "BRANCH_EQ", next(members, math.nan)
            while not math.isnan(value) and not math.isnan(other := next(members, math.nan)):
                link = f"{name}, link {len(nodes)}"
                nodes[link] = _Branch(mode, feature, other, False, (true, false))
                false = link
        nodes[name] = _Branch(mode, feature, value, nan_is_true, (true, false))
    return nodes, [f"node {root}" for root in layer["tree_roots"]]


def _numbered(names: Sequence[str], code: int, what: str) -> str:
    if not 0 <= code < len(names):
        raise ValueError(f"it has the unknown {what} {code}")
    return names[code]


def _visits(nodes: Nodes, roots: Sequence[Hashable]) -> dict[Hashable, float]:
    """For each node that can be reached, the branches that a row passes from there, on average."""
    visits: dict[Hashable, float] = {}
    waiting, entered = list(roots), set[Hashable]()
    while waiting:
        if (name := waiting[-1]) not in nodes:
            raise ValueError(f"a tree leads to {name}, which is missing")
        node = nodes[name]
        children = node.children if isinstance(node, _Branch) else ()
        if not (unseen := [child for child in children if child not in visits]):
            visits[waiting.pop()] = sum((1 + visits[child]) / 2 for child in children)
        elif name in entered:
            raise ValueError(f"a tree has a cycle through {name}")
        else:
            entered.add(name)
            waiting += unseen
    return visits


def _threshold(test: _Branch) -> np.float32:
    """A float64 is rounded as the features are, so that one which equals it still does.

    But one with few bits is the mean of two float32 features, as scikit-learn's are. That is
    rounded to the side where it splits every float32 as before.
    """
    nearest = np.float32(test.value)
    side = {"LEQ": -1, "GT": -1, "LT": 1, "GTE": 1}.get(test.mode.removeprefix("BRANCH_"), 0)
    short = (math.frexp(test.value)[0] * 2**40).is_integer()
    if short and side * (test.value - float(nearest)) > 0:
        return np.float32(np.nextafter(nearest, np.float32(side * math.inf)))
    return nearest


def _ensemble(nodes: Nodes, roots: Sequence[Hashable], scores: int, how: str) -> TreeEnsemble:
    """Every test becomes "at most" or "equal", and leaves that vote alike become one."""
    if not roots or scores < 1:
        raise ValueError("it has no trees, or no targets")
    visits = _visits(nodes, roots)
    branches = {name: node for name in visits if isinstance(node := nodes[name], _Branch)}
    places = {name: place for place, name in enumerate(branches)}
    votes: list[tuple[int, float, bool]] = []
    leaves: dict[Votes, int] = {}
    nothing = {"SUM": 0.0, "MIN": math.inf, "MAX": -math.inf}[how]
    for name in visits:
        if isinstance(leaf := nodes[name], _Branch):
            continue
        if outside := [target for target, _ in leaf if not 0 <= target < scores]:
            raise ValueError(f"{name} votes for target {outside[0]}, but there are {scores}")
        cast = tuple(vote for vote in leaf if vote[1] != nothing) or ((0, nothing),)
        if cast not in leaves:
            leaves[cast] = len(branches) + len(votes)
            votes += [(*vote, n == len(cast)) for n, vote in enumerate(cast, start=1)]
        places[name] = leaves[cast]

    tests = list(branches.values())

    def among(*modes: str) -> Any:
        return np.array([test.mode.removeprefix("BRANCH_") in modes for test in tests], bool)

    keys = order_keys(np.array([_threshold(test) for test in tests]))
    # Against a threshold of NaN, "at most" never holds, and nor does what would be its opposite.
    never = keys == NAN_KEY
    swapped = among("NEQ") | (among("GT", "GTE") & ~never)
    nan_is_true = np.array([test.nan_is_true for test in tests], bool) | among("NEQ")
    children = np.array([[places[n] for n in test.children] for test in tests], int).reshape(-1, 2)
    targets, weights, last = map(np.array, zip(*votes, strict=True))
    return TreeEnsemble(
        roots=np.array([places[root] for root in roots]),
        features=np.array([test.feature for test in tests], int),
        thresholds=np.where(never, -NAN_KEY, keys - among("LT", "GTE")),
        exact=among("EQ", "NEQ"),
        nan_first=nan_is_true ^ swapped,
        children=np.where(swapped[:, None], children[:, ::-1], children),
        targets=targets,
        weights=weights.astype(np.float32),
        last=last,
        scores=scores,
        combination=how,
        visits=sum(visits[root] for root in roots),
    )


def _scores(layer: Layer, nodes: Nodes, roots: Sequence[Hashable], count: int, how: str) -> Value:
    op, x = _ensemble(nodes, roots, count, how.replace("AVERAGE", "SUM")), rows_of(layer)
    scores = Value.of(x.network, x.network.add(op, [x.laid()])[0])
    if how in ("MIN", "MAX"):
        return where(apply("ABS", scores).equals(math.inf), 0, scores)
    return scores / len(roots) if how == "AVERAGE" else scores


def read_regressor(layer: Layer) -> Value:
    how = layer.choice("aggregate_function", *_AGGREGATES)
    scores = _scores(layer, *_listed_trees(layer, "target"), layer.get("n_targets", 1), how)
    return transformed(plus(scores, layer, "base_values"), post_transform(layer))


def read_classifier(layer: Layer) -> list[Value]:
    """Of two classes, exporters give weights to one alone, and mean the second."""
    (nodes, roots), classes = _listed_trees(layer, "class"), class_labels(layer).size
    if classes != 2 or set(layer.get("class_ids", ())) not in ({0}, {1}):
        scores = _scores(layer, nodes, roots, classes, "SUM")
        return classified(layer, plus(scores, layer, "base_values"))
    single = {
        name: node if isinstance(node, _Branch) else [(0, weight) for _, weight in node]
        for name, node in nodes.items()
    }
    score = _scores(layer, single, roots, 1, "SUM") + numbers(layer, "base_values")[-1:].sum()
    signed = post_transform(layer) == "LOGISTIC" or (numbers(layer, "class_weights") < 0).any()
    return classified(layer, score, bool(signed))


def read_ensemble(layer: Layer) -> Value:
    how = _numbered(_AGGREGATES, layer["aggregate_function"], "aggregate_function")
    scores = _scores(layer, *_indexed_trees(layer), layer.get("n_targets", 1), how)
    return transformed(scores, _numbered(TRANSFORMS, layer["post_transform"], "post_transform"))


IMPORTERS: dict[str, Importer] = {
    f"{CLASSICAL}.TreeEnsemble": read_ensemble,
    f"{CLASSICAL}.TreeEnsembleClassifier": read_classifier,
    f"{CLASSICAL}.TreeEnsembleRegressor": read_regressor,
}
