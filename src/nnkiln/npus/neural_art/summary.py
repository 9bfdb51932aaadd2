"""Read what ST's compiler says of a network, in `NAME_c_info.json`."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nnkiln.ir import Tensor


@dataclass(frozen=True)
class Edge:
    """An input or an output."""

    nbytes: int
    scale: float | None
    zero_point: int | None

    def suits(self, tensor: Tensor) -> bool:
        if self.scale is None:
            return self.nbytes == tensor.nbytes
        same = math.isclose(self.scale, tensor.scale, rel_tol=1e-5)
        return same and (self.nbytes, self.zero_point) == (tensor.nbytes, tensor.zero_point)


@dataclass(frozen=True)
class SoftwareEpoch:
    """A step that ST's own library would run on the CPU."""

    operator: str
    """By its name in ONNX."""
    sizes: frozenset[int]
    """The elements of each buffer that it writes."""


@dataclass(frozen=True)
class Summary:
    inputs: tuple[Edge, ...]
    outputs: tuple[Edge, ...]
    software: tuple[SoftwareEpoch, ...]


def read_summary(content: bytes) -> Summary:
    """Raises ValueError if it has not the form of versions 2 and 3 of ST Edge AI Core."""
    try:
        document = json.loads(content)
        graph, buffers = document["graphs"][0], {each["id"]: each for each in document["buffers"]}
        inputs, outputs = (
            tuple(_edge(buffers[n]) for n in graph[s]) for s in ("inputs", "outputs")
        )
        epochs = (each for each in graph["nodes"] if each["mapping"] == "NODE_SW")
        return Summary(inputs, outputs, tuple(_software(each, buffers) for each in epochs))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def _edge(buffer: Mapping[str, Any]) -> Edge:
    integers = buffer.get("intq") or {}
    if not integers.get("scales"):
        return Edge(int(buffer["size_bytes"]), None, None)
    return Edge(
        int(buffer["size_bytes"]), float(integers["scales"][0]), int(integers["offsets"][0])
    )


def _software(epoch: Mapping[str, Any], buffers: Mapping[int, Any]) -> SoftwareEpoch:
    names = (each.get("type") or each.get("description") for each in epoch["subgraph_nodes"])
    operator = next((name for name in names if name and name != "Param"), "a layer")
    shapes = (buffers[number].get("shape", ()) for number in epoch.get("outputs", ()))
    return SoftwareEpoch(str(operator), frozenset(map(math.prod, shapes)))
