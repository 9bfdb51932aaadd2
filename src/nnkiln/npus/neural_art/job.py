"""Layers as ST's compiler leaves them: a network of their own, in C."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from nnkiln.ir import Array, Graph, Node
from nnkiln.ir.ops import Interpreter
from nnkiln.ir.ops.offloaded import Artifacts, Offloaded


@dataclass(frozen=True, eq=False, kw_only=True)
class NeuralArt(Offloaded):
    name = "NEURAL_ART"

    artifacts: Artifacts = field()
    layers: Graph
    """What it was compiled from, with the inputs and outputs in ST's order."""

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        """What the layers mean. ST's code is not run here, and its NPU may round otherwise."""
        return Interpreter(self.layers).run(values)
