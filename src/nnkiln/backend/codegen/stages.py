"""A program that is several, one for each layer group."""

from __future__ import annotations

from dataclasses import dataclass, field

from nnkiln.backend.codegen.program import Program
from nnkiln.ir import Graph
from nnkiln.targets import Target


@dataclass(frozen=True)
class Stage:
    graph: Graph
    target: Target
    program: Program


@dataclass(frozen=True)
class StagedProgram(Program):
    """Its files, regions and steps are those of its groups in turn, under one interface."""

    groups: tuple[Stage, ...] = field(default=(), repr=False)
