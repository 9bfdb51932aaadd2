"""ONNX's own node tests: read each case, and run many of them in one compiled program."""

import warnings
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper

import nnkiln
from nnkiln.formats.onnx import read
from nnkiln.formats.onnx.container import EDGE_TYPES
from nnkiln.formats.onnx.operators import IMPORTERS, SPELLED_OUT
from nnkiln.ir import Graph


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float
    atol: float
    graph: Graph | None = None
    refusal: str = ""
    frozen: tuple = ()
    """The inputs that decide a shape, and so were made constants."""

    @property
    def in_scope(self):
        """Whether it has listed operators alone, and edges that compiled code can have."""
        edges = (*self.model.graph.input, *self.model.graph.output)
        encoded = {node.input[0] for node in self.model.graph.node if "Encoder" in node.op_type}
        typed = all(e.type.tensor_type.elem_type in EDGE_TYPES or e.name in encoded for e in edges)
        filled = typed and all(np.size(each) for each in (*self.inputs, *self.outputs))
        return filled and _operators(self.model.graph) <= {*IMPORTERS, *SPELLED_OUT}

    def read(self):
        """As it stands, or else with as few of its inputs as constants as will do."""
        positions = range(len(self.inputs))
        for frozen in (c for n in range(len(positions) + 1) for c in combinations(positions, n)):
            try:
                data = self.with_constants(frozen).SerializeToString()
                self.graph, self.frozen = read(data, self.name), frozen
                return
            except nnkiln.InputError as error:
                self.refusal = str(error)
                if "only run time knows" not in self.refusal or not self.in_scope:
                    return

    @property
    def fed(self):
        given = [x for n, x in enumerate(self.inputs) if n not in self.frozen]
        return [as_compiled(x, t.labels) for x, t in zip(given, self.graph.inputs, strict=True)]

    def agrees(self, results, strictly=False):
        """Floats are held to the project's tolerance, or `strictly` to the case's own."""

        def same(ours, theirs):
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                return False
            if ours.dtype.kind != "f":
                return np.array_equal(ours, theirs)
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            tolerances = (self.rtol, self.atol) if strictly else (0, 1e-4 * largest)
            return np.allclose(ours, theirs, *tolerances, equal_nan=True)

        return all(same(a, as_compiled(b)) for a, b in zip(results, self.outputs, strict=True))

    def with_constants(self, frozen):
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        for position in frozen:
            value, name = np.asarray(self.inputs[position]), model.graph.input[position].name
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model


def as_compiled(values, labels=()):
    """float64 as float32, and text as its index among the labels, or else -1."""
    values = np.asarray(values)
    if values.dtype == object:
        return np.vectorize(lambda text: labels.index(text) if text in labels else -1)(values)
    with np.errstate(over="ignore"):
        return values.astype(np.float32) if values.dtype == np.float64 else values


def _operators(graph):
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return {node.op_type for node in graph.node}.union(*map(_operators, inner))


def _arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        found = collect_testcases(None)
    return [Case(c.name, c.model, *map(_arrays, c.data_sets[0]), c.rtol, c.atol) for c in found]


def run_together(graphs, inputs, target="portable"):
    """Compile the graphs side by side, and give each one's outputs."""
    whole = Graph(
        *(
            tuple(x for g in graphs for x in getattr(g, part))
            for part in ("inputs", "outputs", "nodes")
        )
    )
    model = nnkiln.Model(Path("cases.onnx"), whole)
    # Looking for the best order among so many unrelated steps would take most of the time.
    with mock.patch("nnkiln.backend.schedule.planner.order_steps", lambda steps: steps):
        options = {"user_inputs": True, "user_outputs": True, "cflags": "-O0 -Wall -Wextra -Werror"}
        build = nnkiln.compile(model, target, **options)
    with build.open() as device:
        results = iter(device.run(*(x for each in inputs for x in each)))
    return [[next(results) for _ in graph.outputs] for graph in graphs]
