"""Bring a float graph into the form in which it is calibrated and written."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.formats.network.graphs import tidy
from nnkiln.formats.reading import layer_label
from nnkiln.formats.tflite.operators import EXPORTERS
from nnkiln.ir import Graph, Node, Tensor, ops
from nnkiln.passes.constants import fold_constants
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.passes.dilation import fold_dilation
from nnkiln.passes.invariants import run_passes
from nnkiln.passes.layer_fusion import fuse_layers
from nnkiln.passes.lists import join_parts_once
from nnkiln.passes.padding import fold_padding
from nnkiln.passes.reshapes import merge_reshapes
from nnkiln.quantizer.equivalents import carry_clamps, substitute_equivalents
from nnkiln.quantizer.scores import add_constant_masks, fold_score_factors
from nnkiln.quantizer.settings import Settings
from nnkiln.quantizer.ties import share_weights
from nnkiln.support.errors import InputError


def is_quantized(graph: Graph) -> bool:
    return any(tensor.quantization for tensor in (*graph.sources, *graph.producers))


def prepare(graph: Graph, settings: Settings) -> Graph:
    computed = [*graph.sources, *(tensor for node in graph.nodes for tensor in node.outputs)]
    if is_quantized(graph):
        raise InputError(
            "it is quantized already",
            "Compile it as it is, or give --flash-budget and --target to make it smaller.",
        )
    if not any(tensor.dtype.kind == "f" for tensor in computed):
        raise InputError("it computes nothing in floats", "Compile it as it is.")
    graph = replace(graph, nodes=tuple(map(_with_real_weights, graph.nodes)))
    graph = tidy(run_passes(graph, (fold_constants, fold_dilation, fold_padding)))

    def use_equivalents(graph: Graph) -> Graph:
        return substitute_equivalents(graph, settings)

    # Tidying again would recognise the functions that have just been decomposed.
    fusing = (merge_reshapes, fuse_layers, add_constant_masks, fold_score_factors, merge_reshapes)
    for rewrite in (join_parts_once, use_equivalents, *fusing, carry_clamps):
        graph = run_passes(graph, (rewrite, drop_dead_layers))
    for node in graph.nodes:
        if type(node.op) not in EXPORTERS:
            raise InputError(
                f"layer {layer_label(node.layers[-1], node.name)} cannot be quantized",
                f"It is {node.op.name}, which cannot be written in a quantized TFLite file.",
                "Quantize the part before or after it, with --cut-outputs or --cut-inputs.",
            )
    return share_weights(graph)


def _with_real_weights(node: Node) -> Node:
    """A hybrid layer is quantized afresh, from what its weights stand for."""

    def real(tensor: Tensor) -> Tensor:
        data = ops.dequantize_constant(tensor)
        return Tensor(tensor.name, tensor.shape, data.dtype, data=data)

    op = ops.Gather(node.op.axis) if isinstance(node.op, ops.Embedding) else node.op
    return replace(node, op=op, inputs=tuple(real(t) if t.quantization else t for t in node.inputs))
