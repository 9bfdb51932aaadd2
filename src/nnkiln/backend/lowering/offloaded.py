"""An NPU's job is one step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

from nnkiln.backend.lowering import core
from nnkiln.backend.lowering.builder import Builder, lowers
from nnkiln.backend.lowering.views import View
from nnkiln.ir import Node
from nnkiln.ir.ops.offloaded import Offloaded

Meaning = TypeVar("Meaning", bound=Offloaded, covariant=True)


@dataclass(frozen=True, eq=False)
class Job(core.CoreOperator, Generic[Meaning]):
    """Each operand is a whole buffer, and so is aligned.

    If it has a workspace, that becomes its last output once `workspaces.py` has placed the others.
    """

    whole = True

    name: str  # type: ignore[misc]
    meaning: Meaning

    def accepts(self, view: View, position: int) -> bool:
        return view.size == view.buffer.size and view.dense_from(0) and not view.buffer.circular


@lowers(Offloaded)
def lower_job(builder: Builder, node: Node, op: Offloaded) -> None:
    job = Job(op.name.lower(), op)
    inputs = []
    for view in map(builder.view, node.inputs):
        if not job.accepts(view, 0):
            source, view = view, builder.temporary(node, view.shape, view.dtype)
            builder.copy(node, source, view)
        inputs.append(_flat(view))
    outputs = tuple(_flat(builder.view(tensor)) for tensor in node.outputs)
    only_workspace = op.workspace and op.workspace.continued and len(outputs) == 1
    result = None if only_workspace else node.outputs[0]
    builder.steps.append(core.Step(job, tuple(inputs), outputs, node, result))


def _flat(view: View) -> View:
    return view.reshape((1, 1, 1, view.size))
