from dataclasses import replace

import pytest

from nnkiln import passes
from nnkiln.passes.invariants import run_passes
from tests.support.builder import Builder

BREAKAGES = {
    "not yet written": lambda graph: replace(graph, nodes=graph.nodes[::-1]),
    "written twice": lambda graph: replace(graph, nodes=graph.nodes * 2),
    "nothing writes": lambda graph: replace(graph, nodes=graph.nodes[:1]),
    "inputs or outputs": lambda graph: replace(graph, outputs=graph.inputs),
    "wrong shape": lambda graph: replace(
        graph, nodes=(graph.nodes[0], replace(graph.nodes[1], inputs=graph.inputs))
    ),
}


@pytest.fixture
def graph():
    b = Builder()
    return b.graph(b.max_pool(b.max_pool(b.input((1, 8, 8, 2)))))


@pytest.mark.parametrize("fault", BREAKAGES)
def test_the_pass_that_breaks_a_graph_is_named(graph, fault, monkeypatch):
    def culprit(graph):
        return BREAKAGES[fault](graph)

    with pytest.raises(AssertionError, match=f"culprit .*{fault}"):
        run_passes(graph, [*passes.PASSES, culprit])
    monkeypatch.setattr(passes, "RECOGNIZING", [culprit])
    with pytest.raises(AssertionError, match=f"culprit .*{fault}"):
        passes.recognize_layers(graph)
