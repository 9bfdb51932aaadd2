"""Int8 LSTM, whose gates are dense layers, and SVDF, with four rows of products in assembly."""

from __future__ import annotations

from itertools import product

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.isa.arm_dsp.convolution import Convolution
from nnkiln.backend.kernels.isa.arm_dsp.variants import DENSE_PAIRS, Variant
from nnkiln.backend.kernels.isa.arm_dsp.weights import choose_weights
from nnkiln.backend.kernels.nests.convolution import Pixel, Site
from nnkiln.backend.kernels.portable import recurrent
from nnkiln.backend.kernels.portable.routines import RoutineKernel
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.views import Buffer
from nnkiln.ir import Array
from nnkiln.ir.ops import Window
from nnkiln.ir.ops import recurrent as meanings
from nnkiln.ir.ops.sigmoid_table import sigmoid_table
from nnkiln.targets import Target

_UNIT_INSTRUCTIONS = 180
"""In C, from a unit's products to its state."""
_FRAME_BYTES = 240


class Lstm(RoutineKernel[meanings.Lstm]):
    """Each gate's products with the input, and with the hidden state, go to scratch in 16 bits."""

    name = "arm-dsp lstm"
    computes = meanings.Lstm
    scratch_type = "int16_t"

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        fixed, tensors = self.meaning.arithmetic, step.node.inputs
        if fixed is None or step.output.dtype != np.int8:
            raise Declined(f"its activations are {step.output.dtype}, not int8")
        self._units, _, self._depth = tensors[1].shape
        bias = np.asarray(tensors[3].data)
        sides = (
            (tensors[0], tensors[1], bias, fixed.from_input),
            (tensors[4], tensors[2], np.zeros_like(bias), fixed.from_hidden),
        )
        self._layers = []
        for (source, weights, biases, scaling), gate in product(sides, range(4)):
            matrix = np.asarray(weights.data)[:, gate, None, None]
            arithmetic = biases[:, gate], source.zero_point, scaling.select([gate])
            self._layers.append(self._dense(core.Convolution(Window(), matrix, *arithmetic, 1)))
        self.scratch_bytes = 16 * self._units + max(each.scratch_bytes for each in self._layers)
        self.stack_bytes = _FRAME_BYTES + max(each.stack_bytes for each in self._layers)

    def _dense(self, op: core.Convolution) -> Convolution:
        source, output = (
            Buffer("gate", np.dtype(kind), size).whole((1, 1, 1, size))
            for kind, size in (("int8", op.weights.shape[3]), ("int16", self._units))
        )
        step = Step(op, (source,), (output,), self.step.node, None)
        # Compact requantizers have the same instructions, so the gates share their routines.
        variant = Variant(1, pairs=DENSE_PAIRS)
        return Convolution(step, self.target, variant, choose_weights(op, compact=True))

    def cost(self, rows: int) -> Cost:
        each = total(layer.cost(1) for layer in self._layers) + Cost(
            _UNIT_INSTRUCTIONS * self._units
        )
        return self.step.output.size // self._units * each

    def write(self, unit: Unit, rows: int) -> list[str]:
        units, start = self._units, []
        for index, layer in enumerate(self._layers):
            source = "previous" if index >= 4 else f"sequence + frame * {self._depth}"
            site = Site(source, linear("scratch", index * units), "0", f"scratch + {8 * units}")
            start += layer.write_tile(unit, (Pixel(0, 0, range(1)),), site)
        places = (linear("unit", index * units) for index in range(8))
        halves = [f"scratch[{place}]" for place in places]
        gates = [f"gates[{n}] = {halves[n]} + {halves[4 + n]};" for n in range(4)]
        function = recurrent.integer_lstm(unit, self.step, self.meaning, start, gates)
        return self.call(function, "scratch", unit.constant("sigmoid", sigmoid_table()))


def _sum_four_rows() -> Routine:
    asm = Thumb(
        "const int16_t *vector", "const int8_t *weights", "int32_t length", "int32_t *results"
    )
    vector, weights, length, results = asm.arguments
    sums, pairs, words = asm.registers("sum", 4), asm.registers("pair", 2), asm.registers("word", 2)
    widened = asm.register("widened")
    for each in sums:
        asm.set(each, 0)
    with asm.loop(1) as top:
        asm.load_words(vector, pairs)
        for totals in (sums[:2], sums[2:]):
            asm.load_words(weights, words)
            for each, word in zip(totals, words, strict=True):
                asm.sxtb16(widened, word)
                asm.smlad(each, pairs[0], widened, each)
                asm.sxtb16(widened, word, "ror #8")
                asm.smlad(each, pairs[1], widened, each)
        asm.subs(length, 4)
        asm.bne(top)
    asm.store_words(results, sums, move=False)
    return asm.finish("sum_four_rows", "A vector times four rows, four inputs at a time.")


class Svdf(recurrent.Svdf):
    name = "arm-dsp four rows"
    multiple = 4
    instructions_per_product = 21 / 16

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        if self.dtype != np.int8:
            raise Declined(f"its activations are {self.dtype}, not int8")

    def rows(self, unit: Unit, groups: Array) -> recurrent.Rows:
        """A word holds a row's weights for inputs 0, 2, 1 and 3, which SXTB16 pairs up in order."""
        quads = groups.reshape(len(groups), 4, -1, 4)[..., [0, 2, 1, 3]].swapaxes(1, 2)
        words = unit.constant("weights", np.ascontiguousarray(quads).view("<u4"))
        return recurrent.Rows(_sum_four_rows().add_to(unit), f"(const int8_t *){words}")
