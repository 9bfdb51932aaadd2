"""Import the nodes between some tensors whose values are given and others that are wanted."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from itertools import count

from nnkiln.formats import network as net
from nnkiln.formats.limits import MAX_NESTING, MAX_VISITS, LimitError, check_limit
from nnkiln.formats.network import Network, Value
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tensorflow import arithmetic, arrays, movement, windows
from nnkiln.formats.tensorflow.layer import Importer, Layer
from nnkiln.formats.tensorflow.protos import Port, StoredNode
from nnkiln.support.names import quoted

IMPORTERS = arithmetic.IMPORTERS | movement.IMPORTERS | windows.IMPORTERS
BRANCHING = ("Merge", "Switch")
_PASSING = ("Enter", "Identity", "LoopCond", "NextIteration")


class Absence(Enum):
    UNTAKEN = auto()
    """It is in a branch that a constant rules out, as training's dropout is."""
    UNSUPPORTED = auto()


Result = Value | arrays.Items | Absence


class NodeError(ValueError):
    def __init__(self, position: int, cause: ValueError) -> None:
        super().__init__(cause)
        self.position = position


def needed_nodes(
    nodes: Sequence[StoredNode],
    wanted: Iterable[Port],
    given: Collection[Port],
    into_loops: bool = True,
) -> list[int]:
    """In an order in which they can run, but for loops. The file's own order may be any."""
    done: dict[int, None] = {}
    entered: set[int] = set()
    stack = [port[0] for port in wanted if port not in given][::-1]
    while stack:
        position = stack[-1]
        if position in entered:
            done[stack.pop()] = None
            continue
        entered.add(position)
        op, ports = nodes[position].op, nodes[position].inputs
        if op == "NextIteration" and into_loops:
            # A loop's way back is followed last, when it no longer leads to an unfinished node.
            stack[:0] = [port[0] for port in ports if port not in given]
        if op == ("NextIteration" if into_loops else "Exit"):
            continue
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
        given: Mapping[Port, Result],
        importers: Mapping[str, Importer] = IMPORTERS,
    ) -> None:
        self._network, self._nodes, self._given, self._importers = network, nodes, given, importers
        self._results: dict[int, Sequence[Result] | Absence] = {}
        self.unsupported: dict[str, list[int]] = {}
        self._loops: dict[str, dict[Port, Result]] = {}
        self._visits, self._depth = count(1), 0

    def compute(self, wanted: Sequence[Port]) -> list[Result]:
        for position in needed_nodes(self._nodes, wanted, self._given, into_loops=False):
            if position in self._results:
                continue
            check_limit(next(self._visits), MAX_VISITS, "layers once its loops are unrolled")
            node = self._nodes[position]
            self._network.position, self._network.name = position, node.name
            try:
                self._results[position] = self._import(node)
            except UnsupportedError as error:
                name = node.op if node.op.isidentifier() else quoted(node.op)
                self.unsupported.setdefault(f"{name} {error}".strip(), []).append(position)
                self._results[position] = Absence.UNSUPPORTED
            except (LimitError, NodeError):
                raise
            except ValueError as error:
                raise NodeError(position, error) from None
        return [self._result(port) for port in wanted]

    def _import(self, node: StoredNode) -> Sequence[Result] | Absence:
        if node.op == "Const":
            data = node.constant()
            self._network.folding.spend(data.size)
            return [net.constant(self._network, data)]
        if node.op == "Exit":
            return [self._exit(node)]
        inputs = [self._result(port) for port in node.inputs]
        if node.op == "Merge":
            inputs = [each for each in inputs if each is not Absence.UNTAKEN] or inputs
        if Absence.UNTAKEN in inputs:
            return Absence.UNTAKEN
        if node.op in _PASSING and len(inputs) == 1:
            return inputs
        if node.op not in self._importers and node.op not in (*BRANCHING, *arrays.OPERATORS):
            raise UnsupportedError
        if Absence.UNSUPPORTED in inputs:
            return Absence.UNSUPPORTED
        layer = Layer(node, [each for each in inputs if isinstance(each, Value)])
        flows = [each for each in inputs if isinstance(each, dict)]
        if node.op in arrays.OPERATORS:
            return arrays.read_access(layer, flows[0] if flows else {})
        if node.op == "Switch":
            taken = layer.constant(1 - len(flows), "condition").item()
            return [Absence.UNTAKEN, inputs[0]] if taken else [inputs[0], Absence.UNTAKEN]
        if flows:
            raise UnsupportedError("on a TensorArray")
        # Of a branch without inputs, which only an ordering rules out, the value is a constant.
        if node.op == "Merge" and len(inputs) > 1:
            raise UnsupportedError("of a branch that is a constant")
        results = layer[0] if node.op == "Merge" else self._importers[node.op](layer)
        return [results] if isinstance(results, Value) else results

    def _input(self, node: StoredNode, op: str) -> Port:
        """The first of a node's inputs that comes from this kind of node."""
        found = next((port for port in node.inputs if self._nodes[port[0]].op == op), None)
        if found is None:
            raise ValueError(f"node {quoted(node.name)} of its loop has no {op} before it")
        return found

    def _exit(self, node: StoredNode) -> Result:
        switch = self._nodes[self._input(node, "Switch")[0]]
        merge = self._input(switch, "Merge")
        frame = self._nodes[self._input(self._nodes[merge[0]], "Enter")[0]].text("frame_name", b"")
        if frame not in self._loops:
            self._loops[frame] = self._unrolled(frame, self._input(switch, "LoopCond"))
        return self._loops[frame][merge[0], 0]

    def _unrolled(self, frame: str, condition: Port) -> dict[Port, Result]:
        """Import a loop round by round, and give what each of its Merges holds in the end."""
        check_limit(self._depth, MAX_NESTING, "loops inside one another")
        listed = list(enumerate(self._nodes))
        enters = [
            (n, 0) for n, e in listed if e.op == "Enter" and e.text("frame_name", b"") == frame
        ]
        merges = {(n, 0): e for n, e in listed if e.op == "Merge" and set(e.inputs) & set(enters)}
        self._depth += 1
        fixed = dict(zip(enters, self.compute(enters), strict=True))
        self._depth -= 1
        state = {port: fixed[self._input(merge, "Enter")] for port, merge in merges.items()}
        backs = [self._input(merge, "NextIteration") for merge in merges.values()]
        while True:
            turn = Walk(self._network, self._nodes, fixed | state, self._importers)
            turn.unsupported, turn._visits = self.unsupported, self._visits
            turn._depth = self._depth + 1
            (going,) = turn.compute([condition])
            if isinstance(going, Absence):
                return dict.fromkeys(state, going)
            if not isinstance(going, Value) or going.data is None:
                raise UnsupportedError("of a loop whose length only run time knows")
            if not going.data.item():
                return state
            state = dict(zip(state, turn.compute(backs), strict=True))
            if Absence.UNSUPPORTED in state.values():
                return dict.fromkeys(state, Absence.UNSUPPORTED)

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
