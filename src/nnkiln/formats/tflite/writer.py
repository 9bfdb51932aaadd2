"""Write a graph as a TFLite file."""

from __future__ import annotations

from dataclasses import replace

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.tflite.draft import RESOURCE, Draft
from nnkiln.formats.tflite.operators import EXPORTERS
from nnkiln.ir import Graph, Tensor


def write(graph: Graph) -> bytes:
    """Give the file's contents, or raise ValueError for a node that TFLite cannot express.

    The format stores scales and no multipliers, so a reader derives each operator's arithmetic
    afresh. A node may become two layers, as when its padding is neither SAME nor VALID.
    State becomes variables, which a second subgraph sets before the first run.
    """
    draft = Draft()
    for number, state in enumerate(graph.state):
        initial = replace(state.current, data=state.initial)
        draft.add("ASSIGN_VARIABLE", (_handle(draft, number), initial), ())
    if graph.state:
        setting = draft.end_subgraph("initialize", (), ())
        draft.add("CALL_ONCE", (), (), schema.CallOnceOptionsT(initSubgraphIndex=setting))
    handles = [_handle(draft, number) for number in range(len(graph.state))]
    for handle, state in zip(handles, graph.state, strict=True):
        draft.add("READ_VARIABLE", (handle,), (state.current,))
    for node in graph.nodes:
        exporter = EXPORTERS.get(type(node.op))
        if exporter is None:
            raise ValueError(f"TFLite has no {node.op.name} operator")
        exporter(draft, node.op, node)
    for handle, state in zip(handles, graph.state, strict=True):
        draft.add("ASSIGN_VARIABLE", (handle, state.next), ())
    return draft.finish(graph.inputs, graph.outputs)


def _handle(draft: Draft, number: int) -> Tensor:
    handle = Tensor(f"state{number}", (), RESOURCE)
    options = schema.VarHandleOptionsT(container="", sharedName=handle.name)
    draft.add("VAR_HANDLE", (), (handle,), options)
    return handle
