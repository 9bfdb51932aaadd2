"""Hold each of Vela's jobs against the layers that it replaces, and find those that it gets wrong.

Vela crashes on some graphs, and for others writes commands that compute something else, or that
the simulator cannot run. None of that is listed here: it is found by trying.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nnkiln.apps.samples import Sample
from nnkiln.backend.partition.outcome import Conversion, Refusal
from nnkiln.backend.partition.subgraphs import extract
from nnkiln.execute.stimuli import random_samples
from nnkiln.ir import Array, Graph, Node, Quantization, Tensor
from nnkiln.ir.ops import Interpreter, Transpose
from nnkiln.npus.ethos_u.corrections import corrected, stored_tables
from nnkiln.npus.ethos_u.job import EthosU
from nnkiln.npus.ethos_u.probes import Probe, affordable, probes_of, stimuli
from nnkiln.npus.ethos_u.vela import Vela
from nnkiln.npus.exchange import CompilerError
from nnkiln.support.errors import InputError
from nnkiln.support.progress import announce

Values = Mapping[Tensor, Array]

_TABLE_BYTES = 256
_MOST_PROBES = 64
"""In one job. Vela's time grows with the square of the tensors that are alive together."""


class _Fault(Exception):
    """The message says why a layer stays on the CPU."""


@dataclass
class Findings:
    """What is known of one model. Fitting a board compiles it several times."""

    model: Graph
    alone: dict[Node, Refusal | None] = field(default_factory=dict)
    tables: dict[Node, tuple[bytes, bytes]] = field(default_factory=dict)
    """Vela's table for a layer, and the exact one that replaces it."""
    passed: set[object] = field(default_factory=set)

    @cached_property
    def traces(self) -> list[Values]:
        """The model's tensors for the inputs of `verify`, unless it has the user's C in it."""
        try:
            return _traces(self.model, stimuli(self.model, affordable(self.model.nodes)))
        except InputError:
            return []

    def traces_for(self, subgraph: Graph) -> list[Values]:
        """The layers before a job may give it only part of its range, so it gets more."""
        if not self.traces:
            return _traces(subgraph, stimuli(subgraph, affordable(subgraph.nodes)))
        inner = not set(subgraph.inputs) <= set(self.model.inputs)
        return [*self.traces, *_traces(subgraph, random_samples(subgraph, inner))]


class CheckedVela:
    """Layers are first tried alone, where every error shows. Then the job is tried as it ships."""

    def __init__(self, vela: Vela, known: Findings) -> None:
        self._vela, self._known = vela, known
        self._offered: list[Node] = []

    def refuses(self, node: Node) -> Refusal | None:
        refusal = self._vela.refuses(node)
        if refusal is None:
            self._offered.append(node)
        return refusal

    def convert(self, subgraph: Graph) -> Conversion:
        try:
            if (first := self._compile(subgraph)).refusals:
                return first
        except _Fault:
            pass
        announce("Checking the NPU's job in the simulator")
        # Every subgraph's layers are tried now, since each start of Vela takes time.
        alone = self._known.alone
        fresh = [node for node in self._offered if node not in alone]
        runs = affordable(fresh)
        alone |= dict.fromkeys(fresh) | dict(self._wrong_alone([*probes_of(fresh, runs)], runs))
        if refusals := {node: why for node in subgraph.nodes if (why := alone[node])}:
            return Conversion((), refusals)
        traces = self._known.traces_for(subgraph)
        try:
            return self._checked(subgraph, traces)
        except _Fault as fault:
            return Conversion((), self._wrong_together(subgraph, traces, fault))

    def _compile(self, graph: Graph) -> Conversion:
        try:
            return self._vela.convert(graph)
        except CompilerError as error:
            # If it fails on this too, the cause is an option or the installation, and not a layer.
            self._vela.convert(_simplest_graph())
            said = (line.rstrip(".") for line in error.details[-2:] or [error.summary])
            raise _Fault(f"Vela fails on it. {'. '.join(said)}") from error

    def _checked(self, graph: Graph, traces: Sequence[Values]) -> Conversion:
        conversion = self._compile(graph)
        if conversion.refusals:
            return conversion
        tables = self._known.tables
        if {tables[node][0] for node in graph.nodes if node in tables} - _stored(conversion):
            raise _Fault("Vela's table for it is not exact, and cannot be replaced")
        conversion = self._corrected(conversion, graph.nodes)
        key = (graph.nodes, *((job.payload, job.constants) for job in _jobs(conversion)))
        if key not in self._known.passed:
            for expected, actual in zip(traces, _simulate(graph, conversion, traces), strict=True):
                if steps := _steps_apart(graph.outputs, expected, actual):
                    raise _Fault(_inexact(steps))
            self._known.passed.add(key)
        return conversion

    def _wrong_alone(self, probes: Sequence[Probe], runs: int) -> Iterator[tuple[Node, Refusal]]:
        """One job has them all. If they are too many, or it fails, each half is tried."""
        if len(probes) > _MOST_PROBES:
            for half in (probes[::2], probes[1::2]):
                yield from self._wrong_alone(half, runs)
        if not 0 < len(probes) <= _MOST_PROBES:
            return
        graph = Graph(
            tuple(tensor for probe in probes for tensor in probe.inputs),
            tuple(tensor for probe in probes for tensor in probe.node.outputs),
            tuple(probe.node for probe in probes),
        )
        try:
            conversion = self._compile(graph)
            if conversion.refusals:
                # Vela takes some layers only with their neighbours.
                taken = [probe for probe in probes if probe.node not in conversion.refusals]
                yield from self._wrong_alone(taken, runs)
                return
            samples = zip(*(probe.samples(runs) for probe in probes), strict=True)
            traces = _traces(graph, (sum(parts, ()) for parts in samples))
            layers = [probe.source for probe in probes]
            results = _simulate(graph, self._corrected(conversion, layers), traces)
            tables = {p.source: t for p in probes if (t := _tables(p, traces, results, conversion))}
            if tables:
                self._known.tables |= tables
                results = _simulate(graph, self._corrected(conversion, layers), traces)
        except _Fault as fault:
            if len(probes) == 1:
                yield probes[0].source, Refusal(str(fault))
            else:
                yield from self._wrong_alone(probes[::2], runs)
                yield from self._wrong_alone(probes[1::2], runs)
            return
        for probe in probes:
            pairs = zip(traces, results, strict=True)
            if steps := max(_steps_apart(probe.node.outputs, *pair) for pair in pairs):
                yield probe.source, Refusal(_inexact(steps))

    def _wrong_together(
        self, subgraph: Graph, traces: Sequence[Values], whole: _Fault
    ) -> dict[Node, Refusal]:
        """Bisect for a layer that spoils the job of the layers before it."""
        nodes, faults = subgraph.nodes, {len(subgraph.nodes) - 1: whole}

        def spoils(last: int) -> bool:
            try:
                self._checked(extract(subgraph, nodes[: last + 1]), traces)
            except _Fault as fault:
                faults[last] = fault
            return last in faults

        last = bisect_left(range(len(nodes) - 1), True, key=spoils)
        return {nodes[last]: Refusal(f"in its job, {faults[last]}" if last else str(faults[last]))}

    def _corrected(self, conversion: Conversion, layers: Sequence[Node]) -> Conversion:
        tables = dict(self._known.tables[layer] for layer in layers if layer in self._known.tables)

        def exact(node: Node) -> Node:
            if not isinstance(node.op, EthosU):
                return node
            return replace(node, op=corrected(node.op, layers, tables))

        parts = (replace(part, nodes=tuple(map(exact, part.nodes))) for part in conversion.parts)
        return replace(conversion, parts=tuple(parts))


def _traces(graph: Graph, samples: Iterable[Sample]) -> list[Values]:
    interpreter = Interpreter(graph)
    return [interpreter.trace(sample) for sample in samples]


def _simulate(graph: Graph, conversion: Conversion, traces: Sequence[Values]) -> list[Values]:
    nodes = tuple(node for part in conversion.parts for node in part.nodes)
    try:
        samples = (tuple(trace[tensor] for tensor in graph.inputs) for trace in traces)
        return _traces(replace(graph, nodes=nodes), samples)
    except InputError as error:
        cause = getattr(error.__cause__, "what", error.summary)
        raise _Fault(f"the simulator cannot check it, since Vela's code for it {cause}") from error


def _steps_apart(tensors: Sequence[Tensor], expected: Values, actual: Values) -> int:
    return max(
        int(np.abs(expected[t].astype(np.int64) - actual[t]).max(initial=0)) for t in tensors
    )


def _inexact(steps: int) -> str:
    return f"Vela's code for it is {steps:,} step{'s' * (steps > 1)} off in the simulator"


def _jobs(conversion: Conversion) -> list[EthosU]:
    return [n.op for part in conversion.parts for n in part.nodes if isinstance(n.op, EthosU)]


def _stored(conversion: Conversion) -> set[bytes]:
    return {table for job in _jobs(conversion) for table in stored_tables(job).values()}


def _tables(
    probe: Probe, expected: Sequence[Values], actual: Sequence[Values], conversion: Conversion
) -> tuple[bytes, bytes] | None:
    """What the job gave for each byte in turn, and what it should: if it is a wrong table."""
    if [points.nbytes for points in probe.points] != [_TABLE_BYTES]:
        return None
    wrong, right = (
        np.concatenate([each[probe.node.output].ravel() for each in runs])[:_TABLE_BYTES].tobytes()
        for runs in (actual, expected)
    )
    return (wrong, right) if wrong != right and wrong in _stored(conversion) else None


def _simplest_graph() -> Graph:
    source = Tensor("source", (1, 2, 2, 2), np.dtype(np.int8), Quantization((1.0,), (0,)))
    result = replace(source, name="result")
    return Graph((source,), (result,), (Node(Transpose((0, 2, 1, 3)), (source,), (result,), (0,)),))
