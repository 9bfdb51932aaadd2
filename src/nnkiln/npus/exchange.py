"""Write a subgraph for a vendor's compiler, and find our own layers in what comes back."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnkiln.backend.partition.outcome import Part, Refusal
from nnkiln.execute.stimuli import random_samples
from nnkiln.formats import tflite
from nnkiln.formats.tflite.operators import EXPORTERS
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops import Interpreter
from nnkiln.ir.ops.offloaded import Offloaded
from nnkiln.ir.ops.requantization import Rounding
from nnkiln.support.errors import InputError
from nnkiln.support.programs import run_program

_SECONDS = 1800
_SHOWN_LINES = 6


class CompilerError(InputError):
    """A vendor's compiler ran, and gave no model that we can use."""


def cannot_write(node: Node) -> Refusal | None:
    """All vendors' compilers read TFLite."""
    if type(node.op) not in EXPORTERS:
        return Refusal(f"nnkiln does not offload {node.op.name}")
    scaling = getattr(getattr(node.op, "arithmetic", node.op), "requantization", None)
    if scaling and scaling.rounding is Rounding.DOWN:
        return Refusal(
            "it rounds down, as TI's NPU does, and this one rounds to the nearest",
            "quantize the float model with `nnkiln quantize` instead",
        )
    operands = dict.fromkeys(tensor for tensor in node.inputs if tensor.data is None)
    alone = Graph(tuple(operands), node.outputs, (node,))
    try:
        written = tflite.read(tflite.write(alone), "it")
    except ValueError as error:
        return Refusal(f"it cannot be passed to the NPU's compiler: {error}")
    except InputError:
        # Vela takes more than TFLite Micro and our reader do, such as int8 weights off centre.
        return None
    if [each.op for each in written.nodes] != [node.op] and not _agree(alone, written):
        return Refusal("TFLite, which the NPU's compiler reads, would compute it otherwise")
    return None


def _agree(ours: Graph, theirs: Graph) -> bool:
    """TFLite keeps scales, not arithmetic. Another format's may differ by a rounding, or more."""
    (sample,) = random_samples(ours, 1)
    results = zip(Interpreter(ours).run(sample), Interpreter(theirs).run(sample), strict=True)
    return all(np.allclose(a, b, rtol=0, atol=1, equal_nan=True) for a, b in results)


def find_program(*names: str, folders: Iterable[Path] = ()) -> str | None:
    """On the PATH; beside Python, where pip puts a package's programs; or in `folders`."""
    places = [os.environ.get("PATH", ""), sysconfig.get_path("scripts"), *map(str, folders)]
    found = (shutil.which(name, path=os.pathsep.join(places)) for name in names)
    return next((str(Path(each).absolute()) for each in found if each), None)


def run_compiler(
    tool: str, command: Sequence[str | Path], result: Path, folder: Path | None = None
) -> str:
    """Give what a child process prints as it writes `result`. Its crash is then only an error."""
    failure = f"{tool} cannot be started"
    try:
        done = run_program(command, failure, {"PYTHONUTF8": "1"}, folder, _SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"{tool} had not finished after {_SECONDS // 60} minutes") from None
    if done.returncode == 0 and result.is_file():
        return done.stdout
    lines = done.stdout.replace(f"{result.parent}{os.sep}", "").splitlines()
    # Indented lines are a traceback's frames, or lists of options.
    said = [line[:300] for line in lines if line[:1].strip() and not line.startswith("Traceback")]
    ending = (
        f"It exited with status {done.returncode}." if done.returncode else "It wrote no model."
    )
    raise CompilerError(f"{tool} failed", *said[-_SHOWN_LINES:], ending)


class Exchange:
    """One subgraph. Its tensors travel under numbers, since their own names need not be unique."""

    def __init__(self, subgraph: Graph) -> None:
        self.subgraph = subgraph
        computed = (*subgraph.inputs, *subgraph.producers)
        self._tensors = {f"tensor{number}": tensor for number, tensor in enumerate(computed)}
        self._names = {tensor: name for name, tensor in self._tensors.items()}

    def write(self) -> bytes:
        twins = {tensor: replace(tensor, name=name) for tensor, name in self._names.items()}

        def renamed(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
            return tuple(twins.get(tensor, tensor) for tensor in tensors)

        subgraph = self.subgraph
        nodes = (
            Node(n.op, renamed(n.inputs), renamed(n.outputs), n.layers) for n in subgraph.nodes
        )
        return tflite.write(
            Graph(renamed(subgraph.inputs), renamed(subgraph.outputs), tuple(nodes))
        )

    def owners(self, name: str) -> tuple[Node, ...]:
        """The nodes that were written as the layer whose output has this name.

        A window's uneven padding is a layer of its own, named after the tensor that it pads.
        """
        stem, _, derived = name.partition("/")
        tensor = self._tensors.get(stem)
        if tensor is None:
            return ()
        if derived == "padded":
            return self.subgraph.consumers.get(tensor, ())
        return (self.subgraph.producers[tensor],) if tensor in self.subgraph.producers else ()

    def read(self, tool: str, content: bytes) -> tuple[Part, ...]:
        """Give the converted model's nodes, joined to our tensors, with the nodes that each was."""
        try:
            converted, subgraph = tflite.read(content, f"the output of {tool}"), self.subgraph
        except InputError as error:
            raise CompilerError(error.summary, *error.details) from error
        joined: dict[Tensor, Tensor] = {}
        for theirs, ours in (
            (converted.inputs, subgraph.inputs),
            (converted.outputs, subgraph.outputs),
        ):
            named = [self._tensors.get(tensor.name) for tensor in theirs]
            order = [tensor for tensor in named if tensor] if set(named) == set(ours) else ours
            if [(t.shape, t.dtype) for t in theirs] != [(t.shape, t.dtype) for t in order]:
                raise CompilerError(f"{tool} changed the inputs or outputs of what it was given")
            joined.update(zip(theirs, order, strict=True))
        if len(joined) < len(subgraph.inputs) + len(subgraph.outputs):
            raise CompilerError(f"{tool} merged some inputs or outputs of what it was given")

        parts = []
        for node, sources in self._attribute(converted).items():
            layers = tuple(sorted({layer for source in sources for layer in source.layers}))
            inputs, outputs = (
                tuple(joined.get(t, t) for t in side) for side in (node.inputs, node.outputs)
            )
            placed = Node(node.op, inputs, outputs, layers or subgraph.nodes[-1].layers)
            parts.append(Part(isinstance(node.op, Offloaded), tuple(sources), (placed,)))
        return tuple(parts)

    def _attribute(self, converted: Graph) -> dict[Node, list[Node]]:
        """A CPU layer is known by its name, or else by its operator and size.

        A job is given whatever else leads to its outputs, and the last job all that remains.
        """
        found: dict[Node, list[Node]] = {node: [] for node in converted.nodes}
        jobs = [node for node in converted.nodes if isinstance(node.op, Offloaded)]
        free = dict.fromkeys(self.subgraph.nodes)
        for node in (node for node in converted.nodes if node not in jobs):
            for ours in self.owners(node.name) or free:
                alike = (ours.op.name, ours.outputs[0].size) == (node.op.name, node.outputs[0].size)
                if alike and ours in free:
                    found[node].append(ours)
                    del free[ours]
                    break
        for job in jobs:
            read = (
                t for n in converted.nodes if n not in jobs and _follows(n, job) for t in found[n]
            )
            waiting = [ours for tensor in job.outputs for ours in self.owners(tensor.name)]
            waiting += [self.subgraph.producers.get(t, ours) for ours in read for t in ours.inputs]
            waiting += free if job is jobs[-1] else ()
            for ours in waiting:
                if ours in free:
                    found[job].append(ours)
                    del free[ours]
                    waiting += (self.subgraph.producers.get(t, ours) for t in ours.inputs)
        return found


def _follows(node: Node, job: Node) -> bool:
    return not set(node.inputs).isdisjoint(job.outputs)
