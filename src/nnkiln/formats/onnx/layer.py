"""One node of an ONNX graph, as its importer sees it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from nnkiln.formats.network import Network, Value, constant
from nnkiln.formats.network.quantized import Steps
from nnkiln.formats.reading import UnsupportedError, resolve_axis
from nnkiln.ir import Array, Shape


@dataclass(frozen=True)
class ValueList:
    """ONNX's sequence. Its length is known at compile time."""

    values: tuple[Value, ...]


Item = Value | Steps | ValueList
Results = Item | Sequence[Item]


class Surroundings(Protocol):
    @property
    def network(self) -> Network: ...

    def call(
        self, operator: str, items: Sequence[Item | None], attributes: Mapping[str, Any]
    ) -> Value:
        """Apply the latest version of a standard operator, and give its first output."""

    def call_all(
        self, operator: str, items: Sequence[Item | None], attributes: Mapping[str, Any], count: int
    ) -> list[Value]:
        """Likewise, but give so many outputs."""

    def enter(self, graph: onnx.GraphProto, arguments: Sequence[Item]) -> list[Item]:
        """Read a subgraph, which sees the names round it."""


@dataclass(frozen=True)
class Layer:
    """Its inputs and attributes have been checked against the operator's schema."""

    scope: Surroundings
    version: int
    """Of the operator set."""
    items: tuple[Item | None, ...]
    attributes: Mapping[str, Any]
    wanted: tuple[bool, ...]
    """For each output, whether the node names it."""

    def __getitem__(self, name: str) -> Any:
        """An attribute, or its default, or None."""
        return self.attributes.get(name)

    def get(self, name: str, default: Any) -> Any:
        return self.attributes.get(name, default)

    def choice(self, name: str, *known: str) -> str:
        """A text attribute, whose default is the first."""
        text = str(self.get(name, known[0]))
        if text not in known:
            raise ValueError(f"its {name} is {text!r}, which is none of {', '.join(known)}")
        return text

    def wants(self, position: int) -> bool:
        return any(self.wanted[position : position + 1])

    def item(self, position: int) -> Item | None:
        return self.items[position] if position < len(self.items) else None

    def optional(self, position: int) -> Value | None:
        item = self.item(position)
        return None if item is None else as_value(item)

    def input(self, position: int, default: ArrayLike | None = None) -> Value:
        """A default takes the first input's type."""
        value = self.optional(position)
        if value is None and default is None:
            raise ValueError(f"its input {position} is missing")
        return value or self.x.constant(np.asarray(default))

    def shape(self, position: int) -> Shape:
        item = self.item(position)
        return (item.real if isinstance(item, Steps) else self.input(position)).shape

    @cached_property
    def x(self) -> Value:
        return self.input(0)

    @property
    def inputs(self) -> list[Value]:
        return [self.input(position) for position in range(len(self.items))]

    def constant(self, data: ArrayLike, dtype: DTypeLike) -> Value:
        return constant(self.scope.network, np.asarray(data).astype(dtype))

    def array(self, position: int, what: str) -> Array:
        """An input that decides a shape, and so must be known now."""
        data = self.input(position).settled().data
        if data is None:
            raise UnsupportedError(f"whose {what} only run time knows")
        return data

    def integers(self, name: str, position: int | None = None) -> list[int] | None:
        """An attribute that later versions of the operator take as an input."""
        if position is None or self.item(position) is None:
            return None if self[name] is None else [int(n) for n in np.ravel(self[name])]
        numbers = self.array(position, name).ravel().tolist()
        if not all(map(math.isfinite, numbers)):
            raise ValueError(f"its {name} must be finite")
        return [int(number) for number in numbers]

    def integer(self, name: str, position: int, default: int | None = None) -> int:
        numbers = self.integers(name, position) or ([] if default is None else [default])
        if len(numbers) != 1:
            raise ValueError(f"its {name} must be one number")
        return numbers[0]

    def axis(self, default: int = 0) -> int:
        return resolve_axis(self.get("axis", default), self.x.rank)


Importer = Callable[[Layer], Results]


def as_value(item: Item) -> Value:
    if isinstance(item, ValueList):
        raise UnsupportedError("on a sequence")
    return item.stored() if isinstance(item, Steps) else item
