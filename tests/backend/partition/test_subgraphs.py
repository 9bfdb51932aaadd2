from itertools import product

import numpy as np
import pytest

from nnkiln.backend.partition.subgraphs import extract, form_subgraphs
from nnkiln.ir import Graph, Node, Tensor, ops


def random_graph(seed):
    rng = np.random.default_rng(seed)
    tensors, nodes = [Tensor("input", (1,), np.dtype(np.int8))], []
    for index in range(7):
        read = tuple(tensors[-n] for n in rng.integers(1, min(len(tensors), 4) + 1, 2))
        tensors.append(Tensor("same name", (1,), np.dtype(np.int8)))
        nodes.append(Node(ops.Reshape((1,)), read, (tensors[-1],), (index,)))
    refused = {node for node in nodes if rng.random() < 0.4}
    return Graph((tensors[0],), (tensors[-1],), tuple(nodes)), refused


def can_run(graph, refused, numbers):
    """Whether the accepted nodes can form jobs that run in the order of these numbers."""
    latest = {}
    for node in graph.nodes:
        after = max(latest.get(tensor, 0) for tensor in node.inputs)
        if node not in refused and numbers[node] < after:
            return False
        latest[node.output] = int(after) + 0.5 if node in refused else numbers[node]
    return True


@pytest.mark.parametrize("seed", range(40))
def test_groups_can_run_in_order_and_no_fewer_could(seed):
    graph, refused = random_graph(seed)
    groups, known = form_subgraphs(graph, refused), set(graph.inputs)
    assert sorted(node.layers for g in groups for node in g.nodes) == [(n,) for n in range(7)]
    for group in groups:
        assert all((node in refused) != group.offloaded for node in group.nodes)
        part = extract(graph, group.nodes)
        assert known >= set(part.inputs)
        known |= set(part.outputs)
    assert known >= set(graph.outputs)

    accepted = [node for node in graph.nodes if node not in refused]
    fewer = range(1, sum(group.offloaded for group in groups))
    for numbers in product(fewer, repeat=len(accepted)) if accepted else ():
        assert not can_run(graph, refused, dict(zip(accepted, numbers, strict=True)))
