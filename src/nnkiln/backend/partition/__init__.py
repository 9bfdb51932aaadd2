"""Decide which layers go to an NPU, and have its vendor's compiler turn them into jobs."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Protocol

from nnkiln.backend.partition.outcome import Conversion, Part, Partition, Refusal, summarize
from nnkiln.backend.partition.subgraphs import extract, form_subgraphs
from nnkiln.ir import Graph, Node
from nnkiln.ir.ops import Reshape
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.passes import canonicalize_for_any_device
from nnkiln.passes.streaming import compute_increments
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options
from nnkiln.support.progress import announce
from nnkiln.targets.npus import Npu, all_npus, find_npu

__all__ = ["Compiler", "MissingCompilerError", "Partition", "offload", "survey"]


class Compiler(Protocol):
    """A vendor's compiler, for one model."""

    def refuses(self, node: Node) -> Refusal | None:
        """What is known without running it."""

    def convert(self, subgraph: Graph) -> Conversion: ...


class MissingCompilerError(InputError):
    """The user must get the vendor's compiler for themselves, and has not."""


_IDLE = Refusal("it computes nothing, and has no neighbour on the NPU")


def offload(graph: Graph, options: Options) -> Partition | None:
    """None if there is no NPU: neither in the options, nor in a model that comes converted."""
    npu = find_npu(options.npu) if options.npu else None
    converted = _as_converted(graph, npu)
    _check_options(None if converted else npu, options)
    if converted or npu is None:
        return converted
    _check_quantized(graph, npu)
    return _compiled(graph, npu, options)


def survey(graph: Graph, name: str | None) -> Partition | None:
    """For `inspect`: the compiler's own partition, or a prediction where that is closed."""
    npu = find_npu(name) if name else None
    converted = _as_converted(graph, npu)
    if converted or npu is None:
        return converted
    rules = npu.accelerator.rules
    if rules.operators is None:
        return _compiled(graph, npu, Options())
    # The vendor's tools will see the model as it is, without our passes.
    refusals = {node: found for node in graph.nodes if (found := rules.refuses(node))}
    return replace(summarize(npu, graph, _worthwhile(graph, refusals), refusals), predicted=True)


def _compiled(graph: Graph, npu: Npu, options: Options) -> Partition:
    prepared = _prepared(graph)
    compiler = npu.accelerator.compiler(prepared, options)
    refusals = {node: why for node in prepared.nodes if (why := compiler.refuses(node))}
    done: dict[tuple[Node, ...], Conversion] = {}
    while True:
        known = len(refusals)
        parts: list[Part] = []
        subgraphs = _worthwhile(prepared, refusals)
        for each in subgraphs:
            if each.offloaded and each.nodes not in done:
                announce(f"Compiling subgraph {len(done) + 1} for {npu.name}")
                done[each.nodes] = compiler.convert(extract(prepared, each.nodes))
                refusals |= done[each.nodes].refusals
            parts += done[each.nodes].parts if each.offloaded else [each]
        if all(done[each.nodes].parts for each in subgraphs if each.offloaded):
            source = replace(graph, state=prepared.state)
            return summarize(npu, source, [_named(part, npu) for part in parts], refusals)
        assert len(refusals) > known


@lru_cache(maxsize=2)
def _prepared(graph: Graph) -> Graph:
    """A model that is compiled again gets the same nodes, by which a compiler may remember them."""
    return compute_increments(canonicalize_for_any_device(graph))


def _worthwhile(graph: Graph, refusals: dict[Node, Refusal]) -> list[Part]:
    """A subgraph that would only reshape is added to `refusals`, since on the CPU that is free."""
    while True:
        subgraphs = form_subgraphs(graph, refusals)
        offered = (each.nodes for each in subgraphs if each.offloaded)
        idle = [n for nodes in offered if all(type(n.op) is Reshape for n in nodes) for n in nodes]
        if not idle:
            return subgraphs
        refusals.update(dict.fromkeys(idle, _IDLE))


def _as_converted(graph: Graph, wanted: Npu | None) -> Partition | None:
    names = sorted({node.op.npu for node in graph.nodes if isinstance(node.op, Offloaded)})
    if not names:
        return None
    if len(names) > 1:
        raise InputError(f"it has jobs for more than one NPU: {', '.join(names)}")
    (name,) = names
    # A file need not say which of its family it is for.
    if wanted and name not in (wanted.name, wanted.family):
        raise InputError(
            f"it was converted for {name}, and cannot run on {wanted.name}",
            "Leave out --npu, or give the model as it was before conversion.",
        )
    family = [npu.name for npu in all_npus() if npu.family == name != npu.name]
    if wanted is None and family:
        raise InputError(
            f"it was converted for an NPU of the {name} family, and does not say which",
            f"Name it with --npu: {' or '.join(family)}.",
        )
    npu = wanted or find_npu(name)
    parts = [Part(isinstance(node.op, Offloaded), (node,), (node,)) for node in graph.nodes]
    left = Refusal("the file's converter left it on the CPU")
    refusals = {
        n: npu.accelerator.rules.refuses(n) or left
        for p in parts
        if not p.offloaded
        for n in p.nodes
    }
    return summarize(npu, graph, [_named(part, npu) for part in parts], refusals)


def _named(part: Part, npu: Npu) -> Part:
    nodes = (
        replace(node, op=replace(node.op, npu=npu.name)) if isinstance(node.op, Offloaded) else node
        for node in part.nodes
    )
    return replace(part, nodes=tuple(nodes))


def _check_quantized(graph: Graph, npu: Npu) -> None:
    heavy = [node for node in graph.nodes if node.op.macs(node)] or graph.nodes
    if heavy and all(node.outputs[0].dtype.kind == "f" for node in heavy):
        raise InputError(
            f"it is a float model, and {npu.name} computes only with integers",
            "Quantize it first: nnkiln quantize MODEL --data SAMPLES -o int8.tflite",
        )


def _check_options(npu: Npu | None, options: Options) -> None:
    """`npu` is the one whose compiler is about to run."""
    for owner in all_npus():
        for option in owner.options:
            if getattr(options, option) and (npu is None or npu.family != owner.family):
                raise InputError(
                    f"--{option.replace('_', '-')} would have no effect",
                    f"It needs --npu {owner.family}-..., and a model that is not yet converted.",
                )
    if options.npu_flags and npu is None:
        raise InputError(
            "--npu-flags would have no effect",
            "It needs --npu, and a model that is not yet converted.",
        )
