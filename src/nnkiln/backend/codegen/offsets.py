"""A name for each block's offset in the arena. Their definitions are a map of it."""

from __future__ import annotations

from collections import defaultdict

from nnkiln.backend.codegen.text import comment, quoted
from nnkiln.backend.kernels.syntax import linear
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.backend.lowering.views import View
from nnkiln.backend.schedule.conflicts import Owner
from nnkiln.backend.schedule.plan import Plan
from nnkiln.backend.schedule.task import Task


def layer_name(step: Step) -> str:
    """What a step's function, constants and blocks are named for."""
    return f"layer{step.node.layers[-1] if step.node.layers else ''}"


class Offsets:
    def __init__(self, plan: Plan, unit: Unit) -> None:
        self._plan, self._unit = plan, unit
        self._users: dict[Owner, list[Task]] = defaultdict(list)
        stems: dict[Owner, str] = {}
        for role in ("input", "output", "state"):
            views = plan.graph.state if role == "state" else getattr(plan.graph, f"{role}s")
            for number, view in enumerate(views):
                stems.setdefault(view.buffer, f"{role}{number}")
        for task in plan.tasks:
            for view in (*task.step.inputs, *task.step.outputs):
                self._users[view.buffer].append(task)
                stems.setdefault(view.buffer, layer_name(task.step))
            if task.kernel.scratch_bytes:
                self._users[task].append(task)
                stems[task] = f"{layer_name(task.step)}_scratch"
        self._macros = {
            owner: unit.unique(f"{unit.name}_{stem}".upper()) + "_OFFSET"
            for owner, stem in stems.items()
            if owner in plan.places and plan.places[owner].region < len(plan.regions)
        }

    def distance(self, owner: Owner) -> str:
        """From the start of its region, or of the user's buffer that it is."""
        return self._macros.get(owner, "0")

    def address(self, owner: Owner, further: int = 0) -> str:
        """Of a block's first byte, or of one so many octets on. It binds as a cast's operand."""
        base = f"net->{self._plan.bases[self._plan.places[owner].region].name}"
        whole = linear(base, self.distance(owner), further // self._unit.dialect.word_bytes)
        return base if whole == base else f"({whole})"

    def within(self, view: View) -> int:
        """Octets from the start of its block."""
        return self._plan.address(view) - self._plan.places[view.buffer].offset

    def map(self, title: str = "") -> str:
        plan, word = self._plan, self._unit.dialect.word_bytes
        units, width = (
            "bytes" if word == 1 else "words",
            max(map(len, ["", *self._macros.values()])),
        )
        parts = []
        for index, region in enumerate(plan.regions):
            own = [owner for owner in self._macros if plan.places[owner].region == index]
            heading = comment(
                f"A map of {title or f'net->{region.name}'}, of {region.size // word} {units}."
                " Each block has its offset, its size and the layers that use it. Where blocks"
                " overlap, each row is written only after the last read of what it replaces."
            )
            lines = [
                f"#define {self._macros[owner]:<{width}} {plan.places[owner].offset // word:>7}"
                f" /* {self._size(owner) // word:>7} {units}{self._described(owner)} */"
                for owner in sorted(own, key=lambda owner: plan.places[owner].offset)
            ]
            parts += ["\n".join([heading, *lines])] * bool(own)
        return "\n\n".join(parts)

    def _size(self, owner: Owner) -> int:
        if isinstance(owner, Task):
            return owner.scratch_bytes
        return self._plan.places[owner].ring or owner.nbytes

    def _described(self, owner: Owner) -> str:
        layers = [layer for task in self._users[owner] for layer in task.step.node.layers[-1:]]
        ends = list(dict.fromkeys(layers[:1] + layers[-1:]))
        used = f", layer{'s' * (len(ends) > 1)} {' to '.join(map(str, ends))}" * bool(ends)
        if isinstance(owner, Task):
            return used
        kept = ", kept from run to run" * (owner.initial is not None)
        ring = " in a ring" * bool(self._plan.places[owner].ring)
        return f"{ring}{used}{kept}: {quoted(owner.name)}"
