"""Build layers with weights in every type that TFLite has. A layer takes its input's type.

b = TypedBuilder(seed=1)
y = b.conv(b.image((1, 8, 8, 3), "int16"), 8, weight_type="int4", bias_type="int32")
"""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats import tflite
from nnkiln.ir import Quantization, Tensor, ops
from nnkiln.ir.ops import arithmetic
from nnkiln.ir.ops.convolution import centred_values
from nnkiln.ir.ops.requantization import Rounding
from tests.support import editing
from tests.support.builder import Builder, _activation, _pair, _window
from tests.support.oracles import litert_reference, tflite_micro

_BIAS_TYPES = {"int16": "int64", "float32": "float32"}


def oracle_for(dtype):
    return tflite_micro if dtype in ("int8", "int16") else litert_reference


def with_real_weights(builder, *outputs):
    """An oracle for hybrid layers: LiteRT on the float model that has the same weights."""

    def widened(node):
        weights = node.inputs[1]
        data = centred_values(weights.data, weights, real=True).astype(np.float32)
        real = Tensor("real", data.shape, data.dtype, data=data)
        return replace(node, inputs=(node.inputs[0], real, *node.inputs[2:]))

    graph = builder.graph(*outputs)
    model = tflite.write(replace(graph, nodes=tuple(map(widened, graph.nodes))))
    return lambda _, inputs: litert_reference(model, inputs)


class TypedBuilder(Builder):
    def image(self, shape, dtype):
        return self.input(shape, dtype=dtype, zero_point=0 if dtype == "int16" else None)

    def tflite(self, *outputs):
        """Pack the 4-bit weights, which the writer leaves as int8."""
        model = editing.unpack(super().tflite(*outputs))
        for tensor in model.subgraphs[0].tensors:
            if tensor.name.endswith(b"/int4"):
                tensor.type, buffer = schema.TensorType.INT4, model.buffers[tensor.buffer]
                octets = np.pad(buffer.data, (0, len(buffer.data) % 2))
                buffer.data = octets[::2] & 15 | octets[1::2] << 4
        return editing.pack(model)

    def transposed(self, x, channels, kernel, stride, size, padding="same", **options):
        """`size` is the output's height and width."""
        window = _window(replace(x, shape=(1, *size, 1)), kernel, stride, 1, padding)
        op = ops.TransposeConv2D(window, tuple(size), ops.Activation.NONE, None)
        return self._weighted(op, x, (channels, *_pair(kernel), x.shape[3]), 0, **options)

    def matmul(self, left, right, transposed=(False, False)):
        op = ops.BatchMatMul(transposed, None)
        rounding = Rounding.WIDE if left.dtype == np.int16 else Rounding.TWICE
        return self._finish(op, (left, right), ops.Activation.NONE, rounding)

    def l2_pool(self, x, kernel, **options):
        return self._pool(ops.L2Pool2D, x, kernel, **options)

    def _pool(self, kind, x, kernel, *, stride=None, padding="valid", activation=None):
        window, clamp = _window(x, kernel, stride or kernel, 1, padding), _activation(activation)
        bounds = (0, 0) if x.dtype.kind == "f" else arithmetic.activation_range(clamp, x)
        return self._keep_scale(kind(window, clamp, *bounds), (x,), None)[0]

    def _weighted(
        self, op, x, shape, axis, *, activation=None, weights=None, bias_type=None, **options
    ):
        """`weights` is a tensor, or None for a random constant of these `options`."""
        op = replace(op, activation=_activation(activation))
        weights = weights or self.weights(x, shape, axis, **options)
        spread = 1 if x.dtype.kind == "f" else np.iinfo(x.dtype).max * 20
        bias = self.rng.normal(0, spread, shape[axis])
        bias = bias.astype(bias_type or _BIAS_TYPES.get(x.dtype.name, "int32"))
        inputs = (x, weights, Tensor("bias", bias.shape, bias.dtype, data=bias))
        rounding = arithmetic.weighted_rounding(x, inputs[2], isinstance(op, ops.FullyConnected))
        return self._finish(op, inputs, op.activation, rounding)

    def weights(self, x, shape, axis, weight_type=None, per_channel=True, weight_zero_point=None):
        kind = weight_type or {"int16": "int8"}.get(x.dtype.name, x.dtype.name)
        name, size = f"weights_{len(self.nodes)}/{kind}", 2 / np.sqrt(np.prod(shape) / shape[axis])
        if kind.startswith("float"):
            data = self.rng.normal(0, size, shape).astype(kind).astype(np.float32)
            return Tensor(name, shape, data.dtype, data=data)
        low, high = {"int4": (-8, 8), "int8": (-128, 128), "uint8": (0, 256)}[kind]
        data = self.rng.integers(low, high, shape).astype(kind.replace("4", "8"))
        if weight_zero_point is None:
            weight_zero_point = int(self.rng.integers(64, 192)) if kind == "uint8" else 0
        count = shape[axis] if per_channel and kind != "uint8" else 1
        size /= (high - low) / 3 * (1 if x.dtype.kind == "f" else x.scale * np.iinfo(x.dtype).max)
        scales = tuple((self.rng.uniform(1, 2, count) * size).astype(np.float32).tolist())
        quantization = Quantization(scales, (weight_zero_point,) * count, axis * (count > 1))
        return Tensor(name, shape, data.dtype, quantization, data)

    def _finish(self, op, inputs, activation, rounding):
        """Add a layer, with an output scale at which a few of its results saturate."""
        (shape,), (x, weights, *bias) = op.shapes(inputs), inputs
        output = Tensor(self._name(op, None), shape, x.dtype)
        if x.dtype.kind == "f":
            return self.node(op, inputs, output)
        scales = x.scale * np.array(weights.quantization.scales)
        scaled = [Tensor("bias", b.shape, np.dtype("f4"), data=b.data * scales) for b in bias]
        trial = self.node(op, (x, weights, *scaled), replace(output, dtype=np.dtype("f4")))
        self.nodes.pop()
        limits, reach = np.iinfo(x.dtype), np.quantile(np.abs(self._stored(trial)), 0.98)
        scale = max(reach * 2 / (limits.max - limits.min), scales.max() / 4)
        zero_point = 0 if limits.bits > 8 else limits.min + int(self.rng.integers(100, 156))
        quantization = Quantization((float(np.float32(scale)),), (zero_point,))
        output = replace(output, quantization=quantization)
        arguments = (x, weights, output, activation, rounding)
        op = replace(op, requantization=arithmetic.convolution_requantization(*arguments))
        return self.node(op, inputs, output)
