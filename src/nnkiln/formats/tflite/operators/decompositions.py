"""Exporters for nodes that TFLite can only say as several layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnkiln.formats.network import Network, Value, apply, clip
from nnkiln.formats.network.graphs import tidy
from nnkiln.formats.network.recurrence import unroll_gru, unroll_lstm
from nnkiln.formats.network.values import pointwise
from nnkiln.formats.tflite.draft import Draft, Exporter
from nnkiln.ir import Graph, Node, Operator, Quantization, Tensor, ops
from nnkiln.ir.ops.arithmetic import activation_range
from nnkiln.ir.ops.gru import Gru
from nnkiln.ir.ops.recurrent import Lstm
from nnkiln.ir.ops.requantization import Rounding

Exporters = Mapping[type[Operator], Exporter]


def with_decompositions(plain: Exporters) -> dict[type[Operator], Exporter]:
    decomposers: dict[type[Operator], Callable[..., Sequence[Value]]] = {
        Lstm: unroll_lstm,
        Gru: unroll_gru,
        ops.Normalize: _normalize,
    }
    return {
        **plain,
        **{
            kind: partial(_write_decomposed, plain, decompose)
            for kind, decompose in decomposers.items()
        },
        **{
            kind: partial(_write_scaled, write)
            for kind, write in plain.items()
            if issubclass(kind, ops.WeightedSum | ops.Add | ops.Sub)
        },
    }


def _normalize(op: ops.Normalize, x: Value, bias: Value, scale: Value) -> list[Value]:
    return [clip(apply("FLOOR", (x + bias) * scale), op.low, op.high)]


def _write_decomposed(
    plain: Exporters,
    decompose: Callable[..., Sequence[Value]],
    draft: Draft,
    op: Operator,
    node: Node,
) -> None:
    if node.inputs[0].dtype.kind != "f":
        raise ValueError(f"an integer {op.name} cannot be written")
    network = Network()
    network.name = node.name
    results = decompose(op, *(Value.of(network, tensor) for tensor in node.inputs))
    for value, output in zip(results, node.outputs, strict=True):
        if output.quantization:
            value = pointwise(ops.Quantize(None), [value], output.dtype, output.quantization)
        last = Node(ops.Reshape(output.shape), (value.laid(),), (output,), node.layers)
        network.nodes.append(last)
    inputs = tuple(tensor for tensor in node.inputs if tensor.data is None)
    for each in tidy(Graph(inputs, node.outputs, tuple(network.nodes))).nodes:
        plain[type(each.op)](draft, each.op, each)


def _write_scaled(
    write: Exporter, draft: Draft, op: ops.WeightedSum | ops.Add | ops.Sub, node: Node
) -> None:
    """TFLite derives all of a layer's arithmetic from its scales and its activation."""
    output = node.output
    if isinstance(op, ops.WeightedSum):
        scaling = op.requantization
    else:
        scaling = op.arithmetic.requantization if op.arithmetic else None
    if scaling is None:
        write(draft, op, node)
        return
    ends = zip(
        (scaling.minimum, scaling.maximum), activation_range(op.activation, output), strict=True
    )
    clamps = [
        (n, own)
        for n, (own, usual) in zip(("MAXIMUM", "MINIMUM"), ends, strict=True)
        if own != usual
    ]
    results = [
        *(replace(output, name=f"{output.name}/{name.lower()}") for name, _ in clamps),
        output,
    ]
    node = replace(node, outputs=(results[0],))
    if scaling.rounding is Rounding.DOWN:
        node = _rounding_to_nearest(node, scaling)
    if isinstance(op, ops.WeightedSum) and _has_offset_weights(node):
        _write_unsigned(write, draft, op, node)
    else:
        write(draft, op, node)
    for (name, bound), source, result in zip(clamps, results, results[1:], strict=False):
        limit = replace(
            output, name=f"{source.name}/bound", shape=(), data=np.array(bound, output.dtype)
        )
        draft.add(name, (source, limit), (result,))


def _rounding_to_nearest(node: Node, scaling: ops.Requantization) -> Node:
    """Half a step off the bias makes a floor of it, but for sums that lie right beside a step."""
    source, weights, bias = node.inputs
    halves = np.ldexp(1 / np.maximum(scaling.multipliers, 1), 30 - np.array(scaling.shifts))
    halves = np.where(np.array(scaling.multipliers) > 0, np.ceil(halves) - 1, 0)
    data = (np.asarray(bias.data) - halves).astype(bias.dtype)
    return replace(node, inputs=(source, weights, replace(bias, data=data)))


def _has_offset_weights(node: Node) -> bool:
    source, weights, _ = node.inputs
    return source.dtype == np.int8 and weights.zero_point != 0 and weights.data is not None


def _write_unsigned(write: Exporter, draft: Draft, op: ops.WeightedSum, node: Node) -> None:
    """Only a uint8 convolution's weights may have a zero point, and then they have one scale."""
    source, weights, bias = node.inputs
    if weights.quantization and len(weights.quantization.scales) > 1:
        raise ValueError("TFLite has no weights with both a zero point and several scales")
    if isinstance(op, ops.FullyConnected):
        write(draft, op, node)
        return
    operands, result = (_unsigned(source), _unsigned(weights), bias), _unsigned(node.output)
    draft.add("QUANTIZE", (source,), operands[:1])
    write(draft, op, replace(node, inputs=operands, outputs=(result,)))
    draft.add("QUANTIZE", (result,), node.outputs)


def _unsigned(tensor: Tensor) -> Tensor:
    data = None if tensor.data is None else tensor.data.view(np.uint8) ^ 0x80
    quantization = Quantization((tensor.scale,), (tensor.zero_point + 128,))
    return Tensor(f"{tensor.name}/unsigned", tensor.shape, np.dtype(np.uint8), quantization, data)
