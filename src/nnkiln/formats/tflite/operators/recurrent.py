"""UNIDIRECTIONAL_SEQUENCE_LSTM, SVDF and CIRCULAR_BUFFER."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.container import custom
from nnkiln.formats.tflite.draft import Exporter
from nnkiln.formats.tflite.layer import Imported, Importer, Layer, alike, quantized
from nnkiln.formats.tflite.operators.custom import Settings
from nnkiln.formats.tflite.operators.options import read_activation
from nnkiln.formats.tflite.operators.weights import read_bias
from nnkiln.ir import Array, Operator, Quantization, Tensor
from nnkiln.ir.ops import Requantization, Reshape, dequantize_values
from nnkiln.ir.ops.recurrent import CircularBuffer, Lstm, LstmArithmetic, Svdf
from nnkiln.ir.ops.requantization import Rounding

_MOST_DEPTH = 2**15
"""Keeps a sum of 8-bit products within 32 bits, and of 16-bit ones within 40."""

_LSTM_EXTRAS = {
    "peepholes": range(9, 12),
    "a projection": range(16, 18),
    "layer normalization": range(20, 24),
}
_GATE_SCALE, _ACTIVATED_SCALE = 2.0**-12, 2.0**-15
_MOST_CELL_SHIFT = 12
_INT16 = (-(2**15), 2**15 - 1)


def read_lstm(layer: Layer) -> Imported:
    options = layer.options("UnidirectionalSequenceLSTMOptions")
    for extra, positions in _LSTM_EXTRAS.items():
        if any(map(layer.has_input, positions)):
            raise UnsupportedError(f"with {extra}")
    if not layer.has_input(1) or options.diagonalRecurrentTensors:
        raise UnsupportedError("with coupled gates or diagonal weights")
    if options.fusedActivationFunction != schema.ActivationFunctionType.TANH:
        raise UnsupportedError("whose activation is not TANH")
    source = layer.input(0)
    hidden, cell = (layer.memory(layer.input_index(position)) for position in (18, 19))
    floats = source.dtype.kind == "f"
    if (hidden.dtype, cell.dtype.name) != (source.dtype, "float32" if floats else "int16"):
        raise UnsupportedError(f"on {source.dtype} with {hidden.dtype} and {cell.dtype} state")
    matrices = [_matrix(layer, position, source) for position in range(1, 9)]
    biases = [
        read_bias(layer, n, source, matrices[0], len(_data(matrices[0]))) for n in range(12, 16)
    ]
    parts = {"weights": matrices[:4], "recurrent": matrices[4:], "bias": biases}
    stacks = [_stacked(f"{layer.output.name}/{role}", gates) for role, gates in parts.items()]
    clip = options.cellClip if 0 < options.cellClip < math.inf else None
    if floats:
        return Lstm(bool(options.timeMajor), clip, None), (source, *stacks, hidden, cell)
    arithmetic = _lstm_arithmetic(
        quantized(source), quantized(hidden), quantized(cell), matrices, biases
    )
    clip = None if clip is None else int(min(clip / cell.scale, _INT16[1]))
    return Lstm(bool(options.timeMajor), clip, arithmetic), (source, *stacks, hidden, cell)


def _lstm_arithmetic(
    source: Tensor,
    hidden: Tensor,
    cell: Tensor,
    matrices: Sequence[Tensor],
    biases: Sequence[Tensor],
) -> LstmArithmetic:
    wide = source.dtype.name == "int16"
    if cell.zero_point or (wide and (source.zero_point or hidden.zero_point)):
        raise UnsupportedError("on int16 whose zero point is not 0")
    if wide and any(bias.dtype.name != "int64" for bias in biases):
        raise UnsupportedError("on int16 with a bias that is not int64")
    shift = round(math.log2(cell.scale / _GATE_SCALE))
    if abs(shift) > _MOST_CELL_SHIFT:
        raise ValueError(f"its cell cannot have the scale {cell.scale:g}")

    def gates(operand: Tensor, weights: Sequence[Tensor]) -> Requantization:
        scales = [operand.scale * each.scale / _GATE_SCALE for each in weights]
        found = _scaling(scales, 0, _INT16, most=2**7 if wide else 2**30)
        return replace(found, rounding=Rounding.WIDE if wide else Rounding.TWICE)

    return LstmArithmetic(
        gates(source, matrices[:4]),
        gates(hidden, matrices[4:]),
        _scaling([_ACTIVATED_SCALE], 0, _INT16),
        _scaling([_ACTIVATED_SCALE**2 / cell.scale], 0, _INT16),
        _scaling([_ACTIVATED_SCALE**2 / hidden.scale], hidden.zero_point, _limits(hidden)),
        shift,
    )


def read_svdf(layer: Layer) -> Imported:
    options = layer.options("SVDFOptions")
    source, state = layer.input(0), layer.memory(layer.input_index(4))
    floats = source.dtype.kind == "f"
    if state.dtype.name not in (("float32",) if floats else ("int8", "int16")):
        raise UnsupportedError(f"on {source.dtype} with {state.dtype} state")
    if options.rank < 1:
        raise ValueError(f"its rank is {options.rank}")
    features, times = _matrix(layer, 1, source), _matrix(layer, 2, source, state.dtype.name)
    bias = read_bias(layer, 3, source, features, features.shape[0] // options.rank)
    requantizations = None
    if not floats:
        source, state, output = map(quantized, (source, state, layer.output))
        requantizations = (
            _scaling([_ratio_in_float32(source, features, state)], 0, _limits(state)),
            _scaling([_ratio_in_float32(state, times, output)], output.zero_point, _limits(output)),
        )
    op = Svdf(options.rank, read_activation(options), requantizations)
    return op, (source, features, times, bias, state)


def read_circular_buffer(layer: Layer) -> Imported:
    frame, shape = layer.input(0), layer.output.shape
    # With any other count, TFLite Micro abandons most runs at this layer.
    if Settings(layer).real("cycles_max", 0) != 1:
        raise UnsupportedError("whose cycles_max is not 1")
    if len(shape) != 4:
        raise ValueError(f"its output must have 4 dimensions, but has shape {shape}")
    if shape[1] == 1:
        return Reshape(frame.shape), (frame,)
    like = replace(layer.output, shape=(shape[0], shape[1] - 1, *shape[2:]))
    return CircularBuffer(), (frame, layer.memory(replace(like, name=f"{like.name}/earlier")))


def _data(constant: Tensor) -> Array:
    return np.asarray(constant.data)


def _matrix(layer: Layer, position: int, source: Tensor, integer_type: str = "int8") -> Tensor:
    """A float layer's integer weights are turned into floats."""
    weights, floats = layer.constant(position, "weights"), source.dtype.kind == "f"
    if len(weights.shape) != 2 or not weights.size:
        raise ValueError(f"its weights cannot have shape {weights.shape}")
    if weights.shape[1] > _MOST_DEPTH:
        raise UnsupportedError(f"with rows of more than {_MOST_DEPTH:,} weights")
    if floats and weights.dtype == source.dtype:
        return weights
    if weights.dtype.name != ("int8" if floats else integer_type):
        raise UnsupportedError(f"with {weights.dtype} weights")
    if quantized(weights).quantization != Quantization((weights.scale,), (0,)):
        raise UnsupportedError("with weights that have a zero point or several scales")
    if not floats:
        return weights
    reals = dequantize_values(_data(weights), weights)
    return Tensor(weights.name, weights.shape, reals.dtype, data=reals)


def _stacked(name: str, gates: Sequence[Tensor]) -> Tensor:
    if len({gate.shape for gate in gates}) > 1:
        raise ValueError("its gates differ in shape")
    data = np.stack([_data(gate) for gate in gates], 1)
    return Tensor(name, data.shape, data.dtype, data=data)


def _limits(tensor: Tensor) -> tuple[int, int]:
    return int(np.iinfo(tensor.dtype).min), int(np.iinfo(tensor.dtype).max)


def _ratio_in_float32(source: Tensor, weights: Tensor, result: Tensor) -> float:
    with np.errstate(all="ignore"):
        return float(np.float32(source.scale) * weights.scale / result.scale)


def _scaling(
    scales: Sequence[float], zero_point: int, limits: tuple[int, int], most: int = 2**30
) -> Requantization:
    if not max(scales) < most - 1:
        raise ValueError("a scale of its results is too small for its inputs' scales")
    return Requantization.from_scales(scales, zero_point, *limits)


IMPORTERS = {
    Lstm.name: Importer(read_lstm, alike("int8", "int16", "float32")),
    Svdf.name: Importer(read_svdf, alike("int8", "float32")),
    custom(CircularBuffer.name): Importer(read_circular_buffer, alike("int8")),
}
EXPORTERS: dict[type[Operator], Exporter] = {}
