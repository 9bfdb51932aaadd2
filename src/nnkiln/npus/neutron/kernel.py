"""Hand microcode to NXP's Neutron driver."""

from __future__ import annotations

from itertools import accumulate

from nnkiln.backend.kernels.nests.loops import operand_names
from nnkiln.backend.kernels.offload import CACHE_LINE, OffloadedKernel
from nnkiln.backend.kernels.syntax import indented, linear, when, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.npus.driver_calls import blob, checked, driver_function
from nnkiln.npus.neutron.job import Neutron
from nnkiln.targets import Target

CONTEXT_BYTES = 512
"""Room for the driver's record of a job, which it would otherwise take from the heap. NXP does not
publish the size, so the code asks the driver whether this is enough."""


class NeutronKernel(OffloadedKernel[Neutron]):
    """The job is prepared and released in each run, so the driver holds nothing in between."""

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        job = self.op.meaning
        self.name = job.npu
        sizes = (size + -size % CACHE_LINE for size in (*job.scratches, CONTEXT_BYTES))
        *self._starts, self._context, self.scratch_bytes = accumulate(sizes, initial=0)
        self.stack_bytes = 160 + 8 * (len(operand_names(step)) + len(job.scratches))
        self.notice = (
            f"This model runs on {job.npu}. Link NXP's Neutron driver and firmware, from the SDK"
            f" that matches version {job.converter} of its converter. Power the NPU before init,"
            " which calls neutronInit. The NPU must be able to reach the arena and the weights."
            " The driver's own stack is not counted here."
        )

    def start_up(self, unit: Unit, band: int) -> list[str]:
        lines = []
        # The first generation of the driver has no such function.
        if self.op.meaning.kernels is not None:
            fits = driver_function(unit, __package__, "neutron_fits", 12)
            lines += when(f"!{fits}({CONTEXT_BYTES})", ["return -1;"])
        return [*lines, "{", *indented(checked("(int)neutronInit")), "}"]

    def write(self, unit: Unit, rows: int) -> list[str]:
        job, names, count = self.op.meaning, operand_names(self.step), len(self.step.inputs)
        # However many buffers follow the outputs, the driver takes the last for its scratch.
        extras = [*(linear("scratch", start) for start in self._starts[:-1]), "scratch"]
        arguments = (
            blob(unit, "microcode", job.microcode),
            blob(unit, "weights", job.weights),
            "NULL" if job.kernels is None else blob(unit, "kernels", job.kernels),
            "inputs, outputs, scratch",
            linear("scratch", self._context),
        )
        return [
            *wrapped(f"const void *inputs[] = {{{', '.join(names[:count])}}};"),
            *wrapped(f"void *outputs[] = {{{', '.join([*names[count:], *extras])}}};"),
            *checked(driver_function(unit, __package__, "run_neutron", 100), *arguments),
        ]
