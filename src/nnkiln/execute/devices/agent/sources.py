"""The agent's C, written for one model."""

from __future__ import annotations

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.codegen.text import templates
from nnkiln.execute.devices.agent.link import CHUNK_BYTES, FRAME_BYTES, VERSION
from nnkiln.execute.devices.harness import memory_members

_TEMPLATES = templates("nnkiln.execute.devices.agent")


def agent_files(program: Program, target: str) -> dict[str, str]:
    context = {
        "name": program.name,
        "NAME": program.name.upper(),
        "target": target,
        "members": memory_members(program),
        "inputs": len(program.inputs),
        "outputs": len(program.outputs),
        "version": VERSION,
        "chunk_bytes": CHUNK_BYTES,
        "frame_bytes": FRAME_BYTES,
    }
    return {
        f"{program.name}_{file}": _TEMPLATES.get_template(f"{file}.jinja").render(context)
        for file in ("agent.h", "agent.c")
    }
