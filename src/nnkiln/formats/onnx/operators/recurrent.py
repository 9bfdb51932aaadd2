"""RNN, GRU and LSTM: as one layer, or as dense layers and functions for each time step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np

from nnkiln.formats.network import (
    Value,
    apply,
    arange,
    broadcast_to,
    clip,
    decompositions,
    matmul,
    split,
    stack,
    where,
)
from nnkiln.formats.network.control import scan
from nnkiln.formats.onnx.layer import Importer, Layer
from nnkiln.ir import Operator
from nnkiln.ir.ops.gru import Gru
from nnkiln.ir.ops.recurrent import Lstm

Function = Callable[[Value], Value]

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "elu": (decompositions.elu, (1,)),
    "hardsigmoid": (decompositions.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: apply("LEAKY_RELU", x, parameter=alpha), (0.01,)),
    "relu": (partial(apply, "RELU"), ()),
    "scaledtanh": (lambda x, alpha, beta: apply("TANH", x * beta) * alpha, (1, 1)),
    "sigmoid": (partial(apply, "LOGISTIC"), ()),
    "softplus": (decompositions.softplus, ()),
    "softsign": (lambda x: x / (apply("ABS", x) + 1), ()),
    "tanh": (partial(apply, "TANH"), ()),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0), (1,)),
}
"""Each with the defaults of the parameters that it takes."""


@dataclass(frozen=True)
class _Cell:
    """One direction's constants. A step takes the frame's share of the gates, and the state."""

    layer: Layer
    recurrent: Value
    bias: Value
    peepholes: Value | None
    functions: Sequence[Function]

    def remembered(self, hidden: Value, gates: slice = slice(None)) -> Value:
        return matmul(hidden, self.recurrent[gates].moveaxis(0, 1)) + self.bias[gates]

    def gate(self, number: int, sums: Value) -> Value:
        limit = self.layer["clip"]
        return self.functions[number](sums if limit is None else clip(sums, -limit, limit))


def _rnn_step(cell: _Cell, fresh: Value, hidden: Value) -> list[Value]:
    return [cell.gate(0, fresh + cell.remembered(hidden))]


def _gru_step(cell: _Cell, fresh: Value, hidden: Value) -> list[Value]:
    units = hidden.shape[1]
    gating, rest = slice(2 * units), slice(2 * units, None)
    linear = cell.layer["linear_before_reset"]
    remembered = cell.remembered(hidden) if linear else cell.remembered(hidden, gating)
    keep, reset = split(cell.gate(0, fresh[:, gating] + remembered[:, gating]), 1, [units] * 2)
    past = reset * remembered[:, rest] if linear else cell.remembered(reset * hidden, rest)
    candidate = cell.gate(1, fresh[:, rest] + past)
    return [candidate + keep * (hidden - candidate)]


def _lstm_step(cell: _Cell, fresh: Value, hidden: Value, memory: Value) -> list[Value]:
    units, sums = hidden.shape[1], fresh + cell.remembered(hidden)
    admit, show, keep, candidate = split(sums, 1, [units] * 4)
    if cell.peepholes is None:
        admit, show, keep = split(cell.gate(0, sums[:, : 3 * units]), 1, [units] * 3)
    else:
        admit = cell.gate(0, admit + cell.peepholes[0] * memory)
        keep = cell.gate(0, keep + cell.peepholes[2] * memory)
    keep = 1 - admit if cell.layer["input_forget"] else keep
    memory = keep * memory + admit * cell.gate(1, candidate)
    if cell.peepholes is not None:
        show = cell.gate(0, show + cell.peepholes[1] * memory)
    return [show * cell.functions[2](memory), memory]


def _functions(layer: Layer, names: Sequence[str]) -> Iterator[Function]:
    """The functions that take an alpha or a beta share out those that are given, in turn."""
    given = [iter(layer.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"its activation {name[:40]!r} is unknown")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield partial(_activated, function, list(map(next, given, defaults)))


def _activated(function: Callable[..., Value], parameters: list[float], x: Value) -> Value:
    return function(x, *parameters)


def read_recurrent(
    step: Callable[..., list[Value]], gates: int, defaults: list[str], layer: Layer
) -> list[Value]:
    direction = layer.choice("direction", "forward", "reverse", "bidirectional")
    backward = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    x, weights, recurrent = layer.x, layer.input(1), layer.input(2)
    if not x.rank == weights.rank == recurrent.rank == 3 or not x.size:
        raise ValueError("its sequence and its weights must have 3 dimensions")
    x = x.moveaxis(0, 1) if layer["layout"] else x
    sides, units = len(backward), recurrent.shape[2]
    if not weights.shape[:2] == recurrent.shape[:2] == (sides, gates * units):
        raise ValueError(f"its weights do not suit {sides} directions of {units} units")
    biases = layer.input(3, np.zeros((sides, 2 * gates * units))).reshape((sides, 2, -1))
    states = []
    for position in range(5, 7 if step is _lstm_step else 6):
        state = layer.input(position, 0).ranked(3)
        state = state.moveaxis(0, 1) if layer["layout"] else state
        states.append(broadcast_to(state, (sides, x.shape[1], units)))
    functions = list(_functions(layer, layer["activations"] or defaults * sides))
    if len(functions) < sides * len(defaults):
        raise ValueError("it has too few activations")

    results, lengths, peepholes = [], layer.optional(4), layer.optional(7)
    if lengths and lengths.data is not None and (lengths.data == x.shape[0]).all():
        lengths = None
    if peepholes and peepholes.data is not None and not peepholes.data.any():
        peepholes = None
    for side, reverses in enumerate(backward):
        own = peepholes and peepholes.reshape((sides, 3, units))[side]
        cell = _Cell(
            layer, recurrent[side], biases[side, 1], own, functions[side * len(defaults) :]
        )
        start = [state[side] for state in states]
        if x.shape[0] > 1 and not (lengths or peepholes) and _is_plain(layer, step, defaults):
            operands = (weights[side], recurrent[side], biases[side])
            results.append(_as_one_layer(x, operands, start, reverses))
        else:
            fresh = matmul(x, weights[side].moveaxis(0, 1)) + biases[side, 0]
            results.append(_run(partial(step, cell), fresh, start, lengths, reverses))
    sequences, *ends = zip(*results, strict=True)
    if layer["layout"]:
        return [stack(sequences, 1).moveaxis(2, 0), *(stack(end, 1) for end in ends)]
    return [stack(sequences, 1), *(stack(end, 0) for end in ends)]


def _is_plain(layer: Layer, step: Callable[..., list[Value]], defaults: list[str]) -> bool:
    """Whether it is a GRU or an LSTM as PyTorch and Keras have them, with constant weights."""
    names = [name.lower() for name in layer["activations"] or defaults]
    usual = all(name == default.lower() for name, default in zip(names, cycle(defaults)))
    constant = all(v.data is not None for v in map(layer.optional, (1, 2, 3)) if v is not None)
    kind = not layer["input_forget"] if step is _lstm_step else layer["linear_before_reset"]
    return bool(kind) and usual and constant and layer["clip"] is None


def _as_one_layer(
    x: Value, constants: Sequence[Value], start: list[Value], reverses: bool
) -> list[Value]:
    units, order = start[0].shape[1], slice(None, None, -1 if reverses else 1)
    weights, recurrent, bias = (np.asarray(value.data) for value in constants)
    op: Operator = Gru()
    arrays = [
        *(matrix.reshape(-1, units, matrix.shape[1]) for matrix in (weights, recurrent)),
        bias.reshape(2, -1, units),
    ]
    if len(start) > 1:
        op, arrays[2] = Lstm(True, None, None), arrays[2].sum(0)
        # ONNX's gates are the input, the output, the forget gate and the candidate.
        arrays = [array[[0, 2, 3, 1]].swapaxes(0, 1) for array in arrays]
    operands = [value.laid() for value in (x[order], *map(x.constant, arrays), *start)]
    sequence, *ends = (Value.of(x.network, tensor) for tensor in x.network.add(op, operands))
    return [sequence[order], *ends]


def _run(
    step: Callable[..., list[Value]],
    fresh: Value,
    start: list[Value],
    lengths: Value | None,
    reverses: bool,
) -> list[Value]:
    """Give every hidden state, and then the last state. Past a sequence's length they are 0."""
    count = fresh.shape[0]
    if lengths is None:

        def plain(state: list[Value], frames: list[Value]) -> tuple[list[Value], list[Value]]:
            state = step(frames[0], *state)
            return state, state[:1]

        ends, (sequence,) = scan(plain, start, [fresh], [reverses], [reverses])
        return [sequence, *ends]

    def masked(state: list[Value], frames: list[Value]) -> tuple[list[Value], list[Value]]:
        frame, live = frames
        pairs = zip(step(frame, *state), state, strict=True)
        state = [where(live, new, old) for new, old in pairs]
        return state, [where(live, state[0], 0)]

    lengths = lengths.reshape((fresh.shape[1], 1))
    live = lengths > arange(count)[:, None, None]
    ends, (sequence,) = scan(masked, start, [fresh, live], [reverses] * 2, [reverses])
    return [sequence, *(where(lengths > 0, end, 0) for end in ends)]


IMPORTERS: dict[str, Importer] = {
    "GRU": partial(read_recurrent, _gru_step, 3, ["Sigmoid", "Tanh"]),
    "LSTM": partial(read_recurrent, _lstm_step, 4, ["Sigmoid", "Tanh", "Tanh"]),
    "RNN": partial(read_recurrent, _rnn_step, 1, ["Tanh"]),
}
