"""What each of TIDL's layers computes, in floats."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkiln.formats import network as net
from nnkiln.formats.limits import MAX_ANCHORS, check_limit
from nnkiln.formats.network import Value, planar
from nnkiln.formats.network.detection import Suppression, anchor_grid, detection_output
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tidl.parameters import PRELU, activation
from nnkiln.formats.tidl.records import Record
from nnkiln.ir import Array
from nnkiln.ir.ops import Axis

_CENTRE_SIZE = 2
_HEAD_FIELDS = 12


@dataclass(frozen=True)
class Layer:
    record: Record
    inputs: Sequence[Value]
    parameters: Mapping[str, Array]
    pieces: dict[Value, list[Value]]
    """For the whole network: the feature maps that each flattened tensor holds, end to end."""

    @property
    def x(self) -> Value:
        return self.inputs[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.record.outputs[0].shape


def compute(layer: Layer) -> list[Value]:
    """Each result has the shape that the file declares, but for a list of detections."""
    record = layer.record
    if not (layer.inputs and record.outputs):
        raise ValueError("it has no input, or no output")
    results = IMPORTERS[record.kind](layer)
    if record.kind == "DetectionOutput":
        return results
    for value, port in zip(results, record.outputs, strict=False):
        if value.shape != port.shape:
            raise ValueError(f"it declares an output of {port.shape}, and computes {value.shape}")
    return results


def _finished(layer: Layer, x: Value) -> Value:
    """Add the layer's bias, and apply its activation."""
    if "bias" in layer.parameters:
        x = x + planar.by_channel(layer.parameters["bias"], x)
    if (relu := activation(layer.record)) is None:
        return x
    if relu[9] == PRELU:
        return planar.prelu(x, layer.parameters["slopes"])
    return net.apply(_choice(("RELU", "", "RELU6"), relu[9], "activation"), x)


def _choice(names: Sequence[str], code: int, what: str) -> str:
    if not 0 <= code < len(names):
        raise UnsupportedError(f"with {what} {code}")
    return names[code]


def _centred(axis: Axis, length: int, count: int) -> Axis:
    """TensorFlow pads only as much as its windows need, and puts the odd cell last."""
    total = max((count - 1) * axis.stride + axis.span - length, 0)
    before = min(axis.before, total // 2)
    return replace(axis, before=before, after=total - before) if axis.before else axis


def _convolution(layer: Layer) -> list[Value]:
    record, weights = layer.record, layer.parameters["weights"]
    fields = zip(*map(record.pair, (12, 14, 16, 18, 18)), strict=True)
    axes, transposed = [Axis(*each) for each in fields], record.kind == "Deconv2D"
    if min(record.pair(14)) < 1:
        raise ValueError("its strides must be positive")
    if transposed:
        # They are stored for an ordinary convolution over the input with zeros put in.
        weights = weights[..., ::-1, ::-1]
    elif record.centred:
        lengths = zip(axes, layer.x.shape[2:], strict=True)
        axes = [_centred(axis, n, axis.output_length(n)) for axis, n in lengths]
    x = _finished(layer, planar.convolution(layer.x, weights, axes, record.words[11], transposed))
    return [_pooled(layer, x, 30) if record.words[27] else x]


def _pooled(layer: Layer, x: Value, first: int) -> Value:
    """`first` is where the pool's own record starts. The declared shape says how it rounds."""
    record = layer.record
    averages = _choice(("max", "average"), record.words[first + 1], "pooling method") == "average"
    if not any(record.pair(first + 2)):
        pooled = planar.global_pool(x, averages)
        return pooled.reshape(layer.shape) if pooled.size == math.prod(layer.shape) else pooled
    fields = zip(*(record.pair(first + word) for word in (2, 4, 6, 6)), strict=True)
    axes = [Axis(taps, stride, 1, before, after) for taps, stride, before, after in fields]
    if min(min(axis.taps, axis.stride, axis.before + 1) for axis in axes) < 1:
        raise ValueError("its pool's kernel and strides must be positive")
    for axis, length, count in zip(axes, x.shape[2:], layer.shape[2:], strict=True):
        if not 0 <= count - axis.output_length(length) <= 1:
            raise ValueError(f"its pool cannot turn {x.shape} into {layer.shape}")
    if record.centred:
        axes = list(map(_centred, axes, x.shape[2:], layer.shape[2:]))
    return planar.pool(x, axes, layer.shape[2:], averages, counts_padding=not record.centred)


def _batch_norm(layer: Layer) -> list[Value]:
    factors = layer.parameters.get("weights", np.ones(1))
    return [_finished(layer, layer.x * planar.by_channel(factors, layer.x))]


def _dense(layer: Layer) -> list[Value]:
    weights = layer.x.constant(layer.parameters["weights"].T)
    x = _finished(layer, net.matmul(planar.flattened(layer.x, 1), weights))
    return [x.reshape(layer.shape)]


def _elementwise(layer: Layer) -> list[Value]:
    name = _choice(("MUL", "ADD", "MAXIMUM"), layer.record.words[5], "operation")
    return [_finished(layer, planar.combine(name, layer.inputs))]


def _class_axis(x: Value) -> int:
    """A vector lies along the width."""
    return 3 if x.shape[1:3] == (1, 1) else 1


def _arg_max(layer: Layer) -> list[Value]:
    axis = _class_axis(layer.x)
    return [net.first_position("ARG_MAX", layer.x, axis, np.int32).unsqueeze(axis)]


def _flatten(layer: Layer) -> list[Value]:
    flat = layer.x.reshape(layer.shape)
    layer.pieces[flat] = layer.pieces.get(layer.x, [layer.x])
    return [flat]


def _concatenate(layer: Layer) -> list[Value]:
    vectors = layer.shape[1:3] == (1, 1)
    joined = net.concatenate(layer.inputs, 3 if vectors else 1)
    if vectors:
        layer.pieces[joined] = [p for each in layer.inputs for p in layer.pieces.get(each, [each])]
    return [joined]


def _crop(layer: Layer) -> list[Value]:
    return [planar.crop(layer.x, (0, 0, *layer.record.pair(3)), layer.shape)]


def _detection(layer: Layer) -> list[Value]:
    """Its scores have had no softmax yet."""
    record, word = layer.record, layer.record.words
    if word[7] != _CENTRE_SIZE or not word[13] or record.real(10) not in (0, 1):
        raise UnsupportedError("with corner offsets, a box for each class, or an adaptive overlap")
    if len(layer.inputs) < 2:
        raise ValueError("it needs offsets and scores")
    grids, anchors, variances = _priors(layer.parameters["priors"])
    offsets, scores = (_by_box(layer, layer.inputs[n], grids, (4, word[5])[n]) for n in (0, 1))
    rules = Suppression(word[6], record.real(8), record.real(9), word[11], word[12])
    variances = np.ones_like(variances) if word[14] else variances
    return [detection_output(offsets, net.softmax(scores, 2), anchors, variances, rules, True)]


def _priors(numbers: Array) -> tuple[list[tuple[int, int, int]], Array, Array]:
    """Each head's anchors for a cell, rows and columns; then every box's anchor and variances."""
    if not (np.isfinite(numbers).all() and 1 <= numbers[0] <= len(numbers)):
        raise ValueError("its prior boxes are damaged")
    grids, anchors, variances, rest, total = [], [], [], numbers[1:], 0
    for _ in range(int(numbers[0])):
        if len(rest) < _HEAD_FIELDS or min(rest[:5]) < 1 or len(rest) < _HEAD_FIELDS + 2 * rest[0]:
            raise ValueError("its prior boxes are damaged")
        count, columns, rows = map(int, rest[:3])
        total += rows * columns * count
        check_limit(total, MAX_ANCHORS, "prior boxes")
        image, steps, offset = rest[3:5], rest[5:7], rest[7]
        sizes = rest[_HEAD_FIELDS : _HEAD_FIELDS + 2 * count].reshape(count, 2)
        anchors.append(anchor_grid((rows, columns), steps, offset, sizes, image))
        variances.append(np.broadcast_to(rest[8:_HEAD_FIELDS], anchors[-1].shape))
        grids.append((count, rows, columns))
        rest = rest[_HEAD_FIELDS + 2 * count :]
    return grids, np.vstack(anchors), np.vstack(variances)


def _by_box(layer: Layer, flat: Value, grids: Sequence[tuple[int, ...]], fields: int) -> Value:
    """Each head is flattened as anchor, field, row and column. Give (1, boxes, fields).

    Taken from before they were flattened, the feature maps lie in that order already.
    """
    shapes = [(1, count * fields, rows, columns) for count, rows, columns in grids]
    heads = layer.pieces.get(flat, [])
    if [head.shape for head in heads] != shapes:
        heads = net.split(flat.reshape((-1,)), 0, [math.prod(shape) for shape in shapes])
    maps = (head.reshape(shape) for head, shape in zip(heads, shapes, strict=True))
    return net.concatenate([each.moveaxis(1, 3).reshape((1, -1, fields)) for each in maps], 1)


IMPORTERS: dict[str, Callable[[Layer], list[Value]]] = {
    "ArgMax": _arg_max,
    "BatchNorm": _batch_norm,
    "Bias": lambda layer: [_finished(layer, layer.x)],
    "Concat": _concatenate,
    "Convolution": _convolution,
    "Crop": _crop,
    "Deconv2D": _convolution,
    "DetectionOutput": _detection,
    "DropOut": lambda layer: [layer.x],
    "EltWise": _elementwise,
    "Flatten": _flatten,
    "InnerProduct": _dense,
    "PReLU": lambda layer: [_finished(layer, layer.x)],
    "Pooling": lambda layer: [_pooled(layer, layer.x, 0)],
    "ReLU": lambda layer: [_finished(layer, layer.x)],
    "Slice": lambda layer: net.split(layer.x, 1, [p.shape[1] for p in layer.record.outputs]),
    "SoftMax": lambda layer: [net.softmax(layer.x, _class_axis(layer.x))],
    "Split": lambda layer: [layer.x] * len(layer.record.outputs),
}
