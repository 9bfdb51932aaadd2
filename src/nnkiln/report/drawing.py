"""The geometry of the page's pictures: the graph beside its table, and the arena over time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from nnkiln.backend.schedule.arena_map import Span
from nnkiln.ir import Graph
from nnkiln.ir.layers import source_layers

ROW, LANE = 22, 12
"""In pixels: the height of a layer's row, and the distance between parallel edges."""


@dataclass(frozen=True)
class Diagram:
    width: int
    height: int
    nodes: Sequence[tuple[int, int]]
    """The centre of each layer's dot."""
    edges: Sequence[str]
    """SVG paths."""


def draw_graph(graph: Graph) -> Diagram:
    """Draw a layer to a row. Its result runs down one lane, as far as the last row to read it."""
    layers = source_layers(graph)
    rows = {t: row for row, layer in enumerate(layers) for n in layer.nodes for t in n.outputs}
    readers: dict[int, list[int]] = {row: [] for row in range(len(layers))}
    for row, layer in enumerate(layers):
        for source in {rows[t] for node in layer.nodes for t in node.inputs if t in rows} - {row}:
            readers[source].append(row)
    lanes = _lanes(readers)
    nodes = [(LANE * (lane + 1), ROW * row + ROW // 2) for row, lane in enumerate(lanes)]
    edges = []
    for source, (x, y) in enumerate(nodes):
        for to_x, to_y in (nodes[row] for row in readers[source]):
            bend = f"V{to_y - LANE}Q{x} {to_y} {to_x} {to_y}" if to_x != x else f"V{to_y}"
            edges.append(f"M{x} {y}{bend}")
    return Diagram(LANE * (max(lanes, default=0) + 2), ROW * len(layers), nodes, edges)


def _lanes(readers: Mapping[int, Sequence[int]]) -> list[int]:
    busy_until: dict[int, int] = {}
    lanes = []
    for row, later in readers.items():
        lanes.append(next(lane for lane in count() if busy_until.get(lane, 0) <= row))
        busy_until[lanes[-1]] = max(later, default=row)
    return lanes


def outline(spans: Sequence[Span], x_scale: float, y_scale: float) -> str:
    """An SVG path round each unbroken run of spans."""

    def point(time: float, address: int) -> str:
        return f"{time * x_scale:.1f} {address * y_scale:.1f}"

    paths = []
    for run in _runs(spans):
        top = [point(time, span.low) for span in run for time in (span.start, span.stop)]
        bottom = [point(time, span.high) for span in run for time in (span.start, span.stop)]
        paths.append(f"M{'L'.join(top + bottom[::-1])}Z")
    return "".join(paths)


def _runs(spans: Sequence[Span]) -> Iterator[Sequence[Span]]:
    first = 0
    for index, span in enumerate(spans, 1):
        if index == len(spans) or spans[index].start != span.stop:
            yield spans[first:index]
            first = index
