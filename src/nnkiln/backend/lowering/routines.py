"""Operators that take their operands whole, in one call of a C routine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.ir import Node, Operator, Tensor
from nnkiln.ir.ops import filter_bank, spectrum
from nnkiln.ir.ops.classical import PairwiseCoupling, TreeEnsemble
from nnkiln.ir.ops.control import Custom
from nnkiln.ir.ops.detection import DetectionPostProcess


@dataclass(frozen=True, eq=False)
class Routine(core.CoreOperator):
    """A named operator as it stands. Each operand is one dense row."""

    whole = True

    meaning: Operator
    updates: int = 0
    """Each of the last this many outputs may be the very buffer of its match among the inputs."""


_KINDS: dict[type[Operator], type[Routine]] = {}


def routine_of(family: type[Operator]) -> type[Routine]:
    """The core operator for a named operator and its subclasses, by which kernels are found."""
    name = re.sub("(?<=.)(?=[A-Z])", "_", family.__name__).lower()
    return _KINDS.setdefault(family, type(family.__name__, (Routine,), {"name": name}))


def routine(op: Operator, updates: int = 0) -> Routine:
    family = next((kind for kind in type(op).__mro__ if kind in _KINDS), type(op))
    return routine_of(family)(op, updates)


def add_whole_step(
    builder: Builder, node: Node, op: core.CoreOperator, operands: Sequence[Tensor] | None = None
) -> None:
    """The step reads `operands`, or else all the node's inputs."""
    inputs, outputs = (
        tuple(builder.view(tensor).reshape((1, 1, 1, tensor.size)) for tensor in side)
        for side in (operands or node.inputs, node.outputs)
    )
    builder.steps.append(core.Step(op, inputs, outputs, node, node.outputs[0]))


@lowers(
    spectrum.SignalWindow,
    spectrum.AutoScale,
    spectrum.RealFft,
    spectrum.Energy,
    filter_bank.FilterBank,
    filter_bank.SquareRoot,
    filter_bank.GainControl,
    filter_bank.Logarithm,
    DetectionPostProcess,
    TreeEnsemble,
    PairwiseCoupling,
    Custom,
)
def lower_routine(builder: Builder, node: Node, op: Operator) -> None:
    add_whole_step(builder, node, routine(op))


@lowers(filter_bank.SpectralSubtraction)
def lower_updating_routine(builder: Builder, node: Node, op: Operator) -> None:
    add_whole_step(builder, node, routine(op, updates=1))
