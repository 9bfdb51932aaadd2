"""A node with its inputs' values, as an importer sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnkiln.formats.network import Value
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tensorflow.protos import StoredNode
from nnkiln.ir import Array

_MOST_INTEGERS = 4096


@dataclass(frozen=True)
class Layer:
    """Methods raise ValueError if the node is malformed, and UnsupportedError if only unusual."""

    node: StoredNode
    values: Sequence[Value]

    def __getitem__(self, position: int) -> Value:
        if not -len(self.values) <= position < len(self.values):
            raise ValueError(f"its input {position} is missing")
        return self.values[position]

    def ranked(self, position: int, rank: int) -> Value:
        if self[position].rank != rank:
            raise ValueError(f"its input {position} cannot have shape {self[position].shape}")
        return self[position]

    def constant(self, position: int, role: str) -> Array:
        data = self[position].data
        if data is None:
            raise UnsupportedError(f"with computed {role}")
        return data

    def integers(self, position: int, role: str, count: int | None = None) -> list[int]:
        data = self.constant(position, role)
        if data.dtype.kind != "i" or data.size > _MOST_INTEGERS or count not in (None, data.size):
            raise ValueError(f"its {role} cannot be {data.dtype} {data.shape}")
        return list(data.ravel().tolist())

    def integer(self, position: int, role: str) -> int:
        return self.integers(position, role, 1)[0]

    def pairs(self, position: int, role: str, count: int) -> tuple[tuple[int, int], ...]:
        flat = self.integers(position, role, 2 * count)
        return tuple(zip(flat[::2], flat[1::2], strict=True))

    @property
    def channels_first(self) -> bool:
        layout = self.node.text("data_format", b"NHWC")
        if layout not in ("NHWC", "NCHW"):
            raise UnsupportedError(f"in the layout {layout!r}")
        return layout == "NCHW"

    def image(self, position: int = 0) -> Value:
        """An input with its channels last."""
        return self[position].moveaxis(1, -1) if self.channels_first else self[position]

    def restored(self, image: Value) -> Value:
        return image.moveaxis(-1, 1) if self.channels_first else image


Importer = Callable[[Layer], Value | Sequence[Value]]
