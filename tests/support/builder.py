"""Build seeded int8 models in a few lines.

    b = Builder(seed=1)
    x = b.input((1, 8, 8, 3))
    y = b.dense(b.conv(x, 8, kernel=3, stride=2, activation="relu"), 10)
    graph, model_bytes, inputs = b.graph(y), b.tflite(y), b.random_inputs()

Whatever is not given is drawn at random. Scales, zero points and biases are calibrated on random
inputs, so that each layer's results spread over the int8 range however deep the model is.
Kernels, strides and dilations are a number or (rows, columns). Padding is "same", "valid" or
((top, bottom), (left, right)). An activation is an Activation, its name, or None.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from nnkiln.formats import tflite
from nnkiln.ir import Graph, Node, Quantization, Tensor, ops
from nnkiln.ir.ops import arithmetic
from nnkiln.ir.ops.formula import evaluate
from nnkiln.ir.ops.functions import function
from nnkiln.ir.ops.scaled_functions import Call
from nnkiln.ir.ops.sliding import same_padding

INT8 = np.dtype(np.int8)
FLOAT32 = np.dtype(np.float32)


def random_value(rng, tensor):
    """Draw a value over the whole range of an integer tensor, or a normal one for floats."""
    if tensor.dtype.kind == "f":
        return np.asarray(rng.normal(size=tensor.shape), tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    return rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)


class Builder:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.inputs = []
        self.nodes = []
        self._samples = {}
        self._sample_count = None

    def graph(self, *outputs):
        """Give the model. Its outputs are the last layer's, unless some are named."""
        return Graph(tuple(self.inputs), outputs or self.nodes[-1].outputs, tuple(self.nodes))

    def tflite(self, *outputs):
        return tflite.write(self.graph(*outputs))

    def random_inputs(self):
        return tuple(random_value(self.rng, tensor) for tensor in self.inputs)

    def input(self, shape, *, scale=None, zero_point=None, dtype=INT8, name=None):
        tensor = self._source(name or f"input{len(self.inputs)}", shape, dtype, scale, zero_point)
        self._sample_count = self._sample_count or min(max(8192 // tensor.size, 2), 16)
        self._samples[tensor] = [random_value(self.rng, tensor) for _ in range(self._sample_count)]
        self.inputs.append(tensor)
        return tensor

    def constant(self, value, *, scale=None, zero_point=None, dtype=INT8, name="constant"):
        """Make a constant from an array of stored values, or at random from a shape tuple."""
        shape = value if isinstance(value, tuple) else np.shape(value)
        tensor = self._source(name, shape, dtype, scale, zero_point)
        data = random_value(self.rng, tensor) if isinstance(value, tuple) else value
        return replace(tensor, data=np.asarray(data, dtype))

    def conv(
        self, x, channels, kernel=3, *, stride=1, dilation=1, groups=1, padding="same", **options
    ):
        """Convolve. `options` are those of `_weighted`, here and in the next two methods."""
        window = _window(x, kernel, stride, dilation, padding)
        op = ops.Conv2D(window, groups, ops.Activation.NONE, None)
        shape = (channels, *_pair(kernel), x.shape[3] // groups)
        return self._weighted(op, x, shape, 0, **options)

    def depthwise(
        self, x, kernel=3, *, multiplier=1, stride=1, dilation=1, padding="same", **options
    ):
        window = _window(x, kernel, stride, dilation, padding)
        op = ops.DepthwiseConv2D(window, ops.Activation.NONE, None)
        shape = (1, *_pair(kernel), x.shape[3] * multiplier)
        return self._weighted(op, x, shape, 3, **options)

    def dense(self, x, units, *, keep_dims=False, depth=None, **options):
        """Read rows of `depth`: by default the last axis if `keep_dims`, else all but the batch."""
        batch = x.shape[0] if len(x.shape) > 1 else 1
        shape = (units, depth or (x.shape[-1] if keep_dims else x.size // batch))
        op = ops.FullyConnected(keep_dims, ops.Activation.NONE, None)
        return self._weighted(op, x, shape, 0, **options)

    def add(self, x, y, **options):
        """`options` are those of `_combined`, here and in the next two methods."""
        return self._combined(ops.Add, np.add, arithmetic.add_arithmetic, x, y, **options)

    def sub(self, x, y, **options):
        subtraction = partial(arithmetic.add_arithmetic, subtracts=True)
        return self._combined(ops.Sub, np.subtract, subtraction, x, y, **options)

    def mul(self, x, y, **options):
        return self._combined(ops.Mul, np.multiply, arithmetic.mul_requantization, x, y, **options)

    def function(self, operator, *inputs, parameter=0.0, scale=None, zero_point=None, name=None):
        """Apply a row of FUNCTIONS whose output has its first input's type."""
        floats = tuple(Tensor("real", tensor.shape, FLOAT32) for tensor in inputs)
        op = function(operator, Call(floats, floats[0], parameter=parameter))
        output = Tensor(self._name(op, name), op.shapes(inputs)[0], FLOAT32)
        if inputs[0].dtype != FLOAT32:
            rows = zip(*map(self._reals, inputs), strict=True)
            reals = [evaluate(op.term, row) for row in rows]
            output = self._calibrated(op, inputs, reals, scale, zero_point, name, inputs[0].dtype)
        return self.node(
            function(operator, Call(inputs, output, parameter=parameter)), inputs, output
        )

    def logistic(self, x):
        return self.function("LOGISTIC", x, scale=1 / 256, zero_point=np.iinfo(x.dtype).min)

    def silu(self, x, **options):
        return self.mul(x, self.logistic(x), **options)

    def average_pool(self, x, kernel=2, **options):
        """Pool. `options` are those of `_pool`; the stride defaults to the kernel."""
        return self._pool(ops.AveragePool2D, x, kernel, **options)

    def max_pool(self, x, kernel=2, **options):
        return self._pool(ops.MaxPool2D, x, kernel, **options)

    def mean(self, x, axes=(1, 2), *, keep_dims=False, scale=None, zero_point=None, name=None):
        op = ops.Mean(tuple(sorted(axis % len(x.shape) for axis in axes)), keep_dims, None)
        reals = [value.mean(op.axes) for value in self._reals(x)]
        output = self._calibrated(op, (x,), reals, scale, zero_point, name)
        op = replace(op, requantization=arithmetic.mean_requantization(x, output, op.axes))
        return self.node(op, (x,), output)

    def softmax(self, x, *, beta=1.0, name=None):
        op = arithmetic.integer_softmax(x, float(np.float32(beta)))
        output = Tensor(self._name(op, name), x.shape, INT8, _quantization(1 / 256, -128))
        return self.node(op, (x,), output)

    def quantize(self, x, *, dtype=INT8, scale=None, zero_point=None, name=None):
        op = ops.Quantize(None)
        output = self._calibrated(op, (x,), self._reals(x), scale, zero_point, name, dtype)
        if x.dtype.kind != "f":
            op = ops.Quantize(arithmetic.conversion_requantization(x, output))
        return self.node(op, (x,), output)

    def dequantize(self, x, *, name=None):
        op = ops.Dequantize()
        return self.node(op, (x,), Tensor(self._name(op, name), x.shape, FLOAT32))

    def pad(self, x, paddings, *, value=None, name=None):
        op = ops.Pad(tuple(map(tuple, paddings)), x.zero_point if value is None else value)
        return self._keep_scale(op, (x,), name)[0]

    def reshape(self, x, shape, *, name=None):
        return self._keep_scale(ops.Reshape(np.empty(x.size).reshape(shape).shape), (x,), name)[0]

    def transpose(self, x, permutation, *, name=None):
        return self._keep_scale(ops.Transpose(tuple(permutation)), (x,), name)[0]

    def slice(self, x, subscripts, *, name=None):
        """Index as NumPy does: `b.slice(x, np.s_[:, 1:5:2, ::-1, 0])`."""
        op = ops.Slice.from_subscripts(x.shape, np.index_exp[subscripts])
        return self._keep_scale(op, (x,), name)[0]

    def split(self, x, sizes, axis=-1, *, name=None):
        """Give a tuple of parts. `sizes` is their lengths, or a count of equal ones."""
        sizes = (x.shape[axis] // sizes,) * sizes if isinstance(sizes, int) else tuple(sizes)
        return self._keep_scale(ops.Split(axis % len(x.shape), sizes), (x,), name)

    def concat(self, parts, axis=-1, *, name=None):
        """Join tensors, first requantizing any whose scale or zero point is not the first's."""
        first = parts[0]
        target = {"scale": first.scale, "zero_point": first.zero_point, "dtype": first.dtype}
        parts = [
            part if part.quantization == first.quantization else self.quantize(part, **target)
            for part in parts
        ]
        return self._keep_scale(ops.Concatenation(axis % len(first.shape)), parts, name)[0]

    def node(self, op, inputs, *outputs):
        """Append any operator, and give its first output."""
        node = Node(op, tuple(inputs), outputs, (len(self.nodes),))
        results = [op.evaluate(node, row) for row in zip(*map(self._stored, inputs), strict=True)]
        self._samples.update(zip(outputs, zip(*results, strict=True), strict=True))
        self.nodes.append(node)
        return outputs[0]

    def _weighted(
        self,
        op,
        x,
        shape,
        channel_axis,
        *,
        activation=None,
        per_channel=True,
        weights=None,
        weight_scales=None,
        bias=None,
        scale=None,
        zero_point=None,
        name=None,
    ):
        """`weights` and `bias` are stored values, broadcast to their shapes."""
        op, channels = replace(op, activation=_activation(activation)), shape[channel_axis]
        name = self._name(op, name)
        weights = self.rng.integers(-128, 128, shape) if weights is None else weights
        weights = np.broadcast_to(weights, shape).astype(INT8)
        centred = (value.astype(np.float64) - x.zero_point for value in self._stored(x))
        sums = np.array([op.accumulate(value, weights.astype(np.float64)) for value in centred])
        sums = sums.reshape(-1, channels)
        spread = max((sums - sums.mean(0)).std(), 1)
        if bias is None:
            bias = np.round(self.rng.normal(0, spread / 2, channels) - sums.mean(0))
        bias = np.broadcast_to(bias, channels).astype(np.int32)
        if weight_scales is None:
            # Real results have a deviation near 2, so that RELU6 clips some and not all.
            deviation = 2 if scale is None else 40 * scale
            jitter = self.rng.uniform(0.6, 1.4, channels if per_channel else 1)
            weight_scales = jitter * deviation / (spread * x.scale)
        scales = np.atleast_1d(weight_scales).astype(np.float32).astype(np.float64)
        axis = channel_axis if scales.size > 1 else 0
        quantization = Quantization(tuple(scales.tolist()), (0,) * scales.size, axis)
        inputs = (
            x,
            Tensor(f"{name}/weights", shape, INT8, quantization, weights),
            Tensor(f"{name}/bias", bias.shape, bias.dtype, data=bias),
        )
        reals = op.activation.apply((sums + bias) * x.scale * scales)
        output = self._calibrated(op, inputs, reals, scale, zero_point, name)
        requantization = arithmetic.convolution_requantization(x, inputs[1], output, op.activation)
        return self.node(replace(op, requantization=requantization), inputs, output)

    def _combined(
        self,
        kind,
        combine,
        derive,
        x,
        y,
        *,
        activation=None,
        scale=None,
        zero_point=None,
        name=None,
    ):
        op = kind(_activation(activation), None)
        reals = op.activation.apply(list(map(combine, self._reals(x), self._reals(y))))
        output = self._calibrated(op, (x, y), reals, scale, zero_point, name, x.dtype)
        return self.node(kind(op.activation, derive(x, y, output, op.activation)), (x, y), output)

    def _pool(self, kind, x, kernel, *, stride=None, padding="valid", activation=None, name=None):
        window, activation = (
            _window(x, kernel, stride or kernel, 1, padding),
            _activation(activation),
        )
        op = kind(window, activation, *arithmetic.activation_range(activation, x))
        return self._keep_scale(op, (x,), name)[0]

    def _keep_scale(self, op, inputs, name):
        shapes, name = op.shapes(inputs), self._name(op, name)
        outputs = tuple(
            Tensor(f"{name}:{i}" if i else name, shape, inputs[0].dtype, inputs[0].quantization)
            for i, shape in enumerate(shapes)
        )
        self.node(op, inputs, *outputs)
        return outputs

    def _calibrated(self, op, inputs, reals, scale, zero_point, name, dtype=INT8):
        limits = np.iinfo(dtype)
        low, high = np.quantile(reals, [0.002, 0.998])
        low, high = min(low, 0), max(high, 0)
        if scale is None:
            scale = max((high - low) / 255, inputs[0].scale / 2**12)
        if zero_point is None:
            zero_point = np.clip(round(limits.min - low / scale), limits.min, limits.max)
        (shape,) = op.shapes(inputs)
        return Tensor(self._name(op, name), shape, limits.dtype, _quantization(scale, zero_point))

    def _source(self, name, shape, dtype, scale, zero_point):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return Tensor(name, tuple(shape), dtype)
        if scale is None:
            scale = self.rng.uniform(0.02, 0.08)
        if zero_point is None:
            zero_point = np.iinfo(dtype).min + self.rng.integers(64, 192)
        return Tensor(name, tuple(shape), dtype, _quantization(scale, zero_point))

    def _stored(self, tensor):
        return self._samples[tensor] if tensor.data is None else [tensor.data] * self._sample_count

    def _reals(self, tensor):
        return [ops.dequantize_values(value, tensor) for value in self._stored(tensor)]

    def _name(self, op, name):
        return name or f"{op.name.lower()}_{len(self.nodes)}"


def _quantization(scale, zero_point):
    return Quantization((float(np.float32(scale)),), (int(zero_point),))


def _activation(activation):
    if isinstance(activation, ops.Activation):
        return activation
    return ops.Activation[(activation or "none").upper()]


def _pair(value):
    return (int(value),) * 2 if np.isscalar(value) else tuple(map(int, value))


def _window(x, kernel, stride, dilation, padding):
    steps = list(zip(_pair(kernel), _pair(stride), _pair(dilation), strict=True))
    if padding == "same":
        return ops.Window(*(same_padding(x.shape[1 + i], *steps[i]) for i in range(2)))
    margins = ((0, 0), (0, 0)) if padding == "valid" else padding
    return ops.Window(*(ops.Axis(*steps[i], *margins[i]) for i in range(2)))
