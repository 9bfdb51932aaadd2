"""Nodes, the operators that they apply, and whole graphs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from nnkiln.ir.tensor import Array, Shape, Tensor
from nnkiln.ir.traits import FLOAT_ONLY, Traits


class Operator(ABC):
    """An operator's attributes, shape rule and meaning. Subclasses are frozen dataclasses."""

    name: ClassVar[str]
    """What users call it, such as CONV_2D."""

    @property
    def traits(self) -> Traits:
        return FLOAT_ONLY

    @abstractmethod
    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        """Give the outputs' shapes, or raise ValueError saying why the inputs do not suit."""

    @abstractmethod
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        """Compute the outputs from one value for each of `node.inputs`."""

    def macs(self, node: Node) -> int:
        """Count multiply-accumulates, padding included."""
        return 0

    def effort(self, node: Node) -> float:
        """Roughly how many operations `evaluate` takes, beyond a few for each element."""
        return self.macs(node)


@dataclass(frozen=True, eq=False)
class Node:
    op: Operator
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[int, ...]
    """The positions, in the source model, of the layers that this node stands for."""

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @property
    def name(self) -> str:
        return self.outputs[0].name if self.outputs else self.op.name


@dataclass(frozen=True, eq=False)
class State:
    """A value that is carried from one run to the next."""

    current: Tensor
    """What a run finds. Like an input, it is written by no node."""
    next: Tensor
    """What a run leaves, of the same shape and type."""
    initial: Array


@dataclass(frozen=True)
class SourceFile:
    """What a graph was read from."""

    name: str
    """Without its folder."""
    sha256: str
    flags: tuple[str, ...]
    """The words of a command line that chose the part of it to read."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. Each tensor is written once."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    state: tuple[State, ...] = ()
    notices: tuple[str, ...] = ()
    """What the user should know about how the file was read."""
    source: SourceFile | None = None
    layer_groups: Mapping[int, int] = field(default_factory=dict)
    """By a layer's position, the group in which a TIDL network or its configuration puts it."""
    sample_rate: int | None = None
    """Of the sound that its first input takes, if that is known."""

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        """What a run starts from: the inputs, then the state."""
        return (*self.inputs, *(state.current for state in self.state))

    @cached_property
    def results(self) -> tuple[Tensor, ...]:
        """What a run must leave whole: the outputs, then the next state."""
        return (*self.outputs, *(state.next for state in self.state))

    @cached_property
    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def consumers(self) -> dict[Tensor, tuple[Node, ...]]:
        """The nodes that read each tensor. A tensor that none reads is absent."""
        found: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                found.setdefault(tensor, []).append(node)
        return {tensor: tuple(nodes) for tensor, nodes in found.items()}
