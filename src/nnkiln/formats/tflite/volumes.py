"""CONV_3D, which is read as a CONV_2D with the taps of the third axis beside each channel."""

from __future__ import annotations

from dataclasses import replace

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.network import Network, Value, clip, convolve, finish
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.layer import Layer
from nnkiln.formats.tflite.operators.options import read_activation
from nnkiln.formats.tflite.scope import Scope
from nnkiln.ir.ops import Axis
from nnkiln.ir.ops.sliding import same_padding


def read_conv_3d(scope: Scope, layer: Layer) -> None:
    options, network = layer.options("Conv3DOptions"), Network()
    network.position, network.name = scope.position, scope.declared(layer.stored.outputs[0]).name
    source, weights = layer.input(0), layer.constant(1, "weights")
    if {source.dtype.name, weights.dtype.name} != {"float32"}:
        raise UnsupportedError(f"on {source.dtype} with {weights.dtype} weights")
    if not len(source.shape) == len(weights.shape) == 5:
        raise ValueError(f"it convolves shape {source.shape} with shape {weights.shape}")
    axes = []
    for letter, length, taps in zip("DHW", source.shape[1:], weights.shape, strict=False):
        stride = getattr(options, f"stride{letter}")
        dilation = getattr(options, f"dilation{letter}Factor")
        if min(stride, dilation) < 1:
            raise ValueError("its strides and dilations must be positive")
        same = options.padding == schema.Padding.SAME
        axes.append(
            same_padding(length, taps, stride, dilation) if same else Axis(taps, stride, dilation)
        )
    image = Value.of(network, source)
    result = convolve(image, Value.of(network, weights).moveaxis(-1, 0), axes)
    if layer.has_input(2):
        result += Value.of(network, layer.constant(2, "bias"))
    result = clip(result, *read_activation(options).bounds)
    graph = finish(network, [image], [(network.name, result)])
    scope.nodes += (replace(node, layers=(scope.position,)) for node in graph.nodes)
    scope.bind(layer.stored.outputs[0], graph.outputs[0])


VOLUMES = {"CONV_3D": read_conv_3d}
