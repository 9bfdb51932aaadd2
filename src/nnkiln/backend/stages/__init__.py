"""Cut a model into stages, which run one after another and may each have their own core.

Users know them as layer groups.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.compiler import generate
from nnkiln.backend.stages.balance import balanced
from nnkiln.backend.stages.division import count_layers, divide, in_layer_order
from nnkiln.backend.stages.joining import join
from nnkiln.backend.stages.sharing import generate_each
from nnkiln.ir import Graph
from nnkiln.passes import canonicalize_for_any_device
from nnkiln.passes.streaming import compute_increments
from nnkiln.support.errors import InputError
from nnkiln.support.layer_maps import parse_layer_map
from nnkiln.support.options import Options
from nnkiln.targets import Target, find_target

__all__ = ["balanced", "divide", "generate_program"]

MOST_GROUPS = 64


def generate_program(graph: Graph, target: Target, options: Options) -> Program:
    """One stage, unless the options ask for layer groups."""
    if not options.grouped:
        return generate(graph, target, options)
    graphs, targets = _cut(graph, target, options)
    return join(graph, target, generate_each(graphs, targets, target, options), options)


def _cut(graph: Graph, target: Target, options: Options) -> tuple[list[Graph], Sequence[Target]]:
    layer_map, own = options.layer_groups, dict(options.group_targets)
    if isinstance(layer_map, str):
        layer_map = parse_layer_map(layer_map, count_layers(graph))
    count = max((layer_map or {}).values(), default=1) if options.groups is None else options.groups
    if not 1 <= count <= MOST_GROUPS:
        raise InputError(f"there can be 1 to {MOST_GROUPS} groups, not {count}")
    for number in own.keys() - range(1, count + 1):
        raise InputError(f"group {number} is given a target, but the groups are 1 to {count}")
    targets = [find_target(own[n]) if n in own else target for n in range(1, count + 1)]
    if options.stream:
        # Before the cut, so that every stage computes, and hands on, only the newest time steps.
        graph = compute_increments(canonicalize_for_any_device(graph))
    graph = in_layer_order(graph)
    graphs = divide(graph, balanced(graph, count, targets) if layer_map is None else layer_map)
    return graphs, targets[: len(graphs)]
