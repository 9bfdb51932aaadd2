"""Build integer layers beside the float ones that they are to replace."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nnkiln.ir import Array, DType, Node, Operator, Quantization, Tensor, ops
from nnkiln.ir.ops import Activation, Requantization, arithmetic, functions
from nnkiln.ir.ops.rearrangement import Regroup
from nnkiln.ir.ops.reduction_formulas import REDUCTIONS
from nnkiln.ir.ops.scaled_functions import Call

INT8 = np.dtype(np.int8)

CLAMPS = ("MAXIMUM", "MINIMUM", "RELU", "RELU6", "RELU_N1_TO_1")
_EXTREMES = ("REDUCE_MAX", "REDUCE_MIN")
_MOVES = (
    Regroup,
    ops.Broadcast,
    ops.Concatenation,
    ops.Gather,
    ops.MaxPool2D,
    ops.MirrorPad,
    ops.Pad,
    ops.Reshape,
    ops.ResizeNearest,
    ops.Slice,
    ops.Tile,
    ops.Transpose,
)


def selects(node: Node) -> bool:
    """Whether it only chooses among floats, so that they may as well be rounded before it."""
    chooses = isinstance(node.op, _MOVES) or node.op.name in (*CLAMPS, *_EXTREMES)
    return chooses and node.output.dtype.kind == "f"


def stored_as(tensor: Tensor, scale: float, zero_point: int, dtype: DType = INT8) -> Tensor:
    """A new tensor of the same name and shape."""
    return Tensor(tensor.name, tensor.shape, dtype, Quantization((scale,), (zero_point,)))


def stored_like(tensor: Tensor, like: Tensor) -> Tensor:
    return stored_as(tensor, like.scale, like.zero_point, like.dtype)


def zero_point_for(low: float, high: float) -> int | None:
    """With which int8 holds these steps, if it can. That is 0 where 0 will do."""
    low, high = min(low, 0), max(high, 0)
    if high - low > 255:
        return None
    return int(min(max(0, -128 - low), 127 - high))


class IntegerLayers:
    """Collects nodes. Those that end up unread are for the caller to drop."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.exact: dict[Tensor, Tensor] = {}
        """For a float tensor, the quantized one whose real values it has."""
        self.layers: tuple[int, ...] = ()
        """The source layers for which new nodes stand."""

    def add(self, op: Operator, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        self.nodes.append(Node(op, inputs, (output,), self.layers))
        return output

    def reshaped(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self.add(ops.Reshape(shape), (tensor,), replace(tensor, shape=shape))

    def converted(self, tensor: Tensor, like: Tensor) -> Tensor:
        """Round a float or a quantized tensor to the type, scale and zero point of `like`."""
        tensor, output = self.exact.get(tensor, tensor), stored_like(tensor, like)
        if (tensor.dtype, tensor.quantization) == (like.dtype, like.quantization):
            return tensor
        if tensor.data is not None:
            return replace(output, data=ops.quantize_values(tensor.data, like))
        if tensor.dtype.kind == "f":
            return self.add(ops.Quantize(None, to_even=True), (tensor,), output)
        requantization = arithmetic.conversion_requantization(tensor, output)
        return self.add(ops.Quantize(requantization), (tensor,), output)

    def select_exactly(self, node: Node) -> Tensor | None:
        """For a node that `selects`, if all that it chooses among are steps of one scale."""
        sources = [self.exact.get(t) for t in node.inputs if t.data is None and t.dtype.kind == "f"]
        if not sources or (like := sources[0]) is None:
            return None
        if any(
            not t or (t.dtype, t.quantization) != (like.dtype, like.quantization) for t in sources
        ):
            return None
        for values in _constants_chosen(node):
            kept = ops.dequantize_values(ops.quantize_values(values, like), like)
            if not np.array_equal(kept, values):
                return None
        return self.select(node, like, {})

    def select(self, node: Node, like: Tensor, rounded: dict[Tensor, Tensor]) -> Tensor:
        """Do what the node does, on integers. Some of its inputs may be `rounded` already."""
        inputs = tuple(
            self.converted(rounded.get(t, t), like) if t.dtype.kind == "f" else t
            for t in node.inputs
        )
        op, output = node.op, stored_like(node.output, like)
        if isinstance(op, ops.Pad):
            op = replace(op, value=ops.quantize_values(np.array(op.value), like).item())
        elif isinstance(op, ops.MaxPool2D):
            low, high = arithmetic.activation_range(op.activation, like)
            op = replace(op, minimum=low, maximum=high)
        elif isinstance(op, ops.AlongAxes):
            op = replace(op, term=REDUCTIONS[op.name](Call(inputs, output), 0))
        elif op.name in CLAMPS:
            op = functions.function(op.name, Call(inputs, output))
        return self.add(op, inputs, output)

    def weighted(
        self,
        op: ops.WeightedSum,
        source: Tensor,
        weights: Tensor,
        bias: Array,
        output: Tensor,
    ) -> Tensor | None:
        """`op` has its arithmetic. `weights` hold whole numbers, and have no zero point."""
        assert weights.data is not None and weights.quantization is not None
        whole, scales = weights.data, weights.quantization.scales
        if not (np.abs(bias).max() < 2**31 and np.abs(whole).max() < 256):
            return None
        zero_point = zero_point_for(whole.min(), whole.max())
        if zero_point is None or (zero_point and source.dtype != INT8):
            op, source, whole = self._in_parts(op, source, whole)
            zero_point = 0
        data = (whole + zero_point).astype(np.int8)
        bits = (
            4
            if op.weight_bits == 4 and not zero_point and -8 <= data.min() <= data.max() < 8
            else 8
        )
        quantization = Quantization(scales, (zero_point,) * len(scales), op.channel_axis)
        operands = (
            source,
            Tensor(weights.name, data.shape, INT8, quantization, data),
            Tensor(f"{weights.name}/bias", bias.shape, np.dtype(np.int32), None, bias.astype("i4")),
        )
        return self.add(replace(op, weight_bits=bits), operands, output)  # type: ignore[type-var]

    def _in_parts(
        self, op: ops.WeightedSum, source: Tensor, whole: Array
    ) -> tuple[ops.WeightedSum, Tensor, Array]:
        """Weights of nine bits, as when each channel has its own zero point, are sums of smaller.

        The input repeats each of its channels to meet them.
        """
        if isinstance(op, ops.DepthwiseConv2D):
            op = ops.Conv2D(op.window, source.shape[3], op.activation, op.requantization)
            whole = whole.swapaxes(0, 3)
        count = 2 if whole.max() < 255 else 3
        parts = np.stack([(whole + part) // count for part in range(count)], -1)
        column = self.reshaped(source, (source.size, 1))
        repeated = replace(column, shape=(source.size, count))
        self.add(ops.Concatenation(1), (column,) * count, repeated)
        source = self.reshaped(repeated, (*source.shape[:-1], source.shape[-1] * count))
        return op, source, parts.reshape(*whole.shape[:-1], -1)

    def window_sums(
        self,
        window: ops.Window,
        source: Tensor,
        scales: Array,
        bias: Array,
        requantization: Requantization,
        output: Tensor,
        activation: Activation = Activation.NONE,
    ) -> Tensor | None:
        """A depthwise convolution whose weights are the signs of `scales`, one for each channel."""
        shape = (1, window.rows.taps, window.columns.taps, source.shape[3])
        signs = np.broadcast_to(np.where(scales < 0, -1, 1), shape)
        op = ops.DepthwiseConv2D(window, activation, requantization)
        return self.weighted(op, source, whole_weights(output, signs, np.abs(scales)), bias, output)


def whole_weights(named: Tensor, whole: Array, scales: Array) -> Tensor:
    """For `IntegerLayers.weighted`."""
    kept = tuple(scales[: 1 if (scales == scales[0]).all() else None].tolist())
    return Tensor(named.name, whole.shape, whole.dtype, Quantization(kept, (0,) * len(kept)), whole)


def _constants_chosen(node: Node) -> list[Array]:
    found = [t.data for t in node.inputs if t.data is not None and t.dtype.kind == "f"]
    activation = Activation.__members__.get(node.op.name, getattr(node.op, "activation", None))
    numbers = [bound for bound in (activation or Activation.NONE).bounds if math.isfinite(bound)]
    numbers += [node.op.value] if isinstance(node.op, ops.Pad) else []
    return [*found, np.array(numbers, np.float32)]
