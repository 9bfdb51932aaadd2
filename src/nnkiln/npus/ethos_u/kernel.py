"""Hand a command stream to Arm's core driver."""

from __future__ import annotations

from nnkiln.backend.kernels.nests.loops import operand_names
from nnkiln.backend.kernels.offload import CACHE_LINE, OffloadedKernel
from nnkiln.backend.kernels.syntax import wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.core import Step
from nnkiln.npus.driver_calls import blob, checked, driver_function
from nnkiln.npus.ethos_u.job import EthosU, MemoryMode
from nnkiln.targets import Target

_SHARED = MemoryMode("Shared_Sram", constants=True, arena=False, cache=False)
_SRAM_ONLY = MemoryMode("Sram_Only", constants=False, arena=False, cache=False)
_DEDICATED = MemoryMode("Dedicated_Sram", constants=True, arena=True, cache=False)


class EthosUKernel(OffloadedKernel[EthosU]):
    stack_bytes = 128

    def __init__(self, step: Step, target: Target, small_code: bool) -> None:
        super().__init__(step, target, small_code)
        job = self.op.meaning
        self.name = job.npu
        if job.cache_offset is None:
            self.scratch_bytes = job.cache_bytes + -job.cache_bytes % CACHE_LINE
        self.driver_definitions = _settings(_possible_modes(job)[0])
        self.notice = (
            f"This model runs on {job.npu}. Link Arm's Ethos-U core driver, call ethosu_init before"
            " the first run, and call ethosu_irq_handler from the NPU's interrupt. The NPU must be"
            " able to reach the arena and the weights. The driver's own stack is not counted here."
            f" {_port_settings(job)}"
        )

    def write(self, unit: Unit, rows: int) -> list[str]:
        job = self.op.meaning
        commands = blob(unit, "commands", job.payload)
        workspace = operand_names(self.step)[-1]
        regions = {
            blob(unit, "weights", job.constants): len(job.constants),
            workspace: job.cache_offset or self.step.outputs[-1].size,
        }
        if job.cache_bytes:
            cache = f"({workspace} + {job.cache_offset})" if job.cache_offset else "scratch"
            regions[cache] = job.cache_bytes
        bases = ", ".join(f"(uintptr_t){start}" for start in regions)
        invoke = driver_function(unit, __package__, "invoke_ethos_u", 60)
        return [
            "(void)output; /* The stream finds its operands within the second region. */",
            *wrapped(f"uint64_t bases[] = {{{bases}}};"),
            f"const size_t sizes[] = {{{', '.join(map(str, regions.values()))}}};",
            *checked(invoke, commands, len(job.payload), "bases", "sizes", len(regions)),
        ]


def _settings(mode: MemoryMode) -> tuple[str, ...]:
    """The driver sends what is set to 0 or 1 through the SRAM's AXI port, and 2 or 3 the other."""
    values = {
        "QCONFIG": 2 if mode.constants else 1,
        "REGIONCFG_0": 3 if mode.constants else 1,
        "REGIONCFG_1": 3 if mode.arena else 0,
        "REGIONCFG_2": 3 if mode.cache else 1,
    }
    return tuple(f"NPU_{name}={value}" for name, value in values.items())


def _possible_modes(job: EthosU) -> list[MemoryMode]:
    """The likeliest first."""
    if job.memory_mode:
        return [job.memory_mode]
    return [_DEDICATED] if job.cache_bytes else [_SHARED, _SRAM_ONLY, _DEDICATED]


def _port_settings(job: EthosU) -> str:
    modes = {mode.name: ", ".join(_settings(mode)) for mode in _possible_modes(job)}
    if mode := job.memory_mode:
        return f"For Vela's memory mode {mode.name}, build the driver with {modes[mode.name]}."
    listed = "; ".join(f"for {name}, {settings}" for name, settings in modes.items())
    return f"Build the driver for the memory mode that Vela was given: {listed}."
