"""What takes an NPU's place on a device: a simulator of the Ethos-U, or a stand-in for Neutron."""

from __future__ import annotations

from collections.abc import Iterator

from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices.stand_in import StandIn
from nnkiln.ir import Graph
from nnkiln.ir.ops.offloaded import EthosU, Neutron
from nnkiln.npus.ethos_u import stand_in as ethos_u
from nnkiln.npus.ethos_u.stand_in import simulated
from nnkiln.npus.neutron import stand_in as neutron
from nnkiln.support.errors import InputError

__all__ = ["caveats", "check_executable", "drivers", "simulated"]


def drivers(program: Program) -> tuple[StandIn, ...]:
    jobs = program.partition.jobs if program.partition else []
    if not jobs:
        return ()
    if isinstance(jobs[0][0], Neutron):
        return (neutron.Driver([node for _, node in jobs]).stand_in(),)
    return (ethos_u.Driver(jobs[0][0].npu).stand_in(),)


def caveats(source: Graph, program: Program) -> Iterator[str]:
    """What a comparison with `source` does not prove."""
    if program.partition is None:
        return
    yield from program.partition.warnings
    if any(isinstance(node.op, EthosU) for node in source.nodes):
        yield (
            "the file no longer has the layers that Vela replaced, so for those the simulator was"
            " the reference too; only the code around them is proved"
        )
    elif program.partition.jobs:
        yield "the NPU was simulated, with arithmetic that has not met silicon"


def check_executable(graph: Graph, source: object) -> None:
    """Refuse to give outputs that only a stand-in made up."""
    for node in graph.nodes:
        if isinstance(node.op, Neutron):
            raise InputError(
                f"{source} cannot be run or verified here: nnkiln cannot execute Neutron microcode",
                "NXP publishes neither its format nor a simulator. Compare the outputs on a board.",
                "`nnkiln profile` checks the calls against a stand-in driver, and counts the CPU's"
                " share.",
            )
