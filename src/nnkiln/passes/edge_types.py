"""Give a model's inputs and outputs another type, without changing what it computes between."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from nnkiln.ir import Graph, Node, Quantization, Tensor
from nnkiln.ir.ops import Dequantize, Quantize, Reshape, Transpose
from nnkiln.ir.ops.arithmetic import conversion_requantization
from nnkiln.ir.tensor import DType
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.passes.reshapes import merge_reshapes
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

_MOVES = (Reshape, Transpose)
_ADVICE = "Use `nnkiln quantize`, or leave the float layers out with --cut-inputs or --cut-outputs."


def retype_inputs(graph: Graph, dtype: DType) -> Graph:
    """Inputs that stand for real numbers take `dtype`; indices and booleans stay as they are.

    A float input loses the layer that quantizes it, and takes that layer's scale. int8 and uint8
    differ by 128 in the zero point. That folds into a neighbour which converts the type anyway,
    and otherwise takes a layer of its own.
    """
    for index in range(len(graph.inputs)):
        graph = _retype_input(graph, index, dtype)
    return graph


def retype_outputs(graph: Graph, dtype: DType, indices: Sequence[int] | None = None) -> Graph:
    """As `retype_inputs`, for the outputs or for some of them."""
    for index in range(len(graph.outputs)) if indices is None else indices:
        graph = _retype_output(graph, index, dtype)
    return drop_dead_layers(graph)


def stored_input(graph: Graph, index: int) -> Tensor | None:
    """The integers that a float input first becomes, if nothing else reads it."""
    _, end, readers = _reading(graph, graph.inputs[index])
    kinds = {(node.op, node.outputs[0].dtype, node.outputs[0].quantization) for node in readers}
    alike = len(kinds) == 1 and isinstance(readers[0].op, Quantize) and end not in graph.results
    return readers[0].output if alike else None


def stored_output(graph: Graph, index: int) -> Tensor | None:
    """The integers that a float output is made of."""
    _, writer = _writing(graph, graph.outputs[index])
    converts = writer and isinstance(writer.op, Dequantize) and writer.inputs[0].quantization
    return writer.inputs[0] if writer and converts else None


def _retype_input(graph: Graph, index: int, dtype: DType) -> Graph:
    source = graph.inputs[index]
    if source.dtype == dtype or not _is_real(source):
        return graph
    moves, end, readers = _reading(graph, source)
    stored = stored_input(graph, index)
    if stored and (source.dtype.kind == "f" or _only_flips(end, stored)):
        graph = _with_input(graph, index, moves, lambda tensor: _like(tensor, stored))
        made = {reader.output for reader in readers}
        same = Reshape(end.shape)
        nodes = (replace(n, op=same) if made.intersection(n.outputs) else n for n in graph.nodes)
        return _retype_input(merge_reshapes(replace(graph, nodes=tuple(nodes))), index, dtype)
    if source.dtype.kind == "f":
        reader = next((node for node in readers if not isinstance(node.op, Quantize)), None)
        cause = f"Layer {reader.layers[-1]} ({reader.op.name}) reads its floats" if reader else ""
        raise InputError(
            f"the input {quoted(source.name)} cannot be {dtype.name}",
            f"{cause or 'It is not quantized in one way only'}, so no integers stand for it.",
            _ADVICE,
        )
    given = _converted(source, dtype, "input")
    converting = all(isinstance(node.op, Quantize | Dequantize) for node in readers)
    if converting and dtype.kind != "f" and end not in graph.results:
        return _with_input(graph, index, moves, lambda tensor: _like(tensor, given))
    layers = next((node.layers for node in (*moves, *readers)), ())
    first = Node(_conversion(given, source), (given,), (source,), layers[-1:])
    return replace(graph, inputs=_put(graph.inputs, index, given), nodes=(first, *graph.nodes))


def _retype_output(graph: Graph, index: int, dtype: DType) -> Graph:
    result = graph.outputs[index]
    if result.dtype == dtype or not _is_real(result):
        return graph
    moves, writer = _writing(graph, result)
    flips = writer and isinstance(writer.op, Quantize) and _only_flips(writer.inputs[0], result)
    if writer and (flips or stored_output(graph, index)):
        return _retype_output(_with_output(graph, index, moves, writer.inputs[0]), index, dtype)
    if result.dtype.kind == "f":
        cause = f"Layer {writer.layers[-1]} ({writer.op.name}) computes it" if writer else "It is"
        raise InputError(
            f"the output {quoted(result.name)} cannot be {dtype.name}",
            f"{cause} in floats, so no integers stand for it.",
            _ADVICE,
        )
    wanted = _converted(result, dtype, "output")
    if writer and isinstance(writer.op, Quantize) and dtype.kind != "f":
        op, shift = writer.op, wanted.zero_point - result.zero_point
        if scale := op.requantization:
            ends = {
                end: getattr(scale, end) + shift for end in ("zero_point", "minimum", "maximum")
            }
            op = replace(op, requantization=replace(scale, **ends))
        last = replace(writer, op=op, outputs=(_like(writer.output, wanted),))
        return _with_output(replace(graph, nodes=(*graph.nodes, last)), index, moves, last.output)
    layers = next((node.layers for node in (*reversed(moves), writer) if node), ())
    last = Node(_conversion(result, wanted), (result,), (wanted,), layers[-1:])
    return replace(graph, outputs=_put(graph.outputs, index, wanted), nodes=(*graph.nodes, last))


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f" or tensor.quantization is not None


def _only_flips(source: Tensor, result: Tensor) -> bool:
    """Whether one is the other with its top bit inverted."""
    if {source.dtype.name, result.dtype.name} != {"int8", "uint8"} or not _is_real(source):
        return False
    return _converted(source, result.dtype, "").quantization == result.quantization


def _converted(stored: Tensor, dtype: DType, role: str) -> Tensor:
    """The same real numbers, in another type."""
    if dtype.kind == "f":
        return Tensor(stored.name, stored.shape, dtype)
    if dtype.itemsize != 1 or stored.dtype.itemsize != 1:
        kinds = "int8, uint8" if stored.dtype.itemsize == 1 else stored.dtype.name
        raise InputError(
            f"the {role} {quoted(stored.name)} cannot be {dtype.name}",
            f"The model has it as {stored.dtype.name}, so it can be {kinds} or float32.",
        )
    zero_point = stored.zero_point + (128 if dtype.kind == "u" else -128)
    return Tensor(stored.name, stored.shape, dtype, Quantization((stored.scale,), (zero_point,)))


def _conversion(source: Tensor, result: Tensor) -> Quantize | Dequantize:
    if result.dtype.kind == "f":
        return Dequantize()
    return Quantize(None if source.dtype.kind == "f" else conversion_requantization(source, result))


def _like(tensor: Tensor, model: Tensor) -> Tensor:
    return Tensor(tensor.name, tensor.shape, model.dtype, model.quantization)


def _put(tensors: tuple[Tensor, ...], index: int, tensor: Tensor) -> tuple[Tensor, ...]:
    return (*tensors[:index], tensor, *tensors[index + 1 :])


def _reading(graph: Graph, source: Tensor) -> tuple[list[Node], Tensor, tuple[Node, ...]]:
    """The layers that only move an input's values, what they end in, and those that read that."""
    moves: list[Node] = []
    while True:
        readers = graph.consumers.get(source, ())
        if len(readers) != 1 or not isinstance(readers[0].op, _MOVES) or source in graph.results:
            return moves, source, readers
        moves.append(readers[0])
        source = readers[0].output


def _writing(graph: Graph, result: Tensor) -> tuple[list[Node], Node | None]:
    """The layers that only move an output's values, in order, and the one before them."""
    moves: list[Node] = []
    while (writer := graph.producers.get(result)) and isinstance(writer.op, _MOVES):
        moves.insert(0, writer)
        result = writer.inputs[0]
    return moves, writer


def _with_input(
    graph: Graph, index: int, moves: Sequence[Node], change: Callable[[Tensor], Tensor]
) -> Graph:
    """Change an input, and each moved copy of it."""
    new = {old: change(old) for old in (graph.inputs[index], *(move.output for move in moves))}

    def swapped(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(new.get(tensor, tensor) for tensor in tensors)

    nodes = (replace(n, inputs=swapped(n.inputs), outputs=swapped(n.outputs)) for n in graph.nodes)
    return replace(graph, inputs=swapped(graph.inputs), nodes=tuple(nodes))


def _with_output(graph: Graph, index: int, moves: Sequence[Node], start: Tensor) -> Graph:
    """Make an output of `start`, moved in the same way. It keeps the output's name."""
    old, nodes = graph.outputs[index], list(graph.nodes)
    writer = graph.producers.get(start)
    naming = Node(Reshape(old.shape), (), (old,), writer.layers[-1:] if writer else ())
    for move in moves or [naming]:
        nodes.append(replace(move, inputs=(start,), outputs=(_like(move.output, start),)))
        start = nodes[-1].output
    return replace(graph, outputs=_put(graph.outputs, index, start), nodes=tuple(nodes))
