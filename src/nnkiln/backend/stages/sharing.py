"""Compile each stage as a model of its own, with its share of the options and of the memories."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.compiler import generate
from nnkiln.ir import Graph
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.support.errors import CheckError
from nnkiln.support.options import NPU, Memory, Options, without
from nnkiln.support.progress import announce
from nnkiln.targets import Target

_Generate = Callable[..., Program]
"""Compiles one stage. Its keywords replace some of that stage's options."""


def generate_each(
    graphs: Sequence[Graph], targets: Sequence[Target], main: Target, options: Options
) -> list[Program]:
    offloading = _offloading(graphs, [target == main for target in targets])
    stages = []
    for number, (graph, target) in enumerate(zip(graphs, targets, strict=True), 1):
        first, last = number == 1, number == len(graphs)
        own = replace(
            options if number in offloading else without(options, NPU),
            name=f"{options.name}_group{number}",
            part_of=options.name,
            user_inputs=options.user_inputs and first,
            user_outputs=options.user_outputs and last,
            separate_io=options.separate_io and first,
            port_alignment=options.port_alignment if first or last else 1,
            stream=None,
            self_test=False,
        )
        stages.append(partial(_generate, number, graph, target, own))
    if not options.memories:
        return [stage() for stage in stages]
    try:
        return _sharing(stages, options.memories, [Counter() for _ in stages])
    except CheckError:
        return _sharing(stages, options.memories, _least_needs(stages, options.memories))


def _generate(
    number: int, graph: Graph, target: Target, options: Options, **changes: Any
) -> Program:
    announce(f"Compiling group {number} for {target.name}")
    try:
        return generate(graph, target, replace(options, **changes))
    except CheckError as error:
        shared = ["These sizes are what the other groups leave."] * bool(changes.get("memories"))
        raise CheckError(f"group {number}: {error.summary}", *error.details, *shared) from error


def _offloading(graphs: Sequence[Graph], beside_npu: Sequence[bool]) -> list[int]:
    """The stages that get the NPU: those that have its jobs already, or else integers to compute.

    If there are none, all do, so that the partitioner says what is wrong.
    """
    numbered = list(enumerate(graphs, 1))
    converted = [n for n, g in numbered if any(isinstance(x.op, Offloaded) for x in g.nodes)]
    integer = [n for n, graph in numbered if beside_npu[n - 1] and _computes_integers(graph)]
    return converted or integer or [number for number, _ in numbered]


def _computes_integers(graph: Graph) -> bool:
    heavy = [node for node in graph.nodes if node.op.macs(node)] or graph.nodes
    return any(node.outputs[0].dtype.kind != "f" for node in heavy)


def _sharing(
    stages: Sequence[_Generate], memories: Sequence[Memory], needs: Sequence[Counter[str]]
) -> list[Program]:
    """Each stage takes what it likes of what is left, short of the later stages' `needs`."""
    programs: list[Program] = []
    for index, stage in enumerate(stages):
        taken = sum(needs[index + 1 :], _taken(programs))
        left = tuple(Memory(m.name, max(m.capacity - taken[m.name], 0)) for m in memories)
        programs.append(stage(memories=left))
    return programs


def _taken(programs: Sequence[Program]) -> Counter[str]:
    taken: Counter[str] = Counter()
    for program in programs:
        taken.update({region.name: region.size for region in program.regions})
    return taken


def _least_needs(stages: Sequence[_Generate], memories: Sequence[Memory]) -> list[Counter[str]]:
    """Each stage's smallest arena, in the memory that has most room, the largest first."""
    sizes = [stage(memories=(), optimize="ram").arena_bytes for stage in stages]
    room, needs = {m.name: m.capacity for m in memories}, [Counter[str]() for _ in stages]
    for index in sorted(range(len(stages)), key=lambda index: -sizes[index]):
        name = max(room, key=lambda name: room[name])
        room[name] -= sizes[index]
        needs[index][name] = sizes[index]
    return needs
