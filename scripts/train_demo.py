"""Train the demo's shape classifier, quantize it to int8, and write it as a TFLite file.

The run is seeded and takes about a minute. Floating-point sums differ between BLAS builds, so
another machine may not give the same bytes.
"""

from __future__ import annotations

import argparse
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import numpy as np

from nnkiln.apps import demo
from nnkiln.apps.demo.drawings import ENCODING, LABELS, SIDE, draw, encode
from nnkiln.formats import tflite
from nnkiln.ir import Array, Graph, Node, Quantization, Tensor, ops
from nnkiln.ir.ops import arithmetic
from nnkiln.ir.ops.sliding import output_shape, same_padding, taps

STEPS = 4000
BATCH = 32
PEAK_RATE = 0.01
CALIBRATION_DRAWINGS = 500
HELD_OUT_DRAWINGS = 2000
INT8 = np.dtype(np.int8)


class Layer(ABC):
    """`forward` keeps what `backward` needs; `backward` fills `gradients`, one a parameter."""

    name: str
    parameters: tuple[Array, ...] = ()
    gradients: tuple[Array, ...] = ()

    @abstractmethod
    def forward(self, values: Array) -> Array: ...

    @abstractmethod
    def backward(self, errors: Array) -> Array:
        """Take the loss's gradient from this layer's output to its input."""

    @abstractmethod
    def quantize(self, source: Tensor, seen: Array, index: int) -> Node:
        """Give the int8 node, scaled to hold the float outputs `seen` in calibration."""


class Weighted(Layer):
    """Weights are kept with the output channel last, and reordered for the file."""

    activation = ops.Activation.RELU

    def __init__(self, name: str, shape: tuple[int, ...], random: np.random.Generator) -> None:
        self.name = name
        self.weights = random.normal(0, math.sqrt(2 / math.prod(shape[:-1])), shape).astype("f4")
        self.bias = np.zeros(shape[-1], "f4")
        self.parameters = (self.weights, self.bias)

    def tensors(
        self, source: Tensor, seen: Array, order: tuple[int, ...]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Give weights with a symmetric scale for each channel, their bias, and the output."""
        scales = np.abs(self.weights).reshape(-1, self.bias.size).max(axis=0) / np.float32(127)
        bias_scales = scales * np.float32(source.scale)
        stored = np.rint(self.weights / scales).astype(np.int8)
        channel_axis = order.index(len(order) - 1)
        stored = np.array(stored, ndmin=len(order)).transpose(order)
        bias = np.rint(self.bias / bias_scales).astype(np.int32)
        return (
            constant(f"{self.name}/weights", stored, scales, channel_axis),
            constant(f"{self.name}/bias", bias, bias_scales, 0),
            Tensor(self.name, (1, *seen.shape[1:]), INT8, covering(seen)),
        )


class Convolution(Weighted):
    """A square convolution with SAME padding, and a ReLU."""

    def __init__(
        self, name: str, shape: tuple[int, ...], random: np.random.Generator, stride: int = 1
    ) -> None:
        super().__init__(name, shape, random)
        self.stride = stride

    def forward(self, values: Array) -> Array:
        axis = same_padding(values.shape[1], len(self.weights), self.stride)
        self.window = ops.Window(axis, axis)
        self.input_shape = values.shape
        self.patches = np.stack([pixels for _, _, pixels in taps(self.window, values)])
        outputs: Array = np.maximum(self.multiply() + self.bias, 0)
        self.active = outputs > 0
        return outputs

    def backward(self, errors: Array) -> Array:
        errors = errors * self.active
        weight_errors, patch_errors = self.differentiate(errors)
        self.gradients = (weight_errors.reshape(self.weights.shape), errors.sum(axis=(0, 1, 2)))
        batch, side, _, depth = self.input_shape
        axis = self.window.rows
        padded_side = axis.before + side + axis.after
        padded = np.zeros((batch, padded_side, padded_side, depth), "f4")
        unpadded = ops.Axis(axis.taps, axis.stride)
        views = taps(ops.Window(unpadded, unpadded), padded)
        for (_, _, pixels), share in zip(views, patch_errors, strict=True):
            pixels += share
        inside = slice(axis.before, axis.before + side)
        return padded[:, inside, inside]

    def multiply(self) -> Array:
        sums: Array = np.tensordot(self.patches, self.tap_weights(), ([0, 4], [0, 1]))
        return sums

    def differentiate(self, errors: Array) -> tuple[Array, Array]:
        """Give the gradients of `multiply`'s weights and patches."""
        return (
            np.tensordot(self.patches, errors, ([1, 2, 3], [0, 1, 2])),
            np.moveaxis(np.tensordot(errors, self.tap_weights(), (3, 2)), 3, 0),
        )

    def tap_weights(self) -> Array:
        return self.weights.reshape(-1, *self.weights.shape[2:])

    def quantize(self, source: Tensor, seen: Array, index: int) -> Node:
        weights, bias, output = self.tensors(source, seen, (3, 0, 1, 2))
        rescale = arithmetic.convolution_requantization(source, weights, output, self.activation)
        op = ops.Conv2D(self.window, 1, self.activation, rescale)
        return Node(op, (source, weights, bias), (output,), (index,))


class Depthwise(Convolution):
    def multiply(self) -> Array:
        sums: Array = np.einsum("tnhwc,tc->nhwc", self.patches, self.tap_weights())
        return sums

    def differentiate(self, errors: Array) -> tuple[Array, Array]:
        return (
            np.einsum("tnhwc,nhwc->tc", self.patches, errors),
            np.einsum("nhwc,tc->tnhwc", errors, self.tap_weights()),
        )

    def quantize(self, source: Tensor, seen: Array, index: int) -> Node:
        weights, bias, output = self.tensors(source, seen, (0, 1, 2, 3))
        rescale = arithmetic.convolution_requantization(source, weights, output, self.activation)
        op = ops.DepthwiseConv2D(self.window, self.activation, rescale)
        return Node(op, (source, weights, bias), (output,), (index,))


class Dense(Weighted):
    activation = ops.Activation.NONE

    def forward(self, values: Array) -> Array:
        self.input_shape = values.shape
        self.rows = values.reshape(len(values), -1)
        sums: Array = self.rows @ self.weights + self.bias
        return sums

    def backward(self, errors: Array) -> Array:
        self.gradients = (self.rows.T @ errors, errors.sum(axis=0))
        row_errors: Array = errors @ self.weights.T
        return row_errors.reshape(self.input_shape)

    def quantize(self, source: Tensor, seen: Array, index: int) -> Node:
        weights, bias, output = self.tensors(source, seen, (1, 0))
        rescale = arithmetic.convolution_requantization(source, weights, output, self.activation)
        op = ops.FullyConnected(False, self.activation, rescale)
        return Node(op, (source, weights, bias), (output,), (index,))


class AveragePool(Layer):
    """Average square blocks that do not overlap."""

    def __init__(self, name: str, side: int) -> None:
        self.name = name
        self.side = side
        self.window = ops.Window(ops.Axis(side, side), ops.Axis(side, side))

    def forward(self, values: Array) -> Array:
        means: Array = np.mean([pixels for _, _, pixels in taps(self.window, values)], axis=0)
        return means

    def backward(self, errors: Array) -> Array:
        return (errors / self.side**2).repeat(self.side, axis=1).repeat(self.side, axis=2)

    def quantize(self, source: Tensor, seen: Array, index: int) -> Node:
        shape = output_shape(self.window, source.shape)
        output = Tensor(self.name, shape, INT8, source.quantization)
        op = ops.AveragePool2D(self.window, ops.Activation.NONE, -128, 127)
        return Node(op, (source,), (output,), (index,))


def constant(name: str, stored: Array, scales: Array, axis: int) -> Tensor:
    quantization = Quantization(tuple(scales.tolist()), (0,) * scales.size, axis)
    return Tensor(name, stored.shape, stored.dtype, quantization, stored)


def covering(seen: Array) -> Quantization:
    """Spread the 256 stored values over the range of `seen`, with zero among them."""
    lowest, highest = min(float(seen.min()), 0), max(float(seen.max()), 0)
    scale = float(np.float32((highest - lowest) / 255))
    return Quantization((scale,), (round(-128 - lowest / scale),))


def network(random: np.random.Generator) -> list[Layer]:
    return [
        Convolution("stem", (5, 5, 1, 16), random, stride=2),
        Depthwise("depthwise1", (3, 3, 16), random, stride=2),
        Convolution("pointwise1", (1, 1, 16, 32), random),
        Depthwise("depthwise2", (3, 3, 32), random),
        Convolution("pointwise2", (1, 1, 32, 32), random),
        AveragePool("pool", SIDE // 4),
        Dense("dense", (32, len(LABELS)), random),
    ]


def logits(layers: Sequence[Layer], images: Array) -> Array:
    return reduce(lambda values, layer: layer.forward(values), layers, images)


def train(layers: Sequence[Layer], random: np.random.Generator, steps: int) -> None:
    """Minimise cross-entropy by Adam, at a rate that falls as a cosine, on fresh drawings."""
    parameters = [parameter for layer in layers for parameter in layer.parameters]
    moments = [np.zeros((2, *parameter.shape), "f4") for parameter in parameters]
    for step in range(1, steps + 1):
        images, labels = draw(random, BATCH)
        scores = logits(layers, images)
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors = powers / powers.sum(axis=1, keepdims=True)
        errors[np.arange(BATCH), labels] -= 1
        for layer in reversed(layers):
            errors = layer.backward(errors)
        rate = PEAK_RATE * (1 + math.cos(math.pi * step / steps)) / 2
        rate *= math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        gradients = [gradient for layer in layers for gradient in layer.gradients]
        for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-8)


def quantize(layers: Sequence[Layer], calibration: Array) -> Graph:
    drawing = Tensor("drawing", (1, SIDE, SIDE, 1), INT8, ENCODING)
    nodes: list[Node] = []
    source, seen = drawing, calibration
    for index, layer in enumerate(layers):
        seen = layer.forward(seen)
        nodes.append(layer.quantize(source, seen, index))
        source = nodes[-1].output
    scores = Tensor("scores", source.shape, INT8, Quantization((1 / 256,), (-128,)))
    softmax = Node(arithmetic.integer_softmax(source, 1.0), (source,), (scores,), (len(nodes),))
    return Graph((drawing,), (scores,), (*nodes, softmax))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=demo.model_path())
    parser.add_argument("--steps", type=int, default=STEPS, help="batches to train on")
    arguments = parser.parse_args()

    # A spawned stream, so that `demo.sample` never draws what the model was trained on.
    (random,) = np.random.default_rng(0).spawn(1)
    layers = network(random)
    train(layers, random, arguments.steps)
    graph = quantize(layers, draw(random, CALIBRATION_DRAWINGS)[0])
    size = arguments.output.write_bytes(tflite.write(graph))

    images, labels = draw(random, HELD_OUT_DRAWINGS)
    interpreter = ops.Interpreter(graph)
    guesses = [interpreter.run([image[np.newaxis]])[0].argmax() for image in encode(images)]
    print(f"Wrote {arguments.output}: {size} bytes")
    print(f"float accuracy: {np.mean(logits(layers, images).argmax(axis=1) == labels):.2%}")
    print(f"int8 accuracy:  {np.mean(guesses == labels):.2%}")


if __name__ == "__main__":
    main()
