"""Softmax, with one call for each pixel."""

from __future__ import annotations

from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.hifi.input_packing import aligned
from nnkiln.backend.kernels.isa.hifi.library import (
    ASYMMETRIC,
    CALL_COST,
    LibraryKernel,
    call,
    check_scratch,
    invocation,
)
from nnkiln.backend.kernels.nests.loops import levels, rounds, write_nest
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.ir import ops
from nnkiln.targets import Target

_MOST_CLASSES = 4095
"""With more, the sum of their exponentials can overflow."""


class Softmax(LibraryKernel[core.Softmax]):
    operator = core.Softmax

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        meaning, self._classes = step.node.op, step.output.shape[-1]
        assert isinstance(meaning, ops.Softmax)
        if len(step.inputs) > 1:
            raise Declined("xa_nnlib's softmax takes no mask")
        if not 0 <= meaning.shift <= 31:
            raise Declined("xa_nnlib takes shifts from 0 to 31, and its scale needs another")
        if self._classes > _MOST_CLASSES:
            raise Declined(f"xa_nnlib is called for up to {_MOST_CLASSES} classes")
        self._scale = (-meaning.radius, meaning.shift, meaning.multiplier)
        self.scratch_bytes = aligned(4 * self._classes)

    def cost(self, rows: int) -> Cost:
        return Cost(
            rounds(levels([self.step.output], rows, skip=1)) * (CALL_COST + 30 * self._classes)
        )

    def scratch_checks(self, unit: Unit, band: int) -> list[str]:
        query = invocation(unit, "get_softmax_scratch_size", ASYMMETRIC, ASYMMETRIC, self._classes)
        return check_scratch(query, self.scratch_bytes)

    def write(self, unit: Unit, rows: int) -> list[str]:
        def body(indices: list[str]) -> list[str]:
            pointers = linear("output", indices[1]), linear("input", indices[0])
            rest = (*self._scale, self._classes, "scratch")
            return call(unit, "xa_nn_vec_softmax_asym8s_asym8s", *pointers, *rest)

        return write_nest(levels([*self.step.inputs, self.step.output], rows, skip=1), 2, body)
