"""Hold a node against an NPU's published limits, which its family's `limits.toml` has as data."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

from nnkiln.backend.partition.outcome import Refusal
from nnkiln.ir import Node, ops
from nnkiln.support.errors import InputError
from nnkiln.targets.npus import Npu

_VERSION = 1


@dataclass(frozen=True)
class Limit:
    """A bound on one of `quantities`, for the nodes whose other quantities are as `where` says."""

    operators: list[str]
    quantities: list[str]
    remedy: str | None = None
    least: int = 0
    most: float = math.inf
    multiple: int = 1
    where: Mapping[str, list[int]] = field(default_factory=dict)
    """The least and the most of each."""

    def breach(self, measured: Mapping[str, int]) -> str | None:
        if not all(low <= measured[name] <= high for name, (low, high) in self.where.items()):
            return None
        for name in self.quantities:
            value = measured[name]
            for holds, demand in (
                (value >= self.least, f"at least {self.least:,}"),
                (value <= self.most, f"at most {self.most:,}"),
                (value % self.multiple == 0, f"a multiple of {self.multiple}"),
            ):
                if not holds:
                    return f"{name.replace('_', ' ')}: {value:,}, and the NPU takes {demand}"
        return None


@dataclass(frozen=True)
class Remedy:
    operators: list[str]
    remedy: str
    reason: str = "^the NPU (has no|is not known)"
    """A pattern for the refusals that it answers."""


@dataclass(frozen=True)
class Rules:
    source: str
    types: list[str]
    limits: list[Limit]
    remedies: list[Remedy]
    operators: list[str] | None = None
    """None where the vendor's compiler is asked instead."""

    def refuses(self, node: Node) -> Refusal | None:
        computed = [tensor for tensor in (*node.inputs, *node.outputs) if tensor.data is None]
        types = {tensor.dtype.name for tensor in computed}
        if isinstance(node.op, ops.Quantize | ops.Dequantize) and "float32" in types:
            return Refusal(
                "it converts to or from float32, and the NPU has only integers",
                "export the model with integer inputs and outputs, and no float layers",
            )
        if self.operators is not None and node.op.name not in self.operators:
            return self.lacks(node)
        for kind in sorted(types - set(self.types)):
            return Refusal(
                f"it works on {kind}, and the NPU takes {', '.join(self.types)}",
                None if kind in ("bool", "int32", "int64") else "quantize it to int8",
            )
        for limit in self.limits:
            if node.op.name in limit.operators and (breach := limit.breach(quantities(node))):
                return Refusal(breach, limit.remedy)
        return None

    def lacks(self, node: Node) -> Refusal:
        lacks = "has no" if self.operators is None else "is not known to take"
        reason = f"the NPU {lacks} {node.op.name}"
        return Refusal(reason, self.remedy(node, reason))

    def remedy(self, node: Node, reason: str) -> str | None:
        for each in self.remedies:
            if node.op.name in each.operators and re.search(each.reason, reason, re.IGNORECASE):
                return each.remedy
        return None


@cache
def rules_of(npu: Npu) -> Rules:
    def load(name: str) -> dict[str, Any]:
        text = (
            resources.files("nnkiln.npus")
            .joinpath(name.replace("-", "_"), "limits.toml")
            .read_text("utf-8")
        )
        table = tomllib.loads(text)
        if table.pop("version") != _VERSION:
            raise InputError(f"{name}/limits.toml is not of version {_VERSION}")
        return table

    table, common = load(npu.family), load(".")
    limits = [Limit(**keys) for keys in table.pop("limits", [])]
    remedies = [Remedy(**keys) for keys in table.pop("remedies", []) + common["remedies"]]
    return Rules(limits=limits, remedies=remedies, **table)


def quantities(node: Node) -> dict[str, int]:
    source, result = node.inputs[0], node.outputs[0]
    window = getattr(node.op, "window", ops.Window())
    rows, columns = window.rows, window.columns
    inputs, outputs = ((1, *tensor.shape)[-1] for tensor in (source, result))
    if isinstance(node.op, ops.FullyConnected):
        inputs = node.inputs[1].shape[1]
    weighted = isinstance(node.op, ops.WeightedSum)
    return {
        "input_channels": inputs,
        "output_channels": outputs,
        "input_positions": source.size // inputs,
        "output_positions": result.size // outputs,
        "input_elements": source.size,
        "kernel_height": rows.taps,
        "kernel_width": columns.taps,
        "kernel_taps": rows.taps * columns.taps,
        "vertical_stride": rows.stride,
        "horizontal_stride": columns.stride,
        "excess_of_stride_over_kernel": max(
            rows.stride - rows.taps, columns.stride - columns.taps, 0
        ),
        "dilation": max(rows.dilation, columns.dilation),
        "groups": getattr(node.op, "groups", 1),
        "weights_for_each_output": node.inputs[1].size // outputs if weighted else 0,
        "weight_bits": getattr(node.op, "weight_bits", 0),
        "computed_operands": sum(tensor.data is None for tensor in node.inputs),
    }
