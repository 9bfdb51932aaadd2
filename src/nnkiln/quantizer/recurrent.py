"""Layers with memory, written out step by step. Each gives its output, then its next state."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.formats.network import Value, clip, concatenate, convolve, matmul, reduce
from nnkiln.formats.network.recurrence import unroll_gru, unroll_lstm
from nnkiln.ir import Operator, ops
from nnkiln.ir.ops.gru import Gru
from nnkiln.ir.ops.recurrent import CircularBuffer, Lstm, Svdf


def _svdf(op: Svdf, frame: Value, *operands: Value) -> Sequence[Value]:
    features, times, bias, state = operands
    filters, steps = times.shape
    newest = matmul(frame, features.transpose((1, 0))).unsqueeze(2)
    history = concatenate([state.reshape((-1, filters, steps))[:, :, 1:], newest], 2)
    filtered = convolve(history.moveaxis(1, 2), times.unsqueeze(2), [ops.Axis(steps)], filters)
    sums = reduce("SUM", filtered.reshape((-1, bias.size, op.rank)), [2]) + bias
    return clip(sums, *op.activation.bounds), history


def _circular_buffer(_: CircularBuffer, frame: Value, earlier: Value) -> Sequence[Value]:
    frames = concatenate([earlier, frame], 1)
    return frames, frames[:, 1:]


UNROLLERS: dict[type[Operator], Callable[..., Sequence[Value]]] = {
    Gru: unroll_gru,
    Lstm: unroll_lstm,
    Svdf: _svdf,
    CircularBuffer: _circular_buffer,
}
