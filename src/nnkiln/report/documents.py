"""The JSON that commands print, and that `NAME.json` stores."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nnkiln
from nnkiln.backend.codegen.program import Program
from nnkiln.backend.compiler import LayerKernels
from nnkiln.execute.profile import Profile
from nnkiln.execute.toolchains import Toolchain
from nnkiln.execute.verify import Verification
from nnkiln.ir import Graph, Tensor
from nnkiln.ir.layers import source_layers
from nnkiln.support.options import Options
from nnkiln.targets import Target

Document = dict[str, Any]

SCHEMA_VERSION = 1
GENERATOR = "nnkiln"


def document(**fields: object) -> Document:
    """Stamp `fields` with our versions, and reduce them to what strict JSON can hold."""
    stamp = {"schema_version": SCHEMA_VERSION, "generator": GENERATOR}
    stamped: Document = _plain(stamp | {"generator_version": nnkiln.__version__} | fields)
    return stamped


def to_json(content: Document) -> str:
    return json.dumps(content, indent=2) + "\n"


def model_document(
    path: Path, graph: Graph, target: Target, kernels: Mapping[int, LayerKernels]
) -> Document:
    sources = source_layers(graph)
    constants = {each for source in sources for each in source.constants}
    layers = [
        {
            "index": source.index,
            "name": source.output.name,
            "operator": source.operator,
            "shape": source.output.shape,
            "type": source.output.dtype.name,
            "macs": source.macs,
            "constant_bytes": sum(each.nbytes for each in source.constants),
            **asdict(kernels.get(source.index, LayerKernels())),
        }
        for source in sources
    ]
    return document(
        model=path.name,
        target=target.name,
        macs=sum(node.op.macs(node) for node in graph.nodes),
        constant_bytes=sum(tensor.nbytes for tensor in constants),
        inputs=tensor_documents(graph.inputs),
        outputs=tensor_documents(graph.outputs),
        layers=layers,
    )


def build_document(
    path: Path, target: Target, options: Options, program: Program, costs: Profile
) -> Document:
    """Describe a build. Without measurements, nothing in it depends on the machine."""
    macs = sum(layer.macs for layer in costs.layers)
    return document(
        name=program.name,
        model=path.name,
        target=target.name,
        options=options.document(),
        files=list(program.files),
        ram_bytes=costs.ram_bytes,
        ram_covers=_ram_covers(target, costs),
        **{key: value for key, value in asdict(costs).items() if key != "layers"},
        timing=_timing(target),
        macs=macs,
        executed_macs=sum(layer.executed_macs for layer in costs.layers),
        regions=[asdict(region) for region in program.regions],
        inputs=tensor_documents(program.inputs, target.word_bytes),
        outputs=tensor_documents(program.outputs, target.word_bytes),
        groups=[
            {"device": target.name, "macs": macs, "layers": [each.index for each in costs.layers]}
        ],
        layers=[asdict(layer) | {"device": target.name} for layer in costs.layers],
    )


def _timing(target: Target) -> Document | None:
    """What the estimate of cycles assumes."""
    if not (timing := target.timing):
        return None
    return {
        "pipeline": timing.pipeline.name,
        "rough": timing.pipeline.rough,
        "part": timing.part,
        "wait_states": timing.flash.wait_states if timing.flash and timing.part else 0,
    }


def verification_document(path: Path, toolchain: Toolchain, result: Verification) -> Document:
    return document(
        model=path.name,
        target=toolchain.target.name,
        proof="board" if result.port else toolchain.target.proof,
        toolchain=None if result.port else toolchain.description,
        passed=result.passed,
        exact=result.exact,
        **vars(result)
        | {
            "mismatch": result.mismatch and asdict(result.mismatch),
            "failure": result.failure and str(result.failure),
        },
    )


def _ram_covers(target: Target, costs: Profile) -> str:
    if costs.stack_measured:
        return "arena, context, static data and the measured peak stack"
    if target.arm:
        return "arena, context and a bound on the stack of an optimized build"
    return (
        f"arena, a context with {target.pointer_bytes}-byte pointers and an allowance for the"
        " stack, which depends on the C compiler and is not measured"
    )


def tensor_documents(tensors: Sequence[Tensor], word_bytes: int = 1) -> list[Document]:
    return [
        {
            "name": tensor.name,
            "shape": tensor.shape,
            "type": tensor.dtype.name,
            "bytes": tensor.size * max(tensor.dtype.itemsize, word_bytes),
            "scale": tensor.scale if tensor.quantization else None,
            "zero_point": tensor.zero_point if tensor.quantization else None,
        }
        for tensor in tensors
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
