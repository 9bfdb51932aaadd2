"""Values that work as NumPy's arrays do, and add nodes to a network in place of computing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnkiln.formats.limits import check_shape
from nnkiln.formats.network.layouts import Layout, inverse, plan_reshape
from nnkiln.formats.network.nodes import Network
from nnkiln.formats.reading import UnsupportedError, resolve_axis
from nnkiln.ir import Array, DType, Operator, Quantization, Shape, Tensor, ops
from nnkiln.ir.ops import functions
from nnkiln.ir.ops.elementwise import is_uniform
from nnkiln.ir.ops.formula import BOOL, operand
from nnkiln.ir.ops.scaled_functions import Call

_ARITHMETIC: dict[str, type[ops.Add | ops.Sub | ops.Mul]] = {
    kind.name: kind for kind in (ops.Add, ops.Sub, ops.Mul)
}
_NEUTRAL = {"ADD": 0, "SUB": 0, "MUL": 1, "DIV": 1}


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, seen with its axes in any order.

    Transposing only changes that order, and most operations work on the tensor as it lies. So a
    channels-first model computes with channels last, and moves data only where it must.
    """

    network: Network
    tensor: Tensor
    layout: Layout
    """The value's axes, in the order in which the tensor has them."""

    __array_ufunc__ = None

    @classmethod
    def of(cls, network: Network, tensor: Tensor) -> Value:
        return cls(network, tensor, tuple(range(len(tensor.shape))))

    @cached_property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[axis] for axis in inverse(self.layout))

    @property
    def rank(self) -> int:
        return len(self.layout)

    @property
    def size(self) -> int:
        return self.tensor.size

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def data(self) -> Array | None:
        """A constant's value."""
        data = self.tensor.data
        return None if data is None else data.transpose(inverse(self.layout))

    def settled(self) -> Value:
        """A constant if it depends on no input, even one that is too large to be folded unasked."""
        return replace(self, tensor=self.network.settled(self.tensor))

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A constant in the same network, by default of the same type."""
        with np.errstate(over="ignore"):
            array = np.asarray(data).astype(dtype or self.dtype)
        return Value.of(self.network, self.network.constant(array))

    def permutation_to(self, layout: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(self.layout.index, layout))

    def laid(self, layout: Sequence[int] | None = None) -> Tensor:
        """A tensor that has the value's axes in this order, or else in their own."""
        order = range(self.rank) if layout is None else layout
        return self.network.transposed(self.tensor, self.permutation_to(order))

    def moved(self, op: Operator, *more: Tensor) -> Value:
        """Apply to the tensor, as it lies, an operator that keeps its axes and its type."""
        return replace(self, tensor=self.network.add(op, [self.tensor, *more])[0])

    def transpose(self, permutation: Sequence[int]) -> Value:
        axes = [resolve_axis(axis, self.rank) for axis in permutation]
        if sorted(axes) != list(range(self.rank)):
            raise ValueError(f"{tuple(axes)} is no permutation of the axes of {self.shape}")
        return replace(self, layout=tuple(map(axes.index, self.layout)))

    def moveaxis(self, source: int, destination: int) -> Value:
        source = resolve_axis(source, self.rank)
        axes = [axis for axis in range(self.rank) if axis != source]
        axes.insert(resolve_axis(destination, self.rank), source)
        return self.transpose(axes)

    def reshape(self, lengths: Sequence[int]) -> Value:
        """One length may be -1."""
        known = math.prod(length for length in lengths if length != -1)
        shape = tuple(self.size // max(known, 1) if n == -1 else n for n in lengths)
        if min(shape, default=0) < 0 or math.prod(shape) != self.size or lengths.count(-1) > 1:
            raise ValueError(f"shape {self.shape} cannot be reshaped to {tuple(lengths)}")
        check_shape(shape, "a reshaped tensor")
        if shape == self.shape:
            return self
        if self.data is not None:
            return Value.of(self.network, self.network.reshaped(self.laid(), shape))
        before, after = plan_reshape(self.shape, self.layout, shape)
        tensor = self.network.reshaped(self.laid(before), tuple(shape[axis] for axis in after))
        return Value(self.network, tensor, after)

    def ranked(self, rank: int) -> Value:
        """Add leading axes of length 1, as broadcasting does."""
        return self.reshape((1,) * (rank - self.rank) + self.shape)

    def unsqueeze(self, axis: int) -> Value:
        axis = resolve_axis(axis, self.rank + 1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def __getitem__(self, key: int | slice | tuple[int | slice | EllipsisType, ...]) -> Value:
        op = ops.Slice.from_subscripts(self.shape, key if isinstance(key, tuple) else (key,))
        if 0 in op.size:
            return self.constant(np.zeros(op.shape))
        if op.size == self.shape and not any(op.begin):
            return self.reshape(op.shape)
        begin, size, step = (
            tuple(bounds[axis] for axis in self.layout) for bounds in (op.begin, op.size, op.step)
        )
        return self.moved(ops.Slice(begin, size, step, size)).reshape(op.shape)

    def along(self, axis: int, key: int | slice) -> Value:
        return self[(*[slice(None)] * resolve_axis(axis, self.rank), key)]

    def astype(self, dtype: DTypeLike) -> Value:
        """Integers wrap. A float loses its fraction and saturates."""
        if self.dtype == dtype:
            return self
        op = functions.cast(operand(0, self.dtype), np.dtype(dtype))
        return pointwise(op, [self], np.dtype(dtype))

    def __add__(self, other: Operand) -> Value:
        return apply("ADD", self, other)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Value:
        return apply("SUB", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return apply("SUB", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("MUL", self, other)

    def __truediv__(self, other: Operand) -> Value:
        """Integers are truncated toward zero."""
        return apply("DIV", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return apply("DIV", other, self)

    def __neg__(self) -> Value:
        return apply("NEG", self)

    def __lt__(self, other: Operand) -> Value:  # type: ignore[misc]
        return apply("LESS", self, other)

    def __gt__(self, other: Operand) -> Value:  # type: ignore[misc]
        return apply("GREATER", self, other)

    def equals(self, other: Operand) -> Value:
        return apply("EQUAL", self, other)


Operand = Value | float | Array
"""A number or an array takes the type of the value beside it."""


def placeholder(network: Network, name: str, shape: Shape, dtype: DTypeLike) -> Value:
    return Value.of(network, Tensor(name, shape, np.dtype(dtype)))


def constant(network: Network, data: Array) -> Value:
    return Value.of(network, network.constant(data))


def common_layout(values: Sequence[Value]) -> Layout:
    """For values of one rank, the layout that copies least. Channels last wins a tie."""
    computed = sorted((v for v in values if v.data is None), key=lambda value: -value.size)
    rank = values[0].rank

    def cost(layout: Layout) -> tuple[int, bool]:
        pairs = ((value.tensor, value.permutation_to(layout)) for value in computed)
        copied = sum(t.size for t, order in pairs if not values[0].network.has_transposed(t, order))
        return copied, layout != (0, *range(2, rank), 1)

    return min(dict.fromkeys(v.layout for v in computed), key=cost, default=tuple(range(rank)))


def pointwise(
    op: Operator, values: Sequence[Value], dtype: DType, quantization: Quantization | None = None
) -> Value:
    """Apply an operator that broadcasts, in whichever layout its operands have."""
    network, rank = values[0].network, len(op.shapes([_seen(value) for value in values])[0])
    values = [value.ranked(rank) for value in values]
    layout = common_layout(values)
    tensors = [value.laid(layout) for value in values]
    if any(tensor.data is None for tensor in tensors):
        tensors = [t if t.data is None else network.reshaped(t, _trimmed(t.shape)) for t in tensors]
    (result,) = network.add(op, tensors, dtype, quantization=quantization)
    return Value(network, result, layout)


def apply(name: str, *operands: Operand, parameter: float = 0.0) -> Value:
    """Apply ADD, SUB, MUL or a row of `ops.functions.FUNCTIONS` to unquantized operands."""
    values = _alike(operands)
    dtype, seen = values[0].dtype, tuple(map(_seen, values))
    if name in _NEUTRAL:
        kept, other = (
            values if values[1].data is not None or name in ("SUB", "DIV") else values[::-1]
        )
        neutral = other.size and is_uniform(other.tensor) and _first(other) == _NEUTRAL[name]
        if neutral and ops.Add(ops.Activation.NONE, None).shapes(seen) == (kept.shape,):
            return kept
    row = functions.FUNCTIONS[name if name not in _ARITHMETIC else "ADD_N"]
    if dtype.kind in "iu" and dtype.name not in functions.WHOLE and name not in _EXACT:
        if dtype == np.uint64 and name not in _ARITHMETIC:
            raise UnsupportedError("on uint64")
        wide = np.int32 if dtype.itemsize < 4 else np.int64
        return apply(name, *(value.astype(wide) for value in values)).astype(dtype)
    if name in _ARITHMETIC:
        return pointwise(_ARITHMETIC[name](ops.Activation.NONE, None), values, dtype)
    if dtype.kind not in {np.dtype(kind).kind for kind in row.types} | set("u" * (name in _EXACT)):
        raise UnsupportedError(f"on {dtype}")
    op = functions.function(name, Call(seen, seen[0], parameter=parameter))
    return pointwise(op, values, BOOL if row.compares else dtype)


_EXACT = {"MAXIMUM", "MINIMUM", *(n for n, row in functions.FUNCTIONS.items() if row.compares)}
"""These cannot overflow, and so take any integers as they are."""


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    values = [condition.astype(BOOL), *_alike((chosen, otherwise))]
    seen = tuple(map(_seen, values))
    return pointwise(functions.function("SELECT_V2", Call(seen, seen[1])), values, seen[1].dtype)


def clip(value: Value, low: float, high: float) -> Value:
    """A bound may be infinite."""
    named = {activation.bounds: activation.name for activation in ops.Activation}
    if value.dtype.kind == "f" and named.get((low, high), "NONE") != "NONE":
        return apply(named[low, high], value)
    if low > -math.inf:
        rectifies = low == 0 and value.dtype.kind == "f"
        value = apply("RELU", value) if rectifies else apply("MAXIMUM", value, low)
    return apply("MINIMUM", value, high) if high < math.inf else value


def _alike(operands: Sequence[Operand]) -> list[Value]:
    first = next(each for each in operands if isinstance(each, Value))
    values = [each if isinstance(each, Value) else first.constant(each) for each in operands]
    for value in values:
        if value.dtype != first.dtype:
            raise ValueError(f"it mixes {first.dtype} and {value.dtype}")
    return values


def _seen(value: Value) -> Tensor:
    return Tensor("", value.shape, value.dtype)


def _first(value: Value) -> float:
    return float(np.asarray(value.data).flat[0])


def _trimmed(shape: Shape) -> Shape:
    return shape[next((axis for axis, n in enumerate(shape) if n != 1), len(shape)) :]
