"""Recurrent layers written out step by step. Each gives its output, and then its next state."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.formats.network.matrices import matmul
from nnkiln.formats.network.movement import concatenate, stack
from nnkiln.formats.network.values import Value, apply, clip
from nnkiln.ir.ops.gru import Gru
from nnkiln.ir.ops.recurrent import Lstm


def unroll_lstm(op: Lstm, sequence: Value, *operands: Value) -> Sequence[Value]:
    """The three gates share a matrix. The candidate's sums have a narrower range of their own."""
    weights, recurrent, bias, hidden, cell = operands
    both = concatenate([weights, recurrent], 2)
    gating = concatenate([both.along(1, n) for n in (0, 1, 3)], 0).transpose((1, 0))
    offsets = concatenate([bias.along(1, n) for n in (0, 1, 3)], 0)
    proposing, units = both.along(1, 2).transpose((1, 0)), hidden.shape[1]
    time, results = int(not op.time_major), []
    for step in range(sequence.shape[time]):
        seen = concatenate([sequence.along(time, step), hidden], 1)
        gates = apply("LOGISTIC", matmul(seen, gating) + offsets)
        admit, keep, show = (gates[:, n * units : (n + 1) * units] for n in range(3))
        candidate = apply("TANH", matmul(seen, proposing) + bias.along(1, 2))
        cell = keep * cell + admit * candidate
        cell = cell if op.clip is None else clip(cell, -op.clip, op.clip)
        hidden = show * apply("TANH", cell)
        results.append(hidden)
    return stack(results, time), hidden, cell


def unroll_gru(_: Gru, sequence: Value, *operands: Value) -> Sequence[Value]:
    weights, recurrent, bias, hidden = operands
    units = hidden.shape[1]
    gating = concatenate([weights, recurrent], 2)[:2].reshape((2 * units, -1)).transpose((1, 0))
    offsets = (bias[0, :2] + bias[1, :2]).reshape((-1,))
    fresh = matmul(sequence, weights[2].transpose((1, 0))) + bias[0, 2]
    recalling, results = recurrent[2].transpose((1, 0)), []
    for step in range(sequence.shape[0]):
        seen = concatenate([sequence[step], hidden], 1)
        gates = apply("LOGISTIC", matmul(seen, gating) + offsets)
        past = gates[:, units:] * (matmul(hidden, recalling) + bias[1, 2])
        candidate = apply("TANH", fresh[step] + past)
        hidden = candidate + gates[:, :units] * (hidden - candidate)
        results.append(hidden)
    return stack(results, 0), hidden
