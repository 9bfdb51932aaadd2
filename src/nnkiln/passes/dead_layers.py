"""Drop layers that no output depends on."""

from dataclasses import replace

from nnkiln.ir import Graph


def drop_dead_layers(graph: Graph) -> Graph:
    """Keep only the nodes and state from which a path leads to an output, in any later run."""
    carried = {state.current: state.next for state in graph.state}
    needed = set()
    waiting = list(graph.outputs)
    while waiting:
        tensor = waiting.pop()
        if tensor not in needed:
            needed.add(tensor)
            if tensor in carried:
                waiting.append(carried[tensor])
            elif tensor in graph.producers:
                waiting += graph.producers[tensor].inputs
    return replace(
        graph,
        nodes=tuple(node for node in graph.nodes if needed.intersection(node.outputs)),
        state=tuple(state for state in graph.state if state.current in needed),
    )
