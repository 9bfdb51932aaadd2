"""Join the steps round a Fourier transform to it.

Exporters spell framing and magnitudes in many ways. So the pass follows where each element comes
from, through any layers that only move data, and matches what results rather than the layers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from nnkiln.ir import Array, Graph, Node, Tensor, ops
from nnkiln.ir.ops.elementwise import is_uniform
from nnkiln.ir.ops.fourier import Magnitude, Spectrum, fourier_basis, has_fast_transform

_MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Split, ops.Unpack, ops.Gather)
_JOINS = (ops.Pack, ops.Concatenation)
_NOWHERE = -1
_LEAST_MATRIX = 16
_SPARSE = 0.5
"""A matrix is stored by its bands if they hold at most this share of it."""


def fuse_spectra(graph: Graph) -> Graph:
    """Give each transform its framing, window and scale, and its magnitudes and mel bands.

    A dense layer whose weights are the transform's becomes one too. Floats round differently.
    """
    nodes = tuple(new for node in graph.nodes for new in _from_matrix(node))
    if not any(isinstance(node.op, Spectrum) for node in nodes):
        return graph
    graph = replace(graph, nodes=nodes)
    changes: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Spectrum) and node.op.power is None:
            framed = _with_framing(graph, node, node.op)
            changes[node] = _reshaped(framed, node.output)
            changes |= _with_magnitudes(graph, node, framed)
    return replace(graph, nodes=tuple(new for n in graph.nodes for new in changes.get(n, [n])))


def _from_matrix(node: Node) -> list[Node]:
    """TFLite has transforms only for powers of two, so a file holds any other as a matrix."""
    if not _is_plain_dense(node) or np.any(node.inputs[2].data):
        return [node]
    source, weights, _ = node.inputs
    rows, samples = weights.shape
    for length in (rows - 2, rows - 1):
        fits = (
            rows % 2 == 0 and length >= max(samples, _LEAST_MATRIX) and has_fast_transform(length)
        )
        matrix = np.asarray(weights.data)
        fits = fits and (matrix[0] == 1).all()
        if fits and np.allclose(matrix, fourier_basis(length, samples), rtol=0, atol=1e-7):
            flat = Tensor(source.name, (source.size // samples, samples), source.dtype)
            transform = _node(Spectrum.of_rows(length, samples), (flat,), node)
            return [_reshape(source, flat, node), *_reshaped(transform, node.output)]
    return [node]


@dataclass(frozen=True)
class _Frames:
    """Each sample of each frame is an element of `source` times a factor."""

    source: Tensor
    places: Array
    factors: Array
    divisors: tuple[Tensor, ...]
    layers: tuple[int, ...]


def _with_framing(graph: Graph, node: Node, op: Spectrum) -> Node:
    """The same transform, reading the earliest tensor in which its frames are evenly spaced."""
    source = node.inputs[0]
    windows = np.lib.stride_tricks.sliding_window_view(_places(source), len(op.window), -1)
    places = windows[..., :: op.hop, :].reshape(-1, len(op.window))
    factors = np.broadcast_to(op.window, places.shape)
    frames: _Frames | None = _Frames(source, places, factors, node.inputs[1:], node.layers)
    best = node
    while frames:
        best = _reading(frames, op, node) or best
        writer = graph.producers.get(frames.source)
        frames = _before(writer, frames) if writer else None
    return best


def _before(node: Node, frames: _Frames) -> _Frames | None:
    """The frames in terms of the input of the node that makes their source."""
    op, (source, *others) = node.op, node.inputs
    changed = replace(frames, source=source, layers=(*node.layers, *frames.layers))
    if isinstance(op, ops.Pad) and op.value == 0 and not source.zero_point:
        places = np.pad(_places(source), op.paddings, constant_values=_NOWHERE)
        return replace(changed, places=_taken(places, frames.places, _NOWHERE))
    if _only_moves(node):
        places = _moved(node, _places(source))[node.outputs.index(frames.source)]
        return replace(changed, places=_taken(places, frames.places, _NOWHERE))
    if frames.source.dtype != np.float32 or getattr(op, "activation", None) not in _UNCLAMPED:
        return None
    if source.dtype == np.int16 and op.name in ("CAST", "DEQUANTIZE") and not source.zero_point:
        return replace(changed, factors=frames.factors * (source.scale if op.name != "CAST" else 1))
    if op.name == "MUL" and source.data is not None:
        source, others = others[0], [source]
    if (
        op.name not in ("MUL", "DIV")
        or source.size != frames.source.size
        or source.data is not None
    ):
        return None
    (other,) = others
    if other.data is not None and (op.name == "MUL" or other.data.all()):
        given = np.broadcast_to(other.data, frames.source.shape).astype(np.float64)
        factors = frames.factors * _taken(
            given if op.name == "MUL" else 1 / given, frames.places, 0
        )
        return replace(changed, source=source, factors=factors)
    if op.name == "DIV" and other.size == 1 and not frames.divisors:
        return replace(changed, divisors=(other,))
    return None


_UNCLAMPED = (None, ops.Activation.NONE)


def _reading(frames: _Frames, op: Spectrum, node: Node) -> Node | None:
    """A transform that reads the source in place, if its last axis holds even frames."""
    factors = np.where(frames.places == _NOWHERE, 0, frames.factors)
    used = np.flatnonzero(factors[0])
    if not used.size or not frames.source.shape or (factors != factors[0]).any():
        return None
    width, samples = int(used[-1]) + 1, frames.source.shape[-1]
    rows, left = divmod(len(factors), frames.source.size // samples)
    if left or not rows or width > samples:
        return None
    hop = int(frames.places[1, used[0]] - frames.places[0, used[0]]) if rows > 1 else samples
    found = replace(op, window=factors[0, :width], hop=hop, squeezed=False)
    if hop < 1:
        return None
    # A window that ends in zeros must still take up its room, or another frame would fit.
    width = max(width, samples - rows * hop + 1)
    if width > op.length:
        return None
    found = replace(found, window=np.pad(found.window, (0, width - len(found.window))))
    starts = _places(frames.source)[..., : samples - width + 1 : hop].reshape(-1, 1)
    if len(starts) != len(factors) or (starts + used != frames.places[:, used]).any():
        return None
    return replace(_node(found, (frames.source, *frames.divisors), node), layers=frames.layers)


class _Kind(Enum):
    PARTS = auto()
    """Real and imaginary parts."""
    SQUARED_PARTS = auto()
    POWER = auto()
    MAGNITUDE = auto()


@dataclass(frozen=True)
class _Values:
    """What a tensor holds, and for which of the transform's parts or bins."""

    kind: _Kind
    places: Array


def _with_magnitudes(graph: Graph, node: Node, framed: Node) -> Iterator[tuple[Node, list[Node]]]:
    """Replace the last layers that give magnitudes or powers, if nothing needs the parts."""
    known = {node.output: _Values(_Kind.PARTS, _places(node.output))}
    followed, ends = {node}, {}
    for later in graph.nodes[graph.nodes.index(node) + 1 :]:
        if results := _after(later, known):
            known |= zip(later.outputs, results, strict=True)
            followed.add(later)
    for tensor, values in known.items():
        readers = [each for each in graph.consumers.get(tensor, ()) if each not in followed]
        if readers or tensor in graph.results:
            ends[tensor] = values
    if len(ends) != 1:
        return
    ((tensor, values),) = ends.items()
    op, last = framed.op, graph.producers[tensor]
    assert isinstance(op, Spectrum)
    if values.kind not in (_Kind.POWER, _Kind.MAGNITUDE) or len(last.outputs) > 1:
        return
    count = node.output.size // (2 * len(op.bins))
    frames, bins = np.divmod(values.places, len(op.bins))
    low, high = int(bins.min()), int(bins.max()) + 1
    op = replace(op, bins=op.bins[low:high], power=2 if values.kind is _Kind.POWER else 1)
    order = np.arange(count * len(op.bins)).reshape(count, -1)
    places = (frames * len(op.bins) + bins - low).ravel()
    layers = tuple(sorted({*framed.layers, *(n for each in followed for n in each.layers)}))
    joined = replace(_node(op, framed.inputs, last), layers=layers)
    if np.array_equal(places, order.ravel()):
        dense, *more = graph.consumers.get(tensor, (last,))
        if not more and tensor not in graph.results and (banded := _with_bands(joined, op, dense)):
            yield dense, _reshaped(banded, dense.output)
        else:
            yield last, _reshaped(joined, tensor)
    elif np.array_equal(places, order.T.ravel()):
        rows = Tensor(tensor.name, order.shape, tensor.dtype)
        swap = _node(ops.Transpose((1, 0)), (rows,), last)
        yield last, [*_reshaped(joined, rows), *_reshaped(swap, tensor)]


def _after(node: Node, known: dict[Tensor, _Values]) -> list[_Values] | None:
    op, given = node.op, [known.get(tensor) for tensor in node.inputs if tensor.data is None]
    first, last = (given[0], given[-1]) if given else (None, None)
    if not (first and last) or len(given) > 2 or first.kind is not last.kind:
        return None
    kind, places = first.kind, first.places
    if _only_moves(node):
        return [_Values(kind, each) for each in _moved(node, places)]
    if isinstance(op, _JOINS) and len(given) == len(node.inputs) == 2:
        joined = (np.stack if isinstance(op, ops.Pack) else np.concatenate)(
            [places, last.places], op.axis
        )
        return [_Values(kind, joined)]
    if getattr(op, "activation", None) not in _UNCLAMPED or places.shape != last.places.shape:
        return None
    exponent = node.inputs[-1]
    squares = (
        op.name == "SQUARE"
        or (op.name == "MUL" and len(given) == 2 and np.array_equal(places, last.places))
        or (op.name == "POW" and is_uniform(exponent) and np.all(exponent.data == 2))
    )
    if squares and kind in _SQUARED and places.shape == node.output.shape:
        return [_Values(_SQUARED[kind], places)]
    if op.name == "SQRT" and kind is _Kind.POWER:
        return [_Values(_Kind.MAGNITUDE, places)]

    if isinstance(op, Magnitude) and kind is _Kind.PARTS:
        result, pairs = _Kind.MAGNITUDE, places
    elif op.name == "ADD" and len(given) == 2 and kind is _Kind.SQUARED_PARTS:
        result, pairs = _Kind.POWER, np.stack([places, last.places], -1)
    elif isinstance(op, ops.AlongAxes) and op.name == "SUM" and kind is _Kind.SQUARED_PARTS:
        result, pairs = _Kind.POWER, np.moveaxis(places, op.axes, range(-len(op.axes), 0))
    else:
        return None
    pairs = np.sort(pairs.reshape(node.output.size, -1))
    if pairs.shape[1] != 2 or (pairs != pairs[:, :1] // 2 * 2 + [0, 1]).any():
        return None
    return [_Values(result, pairs[:, 0].reshape(node.output.shape) // 2)]


_SQUARED = {_Kind.PARTS: _Kind.SQUARED_PARTS, _Kind.MAGNITUDE: _Kind.POWER}


def _with_bands(node: Node, op: Spectrum, dense: Node) -> Node | None:
    if not _is_plain_dense(dense) or dense.inputs[1].shape[1] != len(op.bins):
        return None
    matrix, offsets = (np.asarray(tensor.data) for tensor in dense.inputs[1:])
    used = np.flatnonzero(matrix.any(0))
    spans = sum(int(np.ptp(np.flatnonzero(row))) + 1 for row in matrix if row.any())
    if not used.size or spans > _SPARSE * matrix.size:
        return None
    kept = slice(int(used[0]), int(used[-1]) + 1)
    banded = replace(op, bins=op.bins[kept], bands=matrix[:, kept], offsets=offsets)
    return replace(_node(banded, node.inputs, dense), layers=(*node.layers, *dense.layers))


def _is_plain_dense(node: Node) -> bool:
    return (
        isinstance(node.op, ops.FullyConnected)
        and node.op.activation is ops.Activation.NONE
        and all(tensor.dtype == np.float32 for tensor in node.inputs)
        and all(tensor.data is not None for tensor in node.inputs[1:])
    )


def _only_moves(node: Node) -> bool:
    return isinstance(node.op, _MOVES) and all(each.data is not None for each in node.inputs[1:])


def _moved(node: Node, places: Array) -> tuple[Array, ...]:
    return node.op.evaluate(node, [places, *(np.asarray(each.data) for each in node.inputs[1:])])


def _places(tensor: Tensor) -> Array:
    return np.arange(tensor.size).reshape(tensor.shape)


def _taken(values: Array, places: Array, otherwise: int) -> Array:
    return np.where(places == _NOWHERE, otherwise, values.ravel()[places])


def _node(op: Spectrum | ops.Transpose, inputs: tuple[Tensor, ...], like: Node) -> Node:
    result = Tensor(like.name, op.shapes(inputs)[0], np.dtype(np.float32))
    return Node(op, inputs, (result,), like.layers)


def _reshape(source: Tensor, result: Tensor, like: Node) -> Node:
    return Node(ops.Reshape(result.shape), (source,), (result,), like.layers[-1:])


def _reshaped(node: Node, result: Tensor) -> list[Node]:
    if node.output.shape == result.shape:
        return [replace(node, outputs=(result,))]
    return [node, _reshape(node.output, result, node)]
