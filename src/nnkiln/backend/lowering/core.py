"""The small core of operators that kernels implement, and the steps that apply them.

Every operand of a step is a view with the axes (batch, row, pixel..., channel). A step's rows can
be computed a band at a time, which is all that the scheduler needs to know about it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from nnkiln.backend.lowering.views import Buffer, View
from nnkiln.ir import Array, Node, Tensor
from nnkiln.ir.ops import Activation, AddArithmetic, Axis, Requantization, Window
from nnkiln.ir.ops.formula import Term

MOST_PLANES = 4
"""A convolution reads a planar image in place if it has no more channels than this."""

_INT8 = np.dtype(np.int8)


class CoreOperator:
    """Unless it says otherwise, output row `r` depends on row `r` of each input alone."""

    name: ClassVar[str]
    accumulates: ClassVar[bool] = False
    """Every row adds to one output, so rows must come in order, starting with row 0."""
    whole: ClassVar[bool] = False
    """It computes all of its node in one call."""

    @property
    def vertical(self) -> Axis | None:
        """For a windowed operator, which rows of its input an output row reads."""
        return None

    @property
    def padding(self) -> int | float:
        """The stored value that a windowed operator reads outside its input."""
        return 0

    def accepts(self, view: View, position: int) -> bool:
        """Whether every kernel can work on an operand that lies like this, at its usual speed.

        Positions count the inputs, and then the outputs.
        """
        return min(view.strides) >= 0 and view.dense_from(len(view.shape) - 1)


@dataclass(frozen=True, eq=False)
class Windowed(CoreOperator):
    window: Window

    @property
    def vertical(self) -> Axis | None:
        return self.window.rows


@dataclass(frozen=True, eq=False)
class Weighted(Windowed):
    """Sums of centred weights times centred inputs, plus the bias, requantized."""

    weights: Array
    """int8, as (output channel, row, column, input channel within the group)."""
    bias: Array
    input_zero_point: int
    requantization: Requantization
    _: KW_ONLY
    dtype: np.dtype[Any] = _INT8
    """Of the input and the output: int8, uint8 or int16."""
    weight_zero_point: int = 0
    weight_bits: int = 8
    """With 4, kernels should keep two weights in a byte."""

    @property
    def plain(self) -> bool:
        """Whether it is int8 in and out, with 8-bit weights whose zero point is 0."""
        return (self.dtype, self.weight_zero_point, self.weight_bits) == (_INT8, 0, 8)

    @property
    def centred_weights(self) -> Array:
        return self.weights.astype(np.int16) - self.weight_zero_point

    @property
    def padding(self) -> int:
        return self.input_zero_point

    @property
    def folded_bias(self) -> Array:
        """The bias to add to sums of centred weights times stored inputs, in 64 bits."""
        sums = self.centred_weights.sum((1, 2, 3), np.int64)
        folded: Array = self.bias.astype(np.int64) - self.input_zero_point * sums
        return folded

    def accumulator_range(self) -> tuple[Array, Array]:
        """Each channel's lowest and highest accumulator over all inputs, in 64 bits."""
        positive = np.maximum(self.centred_weights, 0).sum((1, 2, 3), np.int64)
        negative = np.minimum(self.centred_weights, 0).sum((1, 2, 3), np.int64)
        bias, low, high = self.folded_bias, np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        return bias + low * positive + high * negative, bias + high * positive + low * negative


@dataclass(frozen=True, eq=False)
class Convolution(Weighted):
    """Dense layers too. A 1x1 one is not windowed: its stride is in the view that it reads."""

    name = "conv"

    groups: int

    @property
    def vertical(self) -> Axis | None:
        return None if self.window == Window() else self.window.rows

    def accepts(self, view: View, position: int) -> bool:
        planar = (
            position == 0
            and self.vertical is not None
            and self.groups == 1
            and view.shape[3] <= MOST_PLANES
            and view.strides[2] == 1
            and min(view.strides) > 0
        )
        return planar or super().accepts(view, position)


@dataclass(frozen=True, eq=False)
class Depthwise(Weighted):
    """One output channel for each input channel."""

    name = "depthwise"


@dataclass(frozen=True, eq=False)
class FloatWeighted(Windowed):
    """Sums of weights times floats, times each channel's scale, plus the bias, clamped."""

    weights: Array
    """float32, float16 or int8, arranged as those of `Weighted` are."""
    bias: Array
    scales: Array | None
    """For integer weights alone."""
    activation: Activation
    weight_bits: int
    groups: int


@dataclass(frozen=True, eq=False)
class FloatConvolution(FloatWeighted):
    name = "conv"

    @property
    def vertical(self) -> Axis | None:
        return None if self.window == Window() else self.window.rows


@dataclass(frozen=True, eq=False)
class FloatDepthwise(FloatWeighted):
    name = "depthwise"


@dataclass(frozen=True, eq=False)
class MatMul(CoreOperator):
    """Channel `j` of pixel `i` is the dot product of input 0's pixel `i` and input 1's pixel `j`.

    Each row is a matrix of its own, such as one head of attention.
    """

    name = "matmul"

    zero_points: tuple[int, int]
    bias: Array | None
    activation: Activation
    requantization: Requantization | None

    def accepts(self, view: View, position: int) -> bool:
        """Kernels pack the second matrix, so it may as well be transposed."""
        transposed = position == 1 and view.strides[2] == 1 and min(view.strides) >= 0
        return transposed or super().accepts(view, position)


@dataclass(frozen=True, eq=False)
class Pool(Windowed):
    """The result is clamped to `minimum` and `maximum`: for a float pool, finite floats."""

    minimum: int
    maximum: int


@dataclass(frozen=True, eq=False)
class L2Pool(Pool):
    name = "l2_pool"


@dataclass(frozen=True, eq=False)
class MaxPool(Pool):
    name = "max_pool"

    @property
    def padding(self) -> int:
        return self.minimum


@dataclass(frozen=True, eq=False)
class AveragePool(Pool):
    """Divides by the number of taps inside the input. Integer halves round away from zero."""

    name = "average_pool"


@dataclass(frozen=True, eq=False)
class Reduction(CoreOperator):
    """Combines all pixels of a batch into one value of the output's type for each channel."""

    accumulates = True

    identity: float = 0
    """What each channel starts from."""


@dataclass(frozen=True, eq=False)
class Sum(Reduction):
    name = "sum"


@dataclass(frozen=True, eq=False)
class ReduceMax(Reduction):
    name = "reduce_max"


@dataclass(frozen=True, eq=False)
class Formula(CoreOperator):
    """Any formula of its inputs' elements. If it `reduces`, it does so along the channels."""

    name: str  # type: ignore[misc]
    term: Term
    reduces: bool = False

    def accepts(self, view: View, position: int) -> bool:
        return True


@dataclass(frozen=True)
class Centring:
    """Each value loses the pixel's mean, gains `offset`, and saturates."""

    bias: int
    requantization: Requantization
    """From the sum of the stored values and the bias, to the mean."""
    offset: int


@dataclass(frozen=True, eq=False)
class Gains:
    """For each channel, `value * slope + addend` in fixed point, plus its kink if that is negative.

    The kink is there because the reference rounds halves away from zero.
    """

    BITS: ClassVar[int] = 19

    lines: Array
    """int32: the slopes, the addends and the kinks."""
    zero_point: int

    @property
    def lift(self) -> int:
        """What rounds the result and adds the zero point."""
        return (2 * self.zero_point + 1) << (self.BITS - 1)


@dataclass(frozen=True, eq=False)
class UnitLength(Formula):
    """L2 normalization in int8. With centring and gains it is a layer normalization."""

    zero_point: int = 0
    """Of the values once they are centred."""
    centring: Centring | None = None
    gains: Gains | None = None

    accepts = CoreOperator.accepts


@dataclass(frozen=True, eq=False)
class Multiply(CoreOperator):
    """Of two int8 values."""

    name = "multiply"

    zero_points: tuple[int, int]
    requantization: Requantization


@dataclass(frozen=True, eq=False)
class Prelu(Multiply):
    """The product where the first value is negative. Elsewhere `rectified` takes that alone."""

    name = "prelu"

    rectified: Requantization


@dataclass(frozen=True, eq=False)
class Add(CoreOperator):
    """Of two int8 values. Its arithmetic may subtract the second."""

    name = "add"

    zero_points: tuple[int, int]
    arithmetic: AddArithmetic

    def operand_table(self, index: int) -> Array:
        """What operand 0 or 1 adds to the sum, for each stored value from -128 to 127."""
        return self.arithmetic.operand(index, np.arange(-128, 128) - self.zero_points[index])

    def results(self) -> Array:
        """For each such value of operand 0, and each of operand 1."""
        sums = np.add.outer(self.operand_table(0), self.operand_table(1))
        return self.arithmetic.requantization.apply(sums)


@dataclass(frozen=True, eq=False)
class Lookup(CoreOperator):
    """Any function of one 8-bit value. The table is indexed by the value's bits."""

    name = "lookup"

    table: Array


@dataclass(frozen=True, eq=False)
class Softmax(CoreOperator):
    """Along the channels. A second input is a mask: no value counts for more than it has there."""

    name = "softmax"

    exponentials: Array


@dataclass(frozen=True, eq=False)
class Copy(CoreOperator):
    name = "copy"

    def accepts(self, view: View, position: int) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Fill(CoreOperator):
    name = "fill"

    value: int | float


@dataclass(frozen=True, eq=False)
class Step:
    op: CoreOperator
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    node: Node
    """The layer that this step computes, in whole or in part."""
    result: Tensor | None
    """The tensor whose elements the first output holds, in order, if it holds all of one."""
    table: Array | None = None
    """A last look-up, from int8 to int8, of everything that it stores."""

    @property
    def output(self) -> View:
        return self.outputs[0]

    @property
    def batches(self) -> int:
        return self.output.shape[0]

    @property
    def rows(self) -> int:
        return self.output.shape[1]

    @property
    def planes(self) -> int:
        """How many pointers a windowed step gets for each input row: 1, or one for each channel."""
        image = self.inputs[0]
        return 1 if image.dense_from(3) else image.shape[3]

    @property
    def macs(self) -> int:
        if self.op.whole:
            return self.node.op.macs(self.node)
        if isinstance(self.op, MatMul):
            return self.output.size * self.inputs[0].shape[3]
        if not isinstance(self.op, Weighted | FloatWeighted):
            return 0
        return self.output.size * int(self.op.weights[0].size)

    def moved(self, homes: Mapping[Buffer, Buffer]) -> Step:
        """The same step, with some buffers in place of others."""
        inputs, outputs = (
            tuple(replace(view, buffer=homes.get(view.buffer, view.buffer)) for view in side)
            for side in (self.inputs, self.outputs)
        )
        return replace(self, inputs=inputs, outputs=outputs)


def whole_copy(node: Node, source: View, destination: View) -> Step:
    """Copy one dense view to another in a single call."""
    source, destination = (view.reshape((1, 1, 1, view.size)) for view in (source, destination))
    return Step(Copy(), (source,), (destination,), node, None)


@dataclass(frozen=True, eq=False)
class CoreGraph:
    """Steps in an order in which they can run. Inputs and outputs are dense.

    State aside, only one step writes any element. Elision relies on that.
    """

    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    steps: tuple[Step, ...]
    state: tuple[View, ...] = ()
    """Whole buffers that keep their bytes from one run to the next."""
    keeps_inputs: bool = False
    """Whether a run must leave its inputs whole."""

    @property
    def kept(self) -> tuple[View, ...]:
        """What must be there when a run ends."""
        return (*self.outputs, *self.state, *self.inputs * self.keeps_inputs)
