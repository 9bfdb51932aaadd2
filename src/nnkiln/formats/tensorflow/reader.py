"""Choose the part of a GraphDef to keep, and import it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnkiln.formats.network import Network, Value, finish
from nnkiln.formats.network.graphs import tidy
from nnkiln.formats.reading import explaining, invalid_layer, layer_label, unsupported_layers
from nnkiln.formats.selection import Selection, find_names, idle_cut
from nnkiln.formats.tensorflow.inputs import DECODERS, PLACEHOLDERS, input_tensor, port_name
from nnkiln.formats.tensorflow.protos import Port, StoredNode, parse, split_name
from nnkiln.formats.tensorflow.walk import NodeError, Walk, needed_nodes
from nnkiln.ir import Graph
from nnkiln.passes.dilation import fold_dilation
from nnkiln.passes.invariants import run_passes
from nnkiln.support.errors import InputError
from nnkiln.support.names import quoted

_NO_RESULTS = ("Assert", "Const", "NoOp", "Switch", *PLACEHOLDERS)
_VARIABLES = ("VarHandleOp", "Variable", "VariableV2")


def read(data: bytes, source: str, selection: Selection | None = None) -> Graph:
    """Import a file's contents, or raise InputError. `source` names the file in messages."""
    with explaining(source):
        return _read(parse(data, source), source, selection or Selection())


def _read(nodes: Sequence[StoredNode], source: str, selection: Selection) -> Graph:
    cut = _find(nodes, selection.cut_inputs, source)
    outputs = _find(nodes, selection.cut_outputs, source) or _ends(nodes, cut)
    needed = needed_nodes(nodes, outputs, cut)
    reached = {*outputs, *(port for position in needed for port in nodes[position].inputs)}
    for port in cut:
        if port not in reached:
            raise idle_cut(source, port_name(nodes, port))
    _check_kinds(nodes, needed, source)
    ports = cut + [(n, 0) for n in sorted(needed) if nodes[n].op in PLACEHOLDERS]
    shapes = {name and name.removesuffix(":0"): s for name, s in selection.input_shapes.items()}
    names = [port_name(nodes, port) for port in ports]
    chosen = replace(selection, input_shapes=shapes).shapes_by_position(names, source)
    network = Network()
    given = {
        port: Value.of(network, input_tensor(nodes, port, chosen.get(index), source))
        for index, port in enumerate(ports)
    }
    walk = Walk(network, nodes, given)
    try:
        results = walk.compute(outputs)
    except NodeError as error:
        label = layer_label(error.position, nodes[error.position].name)
        raise invalid_layer(source, label, error, bool(chosen)) from None
    named = []
    for port, result in zip(outputs, results, strict=True):
        if not isinstance(result, Value) and walk.unsupported:
            raise _unsupported(nodes, walk.unsupported, source)
        if isinstance(result, Value) and (selection.cut_outputs or result.data is None):
            named.append((port_name(nodes, port), result))
    if not named or not all(value.size for _, value in named):
        raise InputError(
            f"{source} has no output that depends on an input, or has an empty one",
            "Name the outputs with --cut-outputs.",
        )
    return tidy(run_passes(finish(network, list(given.values()), named), [fold_dilation]))


def _find(nodes: Sequence[StoredNode], given: Sequence[str], source: str) -> list[Port]:
    """A node's name has no comma, and stands for its first output."""
    wanted = [split_name(part.strip()) for item in given for part in item.split(",")]
    known = [node.name for node in nodes]
    ports = ((find_names([name], known, "node", source)[0], output) for name, output in wanted)
    return list(dict.fromkeys(ports))


def _ends(nodes: Sequence[StoredNode], cut: Sequence[Port]) -> list[Port]:
    """The nodes that nothing reads. After a cut, only those that depend on it."""
    read = {port[0] for node in nodes for port in node.inputs}
    ends = [(n, 0) for n, node in enumerate(nodes) if n not in read and node.op not in _NO_RESULTS]
    if not cut:
        return ends
    readers = defaultdict(list)
    for position, node in enumerate(nodes):
        for earlier, _ in node.inputs:
            readers[earlier].append(position)
    after: set[int] = set()
    waiting = [n for n, node in enumerate(nodes) if any(port in cut for port in node.inputs)]
    while waiting:
        if (position := waiting.pop()) not in after:
            after.add(position)
            waiting += readers[position]
    return [port for port in ends if port[0] in after]


def _check_kinds(nodes: Sequence[StoredNode], needed: Sequence[int], source: str) -> None:
    for node in (nodes[position] for position in needed):
        if node.op in _VARIABLES:
            raise InputError(
                f"{source} is not frozen",
                f"Node {quoted(node.name)} is a variable, whose value is in a checkpoint.",
                "Freeze the graph with tf.compat.v1.graph_util.convert_variables_to_constants.",
            )
        if node.op in DECODERS:
            heavy = (nodes[n] for n in needed if nodes[n].op in ("Conv2D", "MatMul"))
            shaped = (n for n in needed if nodes[n].op == "Reshape" and nodes[n].inputs)
            features = [(n, 0) for n in shaped if nodes[nodes[n].inputs[0][0]].op == "Mfcc"]
            starts = [*features, *(port for n in heavy for port in n.inputs)]
            start = port_name(nodes, starts[0]) if starts else "NODE"
            raise InputError(
                f"{source} starts by decoding a file, which is not supported",
                f"Node {quoted(node.name)} is {node.op}.",
                f"Start the model after its preprocessing, as with --cut-inputs {start}.",
            )


def _unsupported(
    nodes: Sequence[StoredNode], found: Mapping[str, Sequence[int]], source: str
) -> InputError:
    return unsupported_layers(
        source,
        found,
        lambda position: layer_label(position, nodes[position].name),
        "To leave out what comes before a node, name it in --cut-inputs.",
    )
