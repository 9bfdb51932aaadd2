"""Tell the user what a quantization did that they might not expect, or why it failed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from nnkiln.formats.reading import layer_label
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.layers import source_layers
from nnkiln.quantizer.calibration import Statistics
from nnkiln.quantizer.evaluation import OutputError
from nnkiln.quantizer.outputs import Mixture
from nnkiln.quantizer.precision import Part, Plan, Precision, is_real, only_moves
from nnkiln.quantizer.raising import LARGE_ERROR
from nnkiln.quantizer.settings import Settings
from nnkiln.support.names import quoted

_MOST_NAMED = 5


@dataclass(frozen=True)
class Raised:
    kind: str
    """The layer's operator, or "input" or "output"."""
    index: int
    name: str
    precision: str
    effect: float
    """The error that it made at the outputs before."""

    def __str__(self) -> str:
        role = self.kind if self.kind in ("input", "output") else "layer"
        return f"{role} {layer_label(self.index, self.name)}"


def describe_parts(graph: Graph, plan: Plan, effects: Mapping[Part, float]) -> list[Raised]:
    """In the order of running."""

    def edges(role: str, tensors: Sequence[Tensor]) -> Iterator[Raised]:
        for index, t in enumerate(tensors):
            if t in effects:
                yield Raised(role, index, t.name, plan.edges[t].label, effects[t])

    found = list(edges("input", graph.inputs))
    for layer in source_layers(graph):
        if layer.index in effects:
            precision = min(plan.nodes[node] for node in layer.nodes if not only_moves(node))
            facts = layer.output.name, precision.label, effects[layer.index]
            found.append(Raised(layer.operator, layer.index, *facts))
    return [*found, *edges("output", graph.outputs)]


def listed(parts: Sequence[Raised]) -> str:
    more = f" and {len(parts) - _MOST_NAMED} more" * (len(parts) > _MOST_NAMED)
    return ", ".join(map(str, parts[:_MOST_NAMED])) + more


def raising_warnings(raised: Sequence[Raised], before: float) -> Iterator[str]:
    for precision in ("int16", "float"):
        if parts := [each for each in raised if each.precision == precision]:
            yield f"raised to {precision}, since the error was {before:.0%}: {listed(parts)}"


def data_warnings(graph: Graph, statistics: Statistics) -> Iterator[str]:
    for tensor in filter(is_real, graph.inputs):
        if not statistics.histograms[tensor].greatest:
            yield f"input {quoted(tensor.name)} is 0 in every sample, so the ranges are guesses"


def float_warnings(graph: Graph, plan: Plan, front_end: Set[Node]) -> Iterator[str]:
    left = [
        node
        for node in graph.nodes
        if plan.nodes[node] is Precision.FLOAT and any(map(is_real, node.inputs))
    ]
    if numbers := [index for node in left if node in front_end for index in node.layers]:
        yield f"the front end, in layers {min(numbers)} to {max(numbers)}, stays in floats"
    left = [node for node in left if node not in front_end]
    computing = [node for node in left if not only_moves(node)]
    names = Counter(node.op.name for node in (computing if computing or numbers else left))
    if names:
        counts = ", ".join(f"{count} {name}" for name, count in sorted(names.items()))
        yield f"these layers stay in floats, which an NPU leaves to the CPU: {counts}"


def mixture_notice(mixture: Mixture, settings: Settings) -> str:
    advice = "give --split-outputs" if not settings.split_outputs else "give --edges float"
    return (
        f"output {quoted(mixture.output.name)} mixes ranges along axis {mixture.axis}, with values "
        f"of up to {mixture.small:.3g} beside others of up to {mixture.large:.3g}; for a scale "
        f"that suits each, {advice}"
    )


def verdict(source: str, graph: Graph, errors: Sequence[OutputError], limit: float) -> str:
    error, name = max((e.error, t.name) for e, t in zip(errors, graph.outputs, strict=True))
    return (
        f"{source}: output {quoted(name)} would be {100 * error:.3g}% wrong, "
        f"and --max-error is {100 * limit:.3g}%"
    )


def error_warnings(graph: Graph, errors: Sequence[OutputError]) -> Iterator[str]:
    for tensor, each in zip(graph.outputs, errors, strict=True):
        if each.error > LARGE_ERROR:
            yield f"output {quoted(tensor.name)} is {each.error:.0%} wrong"


def portability_warnings(lacking: Sequence[str]) -> list[str]:
    warning = f"only LiteRT and nnkiln run this file: TFLite Micro lacks {', '.join(lacking)}"
    return [warning] if lacking else []
