"""Import the nodes between some tensors whose values are given and others that are wanted."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto

from nnkiln.formats import network as net
from nnkiln.formats.limits import LimitError
from nnkiln.formats.network import Network, Value
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tensorflow import arithmetic, movement, windows
from nnkiln.formats.tensorflow.layer import Importer, Layer
from nnkiln.formats.tensorflow.protos import Port, StoredNode
from nnkiln.support.names import quoted

IMPORTERS = arithmetic.IMPORTERS | movement.IMPORTERS | windows.IMPORTERS
BRANCHING = ("Merge", "Switch")


class Absence(Enum):
    UNTAKEN = auto()
    """It is in a branch that a constant rules out, as training's dropout is."""
    UNSUPPORTED = auto()


Result = Value | Absence


class NodeError(ValueError):
    def __init__(self, position: int, cause: ValueError) -> None:
        super().__init__(cause)
        self.position = position


def needed_nodes(
    nodes: Sequence[StoredNode], wanted: Iterable[Port], given: Collection[Port]
) -> list[int]:
    """In an order in which they can run. The file's own order may be any."""
    done: dict[int, None] = {}
    entered: set[int] = set()
    stack = [port[0] for port in wanted if port not in given][::-1]
    while stack:
        position = stack[-1]
        if position in entered:
            done[stack.pop()] = None
            continue
        entered.add(position)
        # A loop's way back is not followed, and the loop is then refused by name.
        ports = () if nodes[position].op == "NextIteration" else nodes[position].inputs
        for earlier in (port[0] for port in reversed(ports) if port not in given):
            if earlier in entered and earlier not in done:
                raise ValueError(f"node {quoted(nodes[earlier].name)} depends on itself")
            stack.append(earlier)
    return list(done)


class Walk:
    def __init__(
        self,
        network: Network,
        nodes: Sequence[StoredNode],
        given: Mapping[Port, Value],
        importers: Mapping[str, Importer] = IMPORTERS,
    ) -> None:
        self._network, self._nodes, self._given, self._importers = network, nodes, given, importers
        self._results: dict[int, Sequence[Result] | Absence] = {}
        self.unsupported: dict[str, list[int]] = {}

    def compute(self, wanted: Sequence[Port]) -> list[Result]:
        for position in needed_nodes(self._nodes, wanted, self._given):
            node = self._nodes[position]
            self._network.position, self._network.name = position, node.name
            try:
                self._results[position] = self._import(node)
            except UnsupportedError as error:
                name = node.op if node.op.isidentifier() else quoted(node.op)
                self.unsupported.setdefault(f"{name} {error}".strip(), []).append(position)
                self._results[position] = Absence.UNSUPPORTED
            except LimitError:
                raise
            except ValueError as error:
                raise NodeError(position, error) from None
        return [self._result(port) for port in wanted]

    def _import(self, node: StoredNode) -> Sequence[Result] | Absence:
        if node.op == "Const":
            data = node.constant()
            self._network.folding.spend(data.size)
            return [net.constant(self._network, data)]
        inputs = [self._result(port) for port in node.inputs if node.op != "NextIteration"]
        if node.op == "Merge":
            inputs = [each for each in inputs if each is not Absence.UNTAKEN] or inputs
        if Absence.UNTAKEN in inputs:
            return Absence.UNTAKEN
        if node.op not in self._importers and node.op not in BRANCHING:
            raise UnsupportedError
        if Absence.UNSUPPORTED in inputs:
            return Absence.UNSUPPORTED
        layer = Layer(node, [each for each in inputs if isinstance(each, Value)])
        if node.op == "Switch":
            taken = layer.constant(1, "condition").item()
            return [Absence.UNTAKEN, layer[0]] if taken else [layer[0], Absence.UNTAKEN]
        # Of a branch without inputs, which only an ordering rules out, the value is a constant.
        if node.op == "Merge" and len(inputs) > 1:
            raise UnsupportedError("of a branch that is a constant")
        results = layer[0] if node.op == "Merge" else self._importers[node.op](layer)
        return [results] if isinstance(results, Value) else results

    def _result(self, port: Port) -> Result:
        if port in self._given:
            return self._given[port]
        (position, output), results = port, self._results[port[0]]
        if isinstance(results, Absence):
            return results
        if output >= len(results):
            node = self._nodes[position]
            self.unsupported.setdefault(f"{node.op}'s output {output}", []).append(position)
            return Absence.UNSUPPORTED
        return results[output]
