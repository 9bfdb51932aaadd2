"""Branches and loops: one step, which holds graphs of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.graphs import lower
from nnkiln.backend.lowering.routines import add_whole_step
from nnkiln.ir import Graph, Node
from nnkiln.ir.ops.control import If, While
from nnkiln.ir.ops.scan import Scan
from nnkiln.passes import canonicalize


@dataclass(frozen=True, eq=False)
class Nested(core.CoreOperator):
    whole = True

    graphs: tuple[core.CoreGraph, ...]


class Branch(Nested):
    """Runs the first graph if the first input is true, else the second, on the other inputs."""

    name = "if"


class Loop(Nested):
    """While the first graph gives true, replaces the values by what the second gives."""

    name = "while"


@dataclass(frozen=True, eq=False)
class Counted(Nested):
    """Runs its one graph as `Scan` does. That graph's state stays in the scratch meanwhile."""

    name = "loop"

    rounds: int
    kept: tuple[int, ...]


@lowers(Scan)
def lower_scan(builder: Builder, node: Node, op: Scan) -> None:
    add_whole_step(builder, node, Counted((_untraced(op.body),), op.rounds, op.kept))
    builder.steps[-1] = replace(builder.steps[-1], result=None)


@lowers(If)
def lower_if(builder: Builder, node: Node, op: If) -> None:
    add_whole_step(builder, node, Branch((_inner(op.then), _inner(op.otherwise))))


@lowers(While)
def lower_while(builder: Builder, node: Node, op: While) -> None:
    add_whole_step(builder, node, Loop((_inner(op.condition), _inner(op.body))))


def _inner(graph: Graph) -> core.CoreGraph:
    return _untraced(canonicalize(graph))


def _untraced(graph: Graph) -> core.CoreGraph:
    """Its steps are not traced, since they may run any number of times."""
    lowered = lower(graph)
    return replace(lowered, steps=tuple(replace(step, result=None) for step in lowered.steps))
