"""A dense layer with no panel: a third slower, but its scratch would be twice its input."""

from __future__ import annotations

from nnkiln.backend.kernels.contract import Declined, Kernel
from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.isa.arm_dsp.tile import MAIN_GROUPS, tile_routine
from nnkiln.backend.kernels.isa.arm_dsp.weights import pack_weights
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.targets import Target


class Dense(Kernel[core.Convolution]):
    name = "arm-dsp dense"
    operator = core.Convolution

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        op, depth = self.op, self.op.weights.shape[3]
        if op.vertical is not None or op.groups > 1 or step.output.shape[1:3] != (1, 1):
            raise Declined("it has more than one pixel")
        if depth % 4 or not op.plain:
            raise Declined("its input is not whole words of int8")
        # SXTB16 takes bytes 0 and 2 of a word, then bytes 1 and 3.
        order = [word + byte for word in range(0, depth, 4) for byte in (0, 2, 1, 3)]
        matrix = op.weights.reshape(-1, depth)
        self._packed = pack_weights(op, matrix, order, 0, small_code=False, may_mend=False)
        self._tile = tile_routine(self._packed, 1, MAIN_GROUPS, tabled=False, widens=True)
        self.stack_bytes = self._tile.stack_bytes

    def cost(self, rows: int) -> Cost:
        return self._tile.cost

    def write(self, unit: Unit, rows: int) -> list[str]:
        weights = unit.constant("weights", self._packed.streams)
        return [f"{self._tile.add_to(unit)}(input, {weights}, output);"]
