"""Run in integers each float layer that lies between a DEQUANTIZE and a QUANTIZE."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, Dequantized, Graph, Node, Quantization, Tensor, ops
from nnkiln.ir.ops import Requantization, arithmetic
from nnkiln.ir.ops.reduction_formulas import REDUCTIONS
from nnkiln.ir.ops.resize import WEIGHT_BITS
from nnkiln.ir.ops.scaled_functions import Call
from nnkiln.passes.integer_forms import (
    INT8,
    IntegerLayers,
    selects,
    stored_as,
    stored_like,
    whole_weights,
    zero_point_for,
)

_LARGEST_BIAS = 2**29
_MOST_SUMMED = 2**23
"""Of 8-bit steps, in 32 bits."""


def find_quantized_layers(graph: Graph) -> Graph:
    """Turn each float layer between a Dequantize and a Quantize into an integer layer.

    Each result stays within one step of the float layer's, rounded.

    Moves and clamps on either side of a layer become integer ones too. Functions of one tensor,
    such as LOGISTIC, are left between their conversions, which compile to one exact table.
    """
    wanted, built = _roundings(graph), IntegerLayers()
    rounded: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        built.layers, result = node.layers, node.outputs[0]
        if _rounds(node):
            (source,) = node.inputs
            stored = built.converted(rounded.get(source, source), result)
            built.add(ops.Reshape(result.shape), (stored,), result)
            continue
        built.nodes.append(_with_stored_weights(node))
        if isinstance(node.op, ops.Dequantize) and node.inputs[0].dtype.itemsize == 1:
            built.exact[result] = built.converted(node.inputs[0], _signed(node.inputs[0]))
        elif selects(node) and (exact := built.select_exactly(node)):
            built.exact[result] = exact
        elif result in wanted and selects(node):
            rounded[result] = built.select(node, wanted[result], rounded)
        elif result in wanted and (computed := _compute(built, node, wanted[result])):
            rounded[result] = computed
    return _with_scaled_inputs(replace(graph, nodes=tuple(built.nodes)))


def _rounds(node: Node) -> bool:
    return isinstance(node.op, ops.Quantize) and node.op.to_even and node.output.dtype.itemsize == 1


def _signed(tensor: Tensor) -> Tensor:
    return stored_as(tensor, tensor.scale, tensor.zero_point - 128 * (tensor.dtype.kind == "u"))


def _roundings(graph: Graph) -> dict[Tensor, Tensor]:
    """The float tensors that are needed only once they are rounded, each with a model of that."""
    wanted: dict[Tensor, Tensor] = {}
    for node in reversed(graph.nodes):
        if _rounds(node) or (selects(node) and node.output in wanted):
            like = _signed(node.output) if _rounds(node) else wanted[node.output]
            private = (t for t in node.inputs if len(graph.consumers[t]) == 1)
            wanted |= {t: like for t in private if t.dtype.kind == "f" and t not in graph.results}
    return wanted


def _compute(built: IntegerLayers, node: Node, like: Tensor) -> Tensor | None:
    """None if the layer has no integer form, or its scales do not suit 32-bit arithmetic."""
    op, output = node.op, stored_like(node.outputs[0], like)
    try:
        if isinstance(op, ops.WeightedSum):
            return _weighted(built, node, op, output)
        found = [built.exact.get(tensor) or _stored_constant(tensor) for tensor in node.inputs]
        inputs = tuple(tensor for tensor in found if tensor is not None)
        return _unweighted(built, node, inputs, output) if len(inputs) == len(found) else None
    except ValueError:
        return None


def _unweighted(
    built: IntegerLayers, node: Node, inputs: tuple[Tensor, ...], output: Tensor
) -> Tensor | None:
    x, op = inputs[0], node.op
    summable = x.size <= _MOST_SUMMED * output.size
    match op:
        case ops.Add() | ops.Sub():
            sums = arithmetic.add_arithmetic(x, inputs[1], output, op.activation, op.name == "SUB")
            return built.add(replace(op, arithmetic=sums), inputs, output)
        case ops.Mul():
            scaling = arithmetic.mul_requantization(x, inputs[1], output, op.activation)
            return built.add(replace(op, requantization=scaling), inputs, output)
        case ops.BatchMatMul():
            scaling = arithmetic.mul_requantization(x, inputs[1], output, ops.Activation.NONE)
            return built.add(replace(op, requantization=scaling), inputs, output)
        case ops.Mean() if summable:
            scaling = arithmetic.mean_requantization(x, output, op.axes)
            return built.add(replace(op, requantization=scaling), inputs, output)
        case ops.AlongAxes(name="SUM") if summable:
            return built.add(
                replace(op, term=REDUCTIONS["SUM"](Call(inputs, output), 0)), inputs, output
            )
        case ops.AveragePool2D() if summable:
            return _average(built, op, x, output)
        case ops.Softmax() if output.scale * 2**16 >= 2:
            # The integer method fixes its output's scale. Rounding that again must cost no step.
            dtype = INT8 if output.scale * 2**8 >= 1 else np.dtype(np.int16)
            shares = stored_as(output, 2.0 ** -np.iinfo(dtype).bits, np.iinfo(dtype).min, dtype)
            built.add(arithmetic.integer_softmax(x, op.beta), inputs, shares)
            return built.converted(shares, output)
        case ops.ResizeBilinear() if output.scale >= x.scale and _resizes_exactly(op, node, x):
            return built.converted(built.add(op, inputs, stored_like(output, x)), output)
    return None


def _resizes_exactly(op: ops.ResizeBilinear, node: Node, image: Tensor) -> bool:
    """The integer method's positions drift, unless the ratio has few bits."""
    pairs = zip(op.neighbours(node.inputs[0]), op.neighbours(image), strict=True)
    return all(
        np.array_equal(
            real.first + real.weights * (real.second - real.first),
            fixed.first + fixed.weights / 2**WEIGHT_BITS,
        )
        for real, fixed in pairs
    )


def _average(built: IntegerLayers, op: ops.Pool2D, x: Tensor, output: Tensor) -> Tensor | None:
    """A pool keeps its scale. Where a finer one follows, the sum must be rounded only once."""
    taps = (op.window.rows.taps, op.window.columns.taps)
    if output.scale >= x.scale:
        low, high = arithmetic.activation_range(op.activation, x)
        pooled = built.add(replace(op, minimum=low, maximum=high), (x,), stored_like(output, x))
        return built.converted(pooled, output)
    if op.window.padded:
        return None
    if taps == x.shape[1:3] and op.activation is ops.Activation.NONE:
        scaling = arithmetic.mean_requantization(x, output, (1, 2))
        return built.add(ops.Mean((1, 2), True, scaling), (x,), output)
    share = np.array([1 / (taps[0] * taps[1])], np.float32)
    scaling = _requantization(x, whole_weights(x, share, share), output, op.activation)
    bias = np.zeros(x.shape[3])
    return built.window_sums(op.window, x, share, bias, scaling, output, op.activation)


def _weighted(
    built: IntegerLayers, node: Node, op: ops.WeightedSum, output: Tensor
) -> Tensor | None:
    source, found = built.exact.get(node.inputs[0]), _whole(node.inputs[1], op.channel_axis)
    if source is None or found is None:
        return None
    whole, scales, bits = found
    bias = np.asarray(node.inputs[2].data) / (source.scale * scales.astype(np.float64))
    # A nearly dead channel has so fine a scale that its bias fills 32 bits. Beside such a bias,
    # the last bits of its weights count for nothing.
    coarser = np.exp2(np.ceil(np.log2(np.maximum(np.abs(bias) / _LARGEST_BIAS, 1))))
    whole = np.rint(whole / coarser.reshape(-1, *[1] * (whole.ndim - 1 - op.channel_axis)))
    weights, bias = whole_weights(node.inputs[1], whole, scales * coarser), np.rint(bias / coarser)
    if not np.abs(bias).max() + 255 * np.abs(whole).max() * (whole.size // len(bias)) < 2**31:
        return None
    scaling = _requantization(source, weights, output, op.activation)
    op = replace(op, requantization=scaling, weight_bits=bits)  # type: ignore[type-var]
    return built.weighted(op, source, weights, bias, output)


def _requantization(
    source: Tensor, weights: Tensor, output: Tensor, activation: ops.Activation
) -> Requantization:
    scaling = arithmetic.convolution_requantization(source, weights, output, activation)
    if max(scaling.shifts) > 7:
        raise ValueError("a sum could overflow as it is scaled up")
    return scaling


def _whole(tensor: Tensor, axis: int | None) -> tuple[Array, Array, int] | None:
    """A constant's steps, their scale for each position on `axis` or for all, and their bits."""
    if not isinstance(tensor, Dequantized):
        return None
    rows = tensor.scales if axis is None else np.moveaxis(tensor.scales, axis, 0)
    rows = rows.reshape(1 if axis is None else len(rows), -1).astype(np.float32)
    with np.errstate(all="ignore"):
        whole = np.rint(np.asarray(tensor.data) / tensor.scales)
    if not (np.abs(whole).max() < 256 and (rows > 0).all() and (rows == rows[:, :1]).all()):
        return None
    return whole, rows[:, 0], tensor.bits


def _stored_constant(tensor: Tensor) -> Tensor | None:
    if (found := _whole(tensor, None)) is None:
        return None
    whole, (scale,), _ = found
    if (zero_point := zero_point_for(whole.min(), whole.max())) is None:
        return None
    data = np.asarray(whole + zero_point, np.int8)
    return replace(stored_as(tensor, float(scale), zero_point), data=data)


def _with_stored_weights(node: Node) -> Node:
    """A layer that stays in floats still keeps its weights in a byte each."""
    op = node.op
    found = _whole(node.inputs[1], op.channel_axis) if isinstance(op, ops.WeightedSum) else None
    if found is None or zero_point_for(found[0].min(), found[0].max()) != 0:
        return node
    assert isinstance(op, ops.WeightedSum)
    (whole, scales, _), (source, weights, bias) = found, node.inputs
    quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales), op.channel_axis)
    stored = Tensor(weights.name, weights.shape, INT8, quantization, whole.astype(np.int8))
    return replace(node, inputs=(source, stored, bias))


def _with_scaled_inputs(graph: Graph) -> Graph:
    """An integer input that is only ever dequantized one way has that scale in the header."""
    scaled = {}
    for tensor in graph.inputs:
        readers = graph.consumers.get(tensor, ())
        if (
            all(isinstance(node.op, ops.Reshape) for node in readers)
            and tensor not in graph.results
        ):
            scales = {node.output.quantization for node in readers}
            if len(scales) == 1 and None not in scales:
                scaled[tensor] = replace(tensor, quantization=scales.pop())
    nodes = (replace(n, inputs=tuple(scaled.get(t, t) for t in n.inputs)) for n in graph.nodes)
    return replace(graph, inputs=tuple(scaled.get(t, t) for t in graph.inputs), nodes=tuple(nodes))
