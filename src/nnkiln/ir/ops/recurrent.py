"""Layers with memory. Each reads its state last, and gives the next state after its output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops.activation import Activation
from nnkiln.ir.ops.requantization import Requantization, wrap32
from nnkiln.ir.ops.sigmoid_table import sigmoid_table


@dataclass(frozen=True)
class LstmArithmetic:
    """Gates are Q3.12 before their activations, and Q0.15 after. The cell has 16 bits."""

    from_input: Requantization
    """With one multiplier for each gate, as has the next."""
    from_hidden: Requantization
    forgetting: Requantization
    learning: Requantization
    showing: Requantization
    cell_shift: int
    """How far left the cell shifts to be Q3.12."""


@dataclass(frozen=True)
class Lstm(Operator):
    """Reads a sequence, input weights, recurrent weights, a bias, the hidden state and the cell.

    Weights are (unit, gate, input) and the bias (unit, gate). The gates are the input gate, the
    forget gate, the candidate and the output gate.
    """

    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"

    time_major: bool
    clip: float | int | None
    """The cell's largest stored magnitude."""
    arithmetic: LstmArithmetic | None

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        sequence, weights, recurrent, bias, hidden, cell = (tensor.shape for tensor in inputs)
        units = weights[0]
        if len(sequence) != 3 or weights != (units, 4, sequence[2]):
            raise ValueError(f"its weights do not suit a sequence of shape {sequence}")
        if recurrent != (units, 4, units) or bias != (units, 4):
            raise ValueError(f"its recurrent weights or its bias do not suit {units} units")
        if not hidden == cell == (sequence[self.time_major], units):
            raise ValueError(f"states {hidden} and {cell} do not suit a sequence of {sequence}")
        return (*sequence[:2], units), hidden, cell

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        sequence, weights, recurrent, bias, hidden, cell = values
        kind = np.float64 if self.arithmetic is None else np.int64
        frames = (sequence if self.time_major else sequence.swapaxes(0, 1)).astype(kind)
        results = []
        with np.errstate(all="ignore"):
            for frame in frames - node.inputs[0].zero_point:
                centred = hidden.astype(kind) - node.inputs[4].zero_point
                fresh = np.tensordot(frame, weights, (1, 2)) + bias
                remembered = np.tensordot(centred, recurrent, (1, 2))
                shown, kept = self._step(fresh, remembered, cell.astype(kind))
                hidden, cell = shown.astype(hidden.dtype), kept.astype(cell.dtype)
                results.append(hidden)
        return np.stack(results, 0 if self.time_major else 1), hidden, cell

    def macs(self, node: Node) -> int:
        return node.outputs[0].size * 4 * (node.inputs[1].shape[2] + node.inputs[2].shape[2])

    def effort(self, node: Node) -> float:
        return self.macs(node) + 10**5 * node.inputs[0].shape[not self.time_major]

    def _step(self, fresh: Array, remembered: Array, cell: Array) -> tuple[Array, Array]:
        if (fixed := self.arithmetic) is None:
            gates = np.moveaxis(fresh + remembered, 2, 0)
            admit, keep, _, show = 1 / (1 + np.exp(-gates))
            cell = self._clipped(keep * cell + admit * np.tanh(gates[2]))
            return show * np.tanh(cell), cell
        total = _saturated(fixed.from_input.apply(fresh) + fixed.from_hidden.apply(remembered))
        gates = 3 * np.moveaxis(total, 2, 0)
        admit, keep, _, show = _logistic(gates)
        learned = fixed.learning.apply(admit * _tanh(gates[2]))
        cell = self._clipped(_saturated(fixed.forgetting.apply(keep * cell) + learned))
        left, right = max(fixed.cell_shift, 0), max(-fixed.cell_shift, 0)
        scaled = ((3 * cell << left) + (1 << right >> 1)) >> right
        return fixed.showing.apply(show * _tanh(scaled)), cell

    def _clipped(self, cell: Array) -> Array:
        return cell if self.clip is None else np.clip(cell, -self.clip, self.clip)


def _saturated(values: Array) -> Array:
    return np.asarray(np.clip(values, -(2**15), 2**15 - 1))


def _interpolated(sizes: Array, bits: int, beyond: int) -> Array:
    table, index = sigmoid_table().astype(np.int64), np.minimum(sizes >> bits, 254)
    between = (table[index] << bits) + sizes % 2**bits * (table[index + 1] - table[index])
    return np.where(sizes >> bits < 255, between, beyond)


def _logistic(tripled: Array) -> Array:
    """From three times a Q3.12 value to Q0.15."""
    share = _interpolated(np.abs(tripled), 9, 0x7FFF << 10)
    return np.asarray(np.where(tripled < 0, 2**25 + 511 - share, share + 512) >> 10)


def _tanh(tripled: Array) -> Array:
    excess = _interpolated(np.abs(tripled), 8, 0xFFFF << 8) - 2**23
    return np.asarray(np.where(tripled < 0, 127 - excess, excess + 128) >> 8)


@dataclass(frozen=True)
class Svdf(Operator):
    """Filters a frame into features, then each feature's history; sums `rank` of those a unit.

    It reads the frame, feature weights, time weights, a bias and the histories, oldest first.
    """

    name = "SVDF"

    rank: int
    activation: Activation
    requantizations: tuple[Requantization, Requantization] | None
    """To centred features, and to the output. The reference applies no activation to integers."""

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        frame, features, times, bias, state = (tensor.shape for tensor in inputs)
        suits = (
            len(frame) == len(features) == len(times) == 2
            and features == (times[0], frame[1])
            and len(bias) == 1
            and bias[0] * self.rank == times[0]
            and state == (frame[0], times[0] * times[1])
        )
        if not suits:
            raise ValueError(
                f"weights {features} and {times}, rank {self.rank}, bias {bias} and state {state} "
                f"do not suit an input of shape {frame}"
            )
        return (frame[0], bias[0]), state

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        kind = np.float64 if self.requantizations is None else np.int64
        frame, features, times, bias = (value.astype(kind) for value in values[:4])
        state, output = node.inputs[4], node.outputs[0]
        with np.errstate(all="ignore"):
            newest = (frame - node.inputs[0].zero_point) @ features.T
            if self.requantizations:
                newest = self.requantizations[0].apply(newest) + state.zero_point
            history = np.roll(values[4].reshape(-1, *times.shape), -1, 2)
            history[..., -1] = newest.astype(state.dtype)
            filtered = (history.astype(kind) - state.zero_point) * times
            sums = filtered.reshape(*output.shape, -1).sum(2) + bias
            if self.requantizations:
                sums = self.requantizations[1].apply(wrap32(sums))
            else:
                sums = self.activation.apply(sums)
            return sums.astype(output.dtype), history.reshape(state.shape)

    def macs(self, node: Node) -> int:
        return node.inputs[0].shape[0] * (node.inputs[1].size + node.inputs[2].size)


@dataclass(frozen=True)
class CircularBuffer(Operator):
    """Gives the latest frames along axis 1, oldest first. Its state is all but the oldest."""

    name = "CIRCULAR_BUFFER"

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        frame, earlier = (tensor.shape for tensor in inputs)
        if frame != (earlier[0], 1, *earlier[2:]):
            raise ValueError(f"a frame of shape {frame} does not suit its output")
        return (earlier[0], earlier[1] + 1, *earlier[2:]), earlier

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        frames = np.concatenate(values[::-1], 1)
        return frames, frames[:, 1:]
