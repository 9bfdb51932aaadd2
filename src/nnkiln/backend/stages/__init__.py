"""Cut a model into layer groups, which run one after another and may each have their own core."""

from __future__ import annotations

from collections.abc import Mapping

from nnkiln.backend.codegen.stages import StagedProgram
from nnkiln.backend.compiler import check_octets
from nnkiln.backend.stages.balance import balanced
from nnkiln.backend.stages.division import LayerMap, count_layers, divide, parse_layer_map
from nnkiln.backend.stages.facade import generate_groups
from nnkiln.ir import Graph
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options, refuse
from nnkiln.targets import Target, find_target

__all__ = [
    "Groups",
    "balanced",
    "compile_groups",
    "divide",
    "parse_layer_map",
    "refuse_with_groups",
]

Groups = int | LayerMap | str
"""How many, or which layers go in which: as a mapping, or as `--layer-groups` spells it."""

MOST_GROUPS = 64

_PASSED_ON = {"name", "optimize", "ram_budget", "iso_c", "cc", "float_abi", "cflags"}
_PASSED_ON |= {"groups", "layer_groups", "group_targets"}
"""The options that each group takes for itself."""


def refuse_with_groups(**asked: object) -> None:
    advice = "Compile each part by itself instead, with --cut-inputs and --cut-outputs."
    refuse(asked, "cannot apply to layer groups", advice)


def compile_groups(
    graph: Graph, target: Target, options: Options, groups: Groups, targets: Mapping[int, str]
) -> StagedProgram:
    """`targets` is by group, for those that are not for `target`."""
    defaults = vars(Options()).items()
    refuse_with_groups(
        **{key: getattr(options, key) != each for key, each in defaults if key not in _PASSED_ON}
    )
    if isinstance(groups, str):
        groups = parse_layer_map(groups, count_layers(graph))
    count = groups if isinstance(groups, int) else max(groups.values(), default=1)
    if not 1 <= count <= MOST_GROUPS:
        raise InputError(f"there can be 1 to {MOST_GROUPS} groups, not {count}")
    for number in targets.keys() - range(1, count + 1):
        raise InputError(f"group {number} is given a target, but the groups are 1 to {count}")
    cores = [find_target(targets[n]) if n in targets else target for n in range(1, count + 1)]
    for core in cores:
        check_octets(core, groups=True)
    graphs = divide(graph, balanced(graph, count, cores) if isinstance(groups, int) else groups)
    return generate_groups(graphs, cores[: len(graphs)], options)
