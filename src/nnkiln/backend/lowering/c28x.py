"""Store each element in at least a word, for a core that cannot address anything smaller."""

from __future__ import annotations

from dataclasses import replace

from nnkiln.backend.lowering.core import CoreGraph
from nnkiln.backend.lowering.views import Buffer, View


def store_in_words(graph: CoreGraph, word_bytes: int) -> CoreGraph:
    if word_bytes == 1:
        return graph
    sides = (graph.inputs, graph.outputs, graph.state)
    views = (view for step in graph.steps for view in (*step.inputs, *step.outputs))
    homes: dict[Buffer, Buffer] = {
        view.buffer: replace(view.buffer, word_bytes=word_bytes)
        for view in (*views, *(view for side in sides for view in side))
    }
    for old, new in homes.items():
        if circular := new.circular:
            homes[old] = replace(new, circular=replace(circular, position=homes[circular.position]))

    def moved(side: tuple[View, ...]) -> tuple[View, ...]:
        return tuple(replace(view, buffer=homes[view.buffer]) for view in side)

    return replace(
        graph,
        inputs=moved(graph.inputs),
        outputs=moved(graph.outputs),
        state=moved(graph.state),
        steps=tuple(step.moved(homes) for step in graph.steps),
    )
