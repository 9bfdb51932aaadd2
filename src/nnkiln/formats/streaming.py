"""Turn a streaming model's pairs of an output and an input into state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnkiln.formats.selection import find_names, spelled
from nnkiln.ir import Graph, State, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted


def carry_state(graph: Graph, pairs: Mapping[str, str], source: str) -> Graph:
    """Each input starts as a real 0, and then holds what the last run left in its output."""
    added: list[State] = []
    for names in pairs.items():
        result = _find(names[0], graph.outputs, "output", source)
        current = _find(names[1], graph.inputs, "input", source)
        if _described(result) != _described(current):
            raise InputError(
                f"output {quoted(result.name)} of {source} cannot be carried"
                f" to input {quoted(current.name)}",
                f"The output is {_described(result)}, and the input {_described(current)}.",
                "Give --state OUTPUT=INPUT for an output and an input that are alike.",
            )
        if any(state.current is current for state in added):
            raise InputError(f"--state carries two outputs to input {quoted(current.name)}")
        start = np.full(current.shape, current.zero_point, current.dtype)
        added.append(State(current, result, start))
    outputs = tuple(t for t in graph.outputs if all(t is not state.next for state in added))
    if not outputs:
        raise InputError(
            f"--state leaves {source} without an output",
            "Keep one output out of it, or add one with --cut-outputs.",
        )
    inputs = tuple(t for t in graph.inputs if all(t is not state.current for state in added))
    return replace(graph, inputs=inputs, outputs=outputs, state=(*graph.state, *added))


def _find(name: str, tensors: tuple[Tensor, ...], role: str, source: str) -> Tensor:
    position, *others = find_names([name], [tensor.name for tensor in tensors], role, source)
    if others:
        raise InputError(f"--state takes one {role} at a time, not {name!r}")
    return tensors[position]


def _described(tensor: Tensor) -> str:
    scale = f" with scale {tensor.scale:.9g} and zero point {tensor.zero_point}"
    return f"{tensor.dtype} {spelled(tensor.shape)}{scale * bool(tensor.quantization)}"
