"""Decide which layers go to an NPU, and have its vendor's compiler turn them into jobs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from nnkiln.backend.partition.exchange import Conversion, cannot_write
from nnkiln.backend.partition.outcome import Part, Partition, Refusal, summarize
from nnkiln.backend.partition.rules import rules_of
from nnkiln.backend.partition.subgraphs import extract, form_groups
from nnkiln.ir import Graph, Node
from nnkiln.ir.ops import Reshape
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.npus.ethos_u.vela import Vela
from nnkiln.npus.neutron.converter import NeutronConverter
from nnkiln.passes import PASSES
from nnkiln.passes.streaming import compute_increments
from nnkiln.passes.tables import tabulate_functions
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options
from nnkiln.support.progress import announce
from nnkiln.targets.npus import Npu, find_npu

__all__ = ["Partition", "offload", "survey"]


class Compiler(Protocol):
    regroups: bool
    """Whether a group with refused layers comes back unconverted, to be cut and tried again."""

    def refuses(self, node: Node) -> Refusal | None: ...

    def convert(self, group: Graph) -> Conversion: ...


_COMPILERS: dict[str, Callable[[Npu, Options], Compiler]] = {
    "ethos-u": Vela,
    "neutron": NeutronConverter,
}

_IDLE = Refusal("it computes nothing, and has no neighbour on the NPU")


def offload(graph: Graph, options: Options) -> Partition | None:
    """None if there is no NPU: neither in the options, nor in a model that comes converted."""
    npu = find_npu(options.npu) if options.npu else None
    converted = _as_converted(graph, npu)
    _check_options(None if converted else npu, options)
    if converted or npu is None:
        return converted
    if npu.family not in _COMPILERS:
        raise InputError(
            f"cannot compile for {npu.name}, which only its vendor's own tools can do",
            f"`nnkiln inspect --npu {npu.name}` predicts which layers would stay on the CPU.",
        )
    _check_quantized(graph, npu)
    return _compiled(graph, npu, options)


def survey(graph: Graph, name: str | None) -> Partition | None:
    """For `inspect`: Vela's own partition, or a prediction where the compiler is closed."""
    npu = find_npu(name) if name else None
    converted = _as_converted(graph, npu)
    if converted or npu is None:
        return converted
    rules = rules_of(npu)
    if rules.operators is None:
        return _compiled(graph, npu, Options())
    # The vendor's tools will see the model as it is, without our passes.
    refusals = {node: found for node in graph.nodes if (found := rules.refuses(node))}
    return replace(summarize(npu, graph, _worthwhile(graph, refusals), refusals), predicted=True)


def _compiled(graph: Graph, npu: Npu, options: Options) -> Partition:
    compiler, prepared = _COMPILERS[npu.family](npu, options), _prepared(graph)
    refusals = {n: why for n in prepared.nodes if (why := compiler.refuses(n) or cannot_write(n))}
    done: dict[tuple[Node, ...], Conversion] = {}
    while True:
        known, groups = len(refusals), _worthwhile(prepared, refusals)
        parts: list[Part] = []
        for group in groups:
            if group.offloaded and group.nodes not in done:
                announce(f"Compiling group {len(done) + 1} for {npu.name}")
                done[group.nodes] = compiler.convert(extract(prepared, group.nodes))
                refusals |= done[group.nodes].refusals
            parts += done[group.nodes].parts if group.offloaded else [group]
        if not compiler.regroups or all(done[g.nodes].parts for g in groups if g.offloaded):
            source = replace(graph, state=prepared.state)
            return summarize(npu, source, [_named(part, npu) for part in parts], refusals)
        assert len(refusals) > known


def _prepared(graph: Graph) -> Graph:
    """A table has no TFLite form, so the passes from there on are for what stays on the CPU."""
    for rewrite in PASSES[: PASSES.index(tabulate_functions)]:
        graph = rewrite(graph)
    return compute_increments(graph)


def _worthwhile(graph: Graph, refusals: dict[Node, Refusal]) -> list[Part]:
    """A group that would only reshape is added to `refusals`, since on the CPU that is free."""
    while True:
        groups = form_groups(graph, refusals)
        offered = (group.nodes for group in groups if group.offloaded)
        idle = [n for nodes in offered if all(type(n.op) is Reshape for n in nodes) for n in nodes]
        if not idle:
            return groups
        refusals.update(dict.fromkeys(idle, _IDLE))


def _as_converted(graph: Graph, wanted: Npu | None) -> Partition | None:
    names = sorted({node.op.npu for node in graph.nodes if isinstance(node.op, Offloaded)})
    if not names:
        return None
    if len(names) > 1:
        raise InputError(f"it has jobs for more than one NPU: {', '.join(names)}")
    (name,) = names
    # A Neutron file need not say which of the family it is for.
    if wanted and name not in (wanted.name, wanted.family):
        raise InputError(
            f"it was converted for {name}, and cannot run on {wanted.name}",
            "Leave out --npu, or give the model as it was before conversion.",
        )
    if wanted is None and name == "neutron":
        raise InputError(
            "it was converted for a Neutron NPU, but not for one that is known by name",
            "If it is for an MCX N or an RT700, say which with --npu.",
        )
    npu = wanted or find_npu(name)
    parts = [Part(isinstance(node.op, Offloaded), (node,), (node,)) for node in graph.nodes]
    left = Refusal("the file's converter left it on the CPU")
    refusals = {
        n: rules_of(npu).refuses(n) or left for p in parts if not p.offloaded for n in p.nodes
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
    vela = options.vela_config or options.vela_system_config or options.vela_memory_mode
    if vela and (npu is None or npu.family != "ethos-u"):
        raise InputError(
            "the --vela options would have no effect",
            "They need --npu with an Ethos-U, and a model that is not yet converted.",
        )
    if options.npu_flags and npu is None:
        raise InputError(
            "--npu-flags would have no effect",
            "It needs --npu, and a model that is not yet converted.",
        )
