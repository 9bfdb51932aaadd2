"""The gated recurrent unit, in floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln.ir import Array, Node, Operator, Shape, Tensor


@dataclass(frozen=True)
class Gru(Operator):
    """Reads a sequence (time, batch, input), two sets of weights, a bias and the hidden state.

    It gives every hidden state, and the last. Weights are (gate, unit, input), for the sequence and
    then for the state, and the bias is (2, gate, unit). The gates are the update gate, the reset
    gate and the candidate. The reset gate scales the state's share after its bias is added.
    """

    name = "GRU"

    def shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        sequence, weights, recurrent, bias, hidden = (tensor.shape for tensor in inputs)
        units = hidden[-1]
        if len(sequence) != 3 or weights != (3, units, sequence[2]):
            raise ValueError(f"its weights do not suit a sequence of shape {sequence}")
        if (recurrent, bias, hidden) != ((3, units, units), (2, 3, units), (sequence[1], units)):
            raise ValueError(f"its recurrent weights, bias or state do not suit {units} units")
        return (*sequence[:2], units), hidden

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        sequence, weights, recurrent, bias, hidden = values
        results = []
        with np.errstate(all="ignore"):
            for frame in sequence.astype(np.float64):
                fresh = frame @ weights.swapaxes(1, 2) + bias[0, :, None]
                past = hidden.astype(np.float64) @ recurrent.swapaxes(1, 2) + bias[1, :, None]
                keep, reset = 1 / (1 + np.exp(-fresh[:2] - past[:2]))
                candidate = np.tanh(fresh[2] + reset * past[2])
                hidden = (candidate + keep * (hidden - candidate)).astype(hidden.dtype)
                results.append(hidden)
        return np.stack(results), hidden

    def macs(self, node: Node) -> int:
        steps, batches, _ = node.inputs[0].shape
        return steps * batches * (node.inputs[1].size + node.inputs[2].size)

    def effort(self, node: Node) -> float:
        return self.macs(node) + 10**5 * node.inputs[0].shape[0]
