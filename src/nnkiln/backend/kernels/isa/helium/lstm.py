"""An int8 LSTM, made of the dense tile and of formulas that take four units at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.contract import Declined
from nnkiln.backend.kernels.cost import Cost, total
from nnkiln.backend.kernels.isa.helium.elementwise import Formula
from nnkiln.backend.kernels.isa.helium.tile import Products, split_channels, tile_routine
from nnkiln.backend.kernels.nests.loops import tight_loop
from nnkiln.backend.kernels.portable.routines import RoutineKernel
from nnkiln.backend.kernels.syntax import counter, linear, loop, rolled
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.views import Buffer
from nnkiln.ir import Array
from nnkiln.ir.ops import Requantization, Window, recurrent
from nnkiln.ir.ops.fixed_point import requantized
from nnkiln.ir.ops.formula import INT32, Term, clamp, look_up, magnitude, operand, select
from nnkiln.ir.ops.sigmoid_table import sigmoid_table
from nnkiln.targets import Target

_INT16 = np.dtype(np.int16)
_LIMITS = (-(2**15), 2**15 - 1)
_GATES = [0, 1, 3, 2]
"""The candidate goes last, so that the three logistic gates are one run."""

Call = tuple[Routine, Sequence[str | tuple[str, Array]]]
"""Each argument is C, or a constant and its stem."""


def _share(tripled: Term, bits: int, beyond: int) -> Term:
    """As `ir/ops/recurrent.py` interpolates the logistic of a magnitude."""
    size = magnitude(tripled)
    index = clamp(size >> bits, 0, 254)
    low, high = (look_up(sigmoid_table(), index + next_one).to(INT32) for next_one in (0, 1))
    between = (high - low) * (size & 2**bits - 1) + low * 2**bits
    return select(size < 255 << bits, between, beyond)


def _logistic(tripled: Term) -> Term:
    share = _share(tripled, 9, 0x7FFF << 10)
    return select(tripled < 0, -share + (2**25 + 511), share + 512) >> 10


def _tanh(tripled: Term) -> Term:
    share = _share(tripled, 8, 0xFFFF << 8)
    return select(tripled < 0, -share + (2**23 + 127), share + (128 - 2**23)) >> 8


class Lstm(RoutineKernel[recurrent.Lstm]):
    """The scratch holds each gate's sums from the input, then those from the hidden state."""

    name = "helium lstm"
    computes = recurrent.Lstm
    scratch_type = "int16_t"

    def __init__(self, step: core.Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        fixed, source, hidden = self.meaning.arithmetic, step.node.inputs[0], step.node.inputs[4]
        if fixed is None or source.dtype != np.int8:
            raise Declined(f"it is {source.dtype}")
        fresh, remembered, bias = (np.asarray(each.data) for each in step.node.inputs[1:4])
        self.units = units = len(fresh)
        admit, keep, show, candidate, *past = (linear("scratch", n * units) for n in range(8))
        first, second, third = (operand(index, _INT16).to(INT32) for index in range(3))
        gate = clamp(first + second, *_LIMITS) * 3
        clip = _LIMITS if self.meaning.clip is None else (-self.meaning.clip, self.meaning.clip)
        kept = clamp(requantized(first * second, fixed.forgetting) + third, *map(int, clip))
        left, right = max(fixed.cell_shift, 0), max(-fixed.cell_shift, 0)
        squashed = _tanh((second * (3 << left) + (1 << right >> 1)) >> right)
        shown = requantized(squashed * first, fixed.showing)
        learned = requantized(first * second, fixed.learning)
        self._calls = [
            *self._dense("frame", source.zero_point, fresh, bias, fixed.from_input, 0),
            *self._dense("previous", hidden.zero_point, remembered, 0 * bias, fixed.from_hidden, 4),
            self._formula("logistic", _logistic(gate), [admit, past[0], admit], gates=3),
            self._formula("tanh", _tanh(gate), [candidate, past[3], candidate]),
            self._formula("learn", learned, [admit, candidate, admit]),
            self._formula("keep", kept, [keep, "cells", admit, "next_cells"]),
            self._formula("show", shown, [show, "next_cells", "shown"], dtype=source.dtype),
        ]
        self.scratch_bytes = 2 * 4 * units * _INT16.itemsize
        self.stack_bytes = max(routine.stack_bytes for routine, _ in self._calls)

    def _dense(
        self,
        vector: str,
        zero_point: int,
        weights: Array,
        bias: Array,
        scales: Requantization,
        place: int,
    ) -> list[Call]:
        matrix = weights[:, _GATES].swapaxes(0, 1).reshape(4 * self.units, -1)
        biases, scales = (
            bias[:, _GATES].T.ravel(),
            scales.select(np.repeat(_GATES, self.units).tolist()),
        )
        op = core.Convolution(Window(), matrix[:, None, None], biases, zero_point, scales, groups=1)
        products = Products.of(op)
        products = replace(products, requantizer=replace(products.requantizer, dtype=_INT16))
        return [
            (
                tile_routine(products, section, 1, (0, 0), unroll=3),
                [
                    vector,
                    ("weights", products.pack(matrix, section)),
                    linear("scratch", place * self.units + section.first),
                ],
            )
            for section in split_channels(len(matrix), 2)
        ]

    def _formula(
        self,
        name: str,
        term: Term,
        operands: list[str],
        gates: int = 1,
        dtype: np.dtype[Any] = _INT16,
    ) -> Call:
        count = gates * self.units
        *inputs, output = (
            Buffer(name, kind, count).whole((1, 1, 1, count))
            for kind in [_INT16] * (len(operands) - 1) + [dtype]
        )
        step = core.Step(core.Formula(name, term), tuple(inputs), (output,), self.step.node, None)
        kernel = Formula(step, self.target, self.small_code)
        table = [] if kernel.constants is None else [("sigmoid", kernel.constants)]
        return kernel.routine(kernel.split(1)[1]), [*operands, *table]

    def cost(self, rows: int) -> Cost:
        frames = self.step.output.size // self.units
        return frames * total(routine.cost for routine, _ in self._calls) + Cost(4 * self.units)

    def write(self, unit: Unit, rows: int) -> list[str]:
        units, (outer, inner, depth) = self.units, self.step.node.inputs[0].shape
        major = self.meaning.time_major
        steps, batches = (outer, inner) if major else (inner, outer)
        batch = counter("batch", batches)
        frame = linear((batch, 1 if major else inner), ("step", inner if major else 1))
        each = [
            f"const int8_t *const frame = input + ({frame}) * {depth};",
            f"int8_t *const shown = output + ({frame}) * {units};",
        ]
        for routine, arguments in self._calls:
            listed = (each if isinstance(each, str) else unit.constant(*each) for each in arguments)
            each.append(f"{routine.add_to(unit)}({', '.join(listed)});")
        body = [
            f"const int8_t *previous = {linear('input1', (batch, units))};",
            f"const int16_t *cells = {linear('input2', (batch, units))};",
            f"int16_t *const next_cells = {linear('output2', (batch, units))};",
            *rolled(loop("step", steps, [*each, "previous = shown;", "cells = next_cells;"])),
            *loop("unit", units, [f"output1[{linear((batch, units), 'unit')}] = previous[unit];"]),
        ]
        return tight_loop("batch", batches, body)
