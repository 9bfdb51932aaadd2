"""Which layers run where, and why the rest stay behind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nnkiln.ir import Graph, Node
from nnkiln.ir.layers import source_layers
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.targets.npus import Npu


@dataclass(frozen=True)
class Refusal:
    reason: str
    remedy: str | None = None
    """The change to the model that would move the layer to the NPU."""


@dataclass(frozen=True)
class Part:
    """Nodes that run together, and the nodes that they became."""

    offloaded: bool
    sources: tuple[Node, ...]
    nodes: tuple[Node, ...]


@dataclass(frozen=True)
class Conversion:
    """What a vendor's compiler made of one subgraph."""

    parts: tuple[Part, ...]
    """Empty if it must be cut round the refused layers, and tried again."""
    refusals: Mapping[Node, Refusal]


@dataclass(frozen=True)
class Subgraph:
    """One job of the NPU, or all that the CPU does between two."""

    offloaded: bool
    layers: tuple[int, ...]
    macs: int
    """As the source model has them."""
    job: Offloaded | None
    """None on the CPU, and in a prediction."""


@dataclass(frozen=True)
class Partition:
    npu: Npu
    graph: Graph
    """With a node for each job."""
    subgraphs: tuple[Subgraph, ...]
    refusals: Mapping[int, Refusal]
    """By the source layer's position."""
    predicted: bool = False
    """It rests on published limits, and `graph` has no jobs."""

    @property
    def jobs(self) -> list[tuple[Offloaded, Node]]:
        return [(node.op, node) for node in self.graph.nodes if isinstance(node.op, Offloaded)]

    @property
    def warnings(self) -> tuple[str, ...]:
        if any(subgraph.offloaded for subgraph in self.subgraphs):
            return ()
        return (f"no layer can run on {self.npu.name}, so the whole model runs on the CPU",)

    def caveats(self, source: Graph) -> Iterator[str]:
        """What a run with stand-ins, compared with `source`, does not prove."""
        yield from self.warnings
        if any(isinstance(node.op, Offloaded) for node in source.nodes):
            yield (
                f"the file no longer has the layers that {self.npu.compiler} replaced, so for those"
                " the simulator was the reference too; only the code around them is proved"
            )
        elif self.jobs and self.npu.proof == "emulated":
            yield "the NPU was simulated, with arithmetic that has not met silicon"
        elif self.jobs:
            yield "a stand-in took the NPU's place, so only the code around its jobs is proved"


def summarize(
    npu: Npu, source: Graph, parts: Sequence[Part], refusals: Mapping[Node, Refusal]
) -> Partition:
    """A layer that became several nodes counts where its heaviest is, and else on the CPU."""
    runs: list[list[Part]] = []
    for part in parts:
        if part.offloaded or not runs or runs[-1][0].offloaded:
            runs.append([])
        runs[-1].append(part)
    claims = sorted(
        (
            (node.op.macs(node), not part.offloaded, node in refusals, number, node)
            for number, run in enumerate(runs)
            for part in run
            for node in part.sources
        ),
        key=lambda claim: claim[:3],
    )
    homes = {layer: (number, node) for *_, number, node in claims for layer in node.layers}

    runs = runs or [[Part(False, (), ())]]
    members: list[dict[int, int]] = [{} for _ in runs]
    number = 0
    for layer in source_layers(source):
        # A layer that was folded away stays with the one before it.
        number = homes[layer.index][0] if layer.index in homes else number
        members[number][layer.index] = layer.macs
    subgraphs = []
    for (first, *_), layers in zip(runs, members, strict=True):
        job = next((node.op for node in first.nodes if isinstance(node.op, Offloaded)), None)
        subgraphs.append(Subgraph(first.offloaded, tuple(layers), sum(layers.values()), job))
    nodes = tuple(node for part in parts for node in part.nodes)
    return Partition(
        npu,
        Graph(source.inputs, source.outputs, nodes, source.state),
        tuple(each for each in subgraphs if each.layers or each.offloaded),
        {layer: refusals[node] for layer, (_, node) in homes.items() if node in refusals},
    )
