"""What custom operators share: their options, and the stand-in for one that the user writes."""

from __future__ import annotations

import math
import re
import struct
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial

from flatbuffers import flexbuffers

from nnkiln.formats.limits import check_limit
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.container import OMITTED, custom, following_offsets
from nnkiln.formats.tflite.layer import Imported, Importer, Layer
from nnkiln.ir.ops.control import Custom

_MOST_OPTION_BYTES = 2**20
_MOST_OPERANDS = 64


def option_bytes(layer: Layer) -> bytes:
    with following_offsets():
        table = layer.stored.table
        check_limit(table.CustomOptionsLength(), _MOST_OPTION_BYTES, "bytes in a layer's options")
        return b"" if table.CustomOptionsIsNone() else bytes(table.CustomOptionsAsNumpy())


class Settings:
    """A custom operator's options, which are a FlexBuffers map."""

    def __init__(self, layer: Layer) -> None:
        self._bytes = option_bytes(layer)

    def real(self, name: str, default: float | None = None) -> float:
        value = default
        try:
            if self._bytes:
                found = flexbuffers.GetRoot(self._bytes).AsMap[name]
                value = found.Value if found.IsNumeric or found.IsBool else None
        except KeyError:
            pass
        except (struct.error, AssertionError, TypeError, ValueError, IndexError, OverflowError):
            raise ValueError("its options are damaged") from None
        if value is None or not math.isfinite(value) or abs(value) > 2.0**127:
            raise ValueError(f"its option {name} is missing or no number")
        return value

    def integer(self, name: str, low: int, high: int, default: int | None = None) -> int:
        value = int(self.real(name, default))
        if not low <= value <= high:
            raise ValueError(f"its option {name} is {value}, outside {low} to {high}")
        return value


def custom_importers(codes: Sequence[str]) -> dict[str, Importer]:
    """Layers share a function if their operands have the same shapes, types and scales."""
    functions: dict[Hashable, str] = {}
    uses: Counter[str] = Counter()

    def read(code: str, layer: Layer) -> Imported:
        indices = layer.stored.inputs
        check_limit(len(indices + layer.stored.outputs), _MOST_OPERANDS, "operands in one layer")
        inputs = tuple(layer.tensor(index) for index in indices if index != OMITTED)
        operands = inputs + layer.outputs
        if any(not tensor.size or tensor.dtype.name == "float16" for tensor in operands):
            raise UnsupportedError("with an empty or float16 tensor")
        key = (code, len(inputs), *((t.shape, t.dtype, t.quantization) for t in operands))
        if key not in functions:
            stem = "_".join(re.findall("[0-9A-Za-z]+", code))[:40]
            uses[stem] += 1
            functions[key] = f"custom{uses[stem] if uses[stem] > 1 else ''}_{stem}"
        shapes = tuple(tensor.shape for tensor in layer.outputs)
        return Custom(code, option_bytes(layer), shapes, functions[key]), inputs

    return {custom(code): Importer(partial(read, code), ()) for code in codes}
