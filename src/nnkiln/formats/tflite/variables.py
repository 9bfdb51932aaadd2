"""Follow what each variable holds while a model is read, so that the graph itself has none."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nnkiln.formats.reading import UnsupportedError
from nnkiln.ir import Array, State, Tensor


@dataclass
class Variables:
    """A variable becomes state if a run reads it before assigning it."""

    initial: dict[Hashable, Array] = field(default_factory=dict)
    _first: dict[Hashable, Tensor] = field(default_factory=dict)
    _latest: dict[Hashable, Tensor] = field(default_factory=dict)

    def read(self, key: Hashable, like: Tensor) -> Tensor:
        if key not in self._latest:
            shape = self.initial[key].shape if key in self.initial else like.shape
            several = like.quantization and len(like.quantization.scales) > 1
            if 0 in shape or several or like.dtype == np.float16:
                raise UnsupportedError("with an empty, float16 or per-channel variable")
            self._first[key] = self._latest[key] = replace(like, shape=shape, data=None)
        return self._latest[key]

    def assign(self, key: Hashable, value: Tensor) -> None:
        first = self._latest.get(key, value)
        if (value.dtype, value.shape) != (first.dtype, first.shape):
            raise UnsupportedError("that changes a variable's type or shape")
        self._latest[key] = value

    def held(self) -> Mapping[Hashable, Tensor]:
        return self._latest

    def copy(self) -> Variables:
        return Variables(dict(self.initial), dict(self._first), dict(self._latest))

    def adopt(self, copy: Variables) -> None:
        vars(self).update(vars(copy))

    def state(self) -> tuple[State, ...]:
        return tuple(
            State(first, self._latest[key], self._initial(key, first))
            for key, first in self._first.items()
        )

    def _initial(self, key: Hashable, first: Tensor) -> Array:
        if key not in self.initial:
            # As in TFLite Micro, where only int8 starts at its zero point.
            zero = first.zero_point if first.dtype == np.int8 else 0
            return np.full(first.shape, zero, first.dtype)
        if (self.initial[key].dtype, self.initial[key].shape) != (first.dtype, first.shape):
            raise ValueError("a variable is read as another type or shape than it starts with")
        return self.initial[key]
