"""A board whose firmware holds the model and the agent."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices.agent.link import (
    CHUNK_BYTES,
    VERSION,
    Link,
    Request,
    ResetError,
    SilenceError,
)
from nnkiln.execute.devices.device import Device, DeviceError, Measurement, Timing, unpack
from nnkiln.execute.toolchains import Toolchain
from nnkiln.support.errors import InputError, NnkilnError

_Result = TypeVar("_Result")

DEFAULT_BAUD = 115_200

_MOST_RESETS = 3
_CYCLES_A_UNIT_OF_WORK = 200
"""Far more than an instruction or a MAC takes, even unoptimized and from slow flash."""
_SLOW_HERTZ = 16_000_000
_HELLO = struct.Struct("<III")
_CAUSES = {
    1: "A pointer in agent.memory is null or misaligned.",
    3: "A buffer that agent.prepare set is too small.",
    4: "A buffer that agent.prepare set is misaligned.",
    5: "Set each of your own buffers in agent.prepare.",
    6: "The NPU's driver failed. Start it before the agent.",
    7: "The weights in flash are damaged, or from another build.",
}


class SerialBoard(Device):
    """After a reset it starts again. For a model with state, it first repeats earlier runs."""

    checks = ("the firmware's build", "a checksum on each message")

    def __init__(
        self, program: Program, toolchain: Toolchain, port: str, baud: int, stateful: bool
    ) -> None:
        super().__init__(program, toolchain)
        self.port = port
        self._stateful = stateful
        self._history: list[Sequence[bytes]] = []
        self._hertz = self._resets = 0
        self._started = self._met = False
        macs = sum(step.macs for step in program.steps)
        work = max(program.instructions, macs, *(each.size for each, _ in program.external))
        self._longest_run = _CYCLES_A_UNIT_OF_WORK * work
        self._link = Link(port, baud)
        try:
            self.reset()
        except BaseException:
            self.close()
            raise

    @property
    def warnings(self) -> tuple[str, ...]:
        resets = f"the board was reset {_times(self._resets)}, and the work was done again"
        repeats = f"a message on {self.port} was lost or damaged {_times(self._link.repeats)}"
        counts = {resets: self._resets, f"{repeats}, and sent again": self._link.repeats}
        return tuple(text for text, count in counts.items() if count)

    def reset(self) -> None:
        self._check_open()
        self._history, self._started = [], False
        self._attempt(lambda: None)

    def close(self) -> None:
        super().close()
        self._link.close()

    def _execute(self, inputs: Sequence[bytes]) -> list[bytes]:
        def infer() -> list[bytes]:
            self._infer(Request.RUN, inputs)
            outputs = enumerate(self.program.outputs)
            return [self._read(Request.READ, index, each.nbytes) for index, each in outputs]

        outputs = self._attempt(infer)
        self._history += [inputs] * self._stateful
        return outputs

    def _measure(self, inputs: Sequence[bytes]) -> Measurement:
        def time() -> Timing:
            self._infer(Request.STEP, inputs)
            steps = unpack(self._read(Request.CYCLES, 0, 8 * len(self.program.steps)), 8)
            wrapped = self._infer(Request.RUN, inputs)
            # The counter has 32 bits. The sum of the steps tells how often it wrapped.
            total = wrapped + (max(round((sum(steps) - wrapped) / (1 << 32)), 0) << 32)
            return Timing(tuple(steps), total, self._hertz or None)

        timing = self._attempt(time)
        self._history += [inputs, inputs] * self._stateful
        if not timing.total:
            raise InputError(
                f"the cycle counter of the board on {self.port} is not running",
                "Start it first. For DWT_CYCCNT, set DEMCR.TRCENA and DWT_CTRL.CYCCNTENA.",
            )
        if timing.total > max(self._longest_run, 1 << 31):
            raise InputError(
                f"the cycle counter of the board on {self.port} went backwards",
                "agent.cycles must count up through all 32 bits. SysTick alone does not.",
            )
        return Measurement(timing=timing, warnings=self.warnings)

    def _attempt(self, action: Callable[[], _Result]) -> _Result:
        for _ in range(_MOST_RESETS):
            try:
                if not self._started:
                    self._start()
                return action()
            except ResetError:
                self._resets += 1
                self._started = False
            except SilenceError as silence:
                self._started = False
                raise self._explain(silence) from None
        raise self._failed(
            f"was cut short by a reset {_MOST_RESETS} times in a row",
            "Suspect a watchdog that is shorter than one run, a fault handler that resets,",
            f"a weak supply, or a stack without {self.program.stack_bytes} bytes to spare.",
        )

    def _start(self) -> None:
        repeats = self._link.repeats
        self._identify(self._link.ask(Request.HELLO))
        self._link.repeats = repeats  # A board that is still starting has lost nothing.
        self._call(Request.INIT, "when initialized")
        for inputs in self._history:
            self._infer(Request.RUN, inputs)
        self._started = True

    def _identify(self, hello: bytes) -> None:
        self._met = True
        version, build_id, self._hertz = _HELLO.unpack(hello.ljust(12, b"\0")[:12])
        rebuild = "Run `nnkiln compile --agent` again, then rebuild and flash the firmware."
        if version != VERSION:
            raise InputError(f"the agent on {self.port} is from another version of nnkiln", rebuild)
        name, _, target = hello[_HELLO.size :].decode("ascii", "replace").partition(" ")
        ours, core = self.program, self.toolchain.target.name
        if build_id != ours.build_id or name != ours.name:
            raise InputError(
                f"the firmware on {self.port} was built from another model, or with other options",
                f"It holds {name} for {target}, build {build_id:#010x}.",
                f"This is {ours.name} for {core}, build {ours.build_id:#010x}.",
                "Give the model, --name, --target and options that you gave to `nnkiln compile`.",
                f"If the firmware is out of date: {rebuild}",
            )

    def _infer(self, request: Request, inputs: Sequence[bytes]) -> int:
        for index, content in enumerate(inputs):
            for offset in range(0, len(content), CHUNK_BYTES):
                self._link.ask(Request.WRITE, index, offset, content[offset : offset + CHUNK_BYTES])
        return self._call(request, "when run")

    def _call(self, request: Request, when: str) -> int:
        seconds = self._longest_run / (self._hertz or _SLOW_HERTZ)
        status, cycles = unpack(self._link.ask(request, work=seconds), 4)
        if status:
            cause = _CAUSES.get(status, f"See the errors in {self.program.name}.h.")
            raise self._failed(f"returned the error {status} {when}", cause)
        return cycles

    def _read(self, request: Request, index: int, size: int) -> bytes:
        content = bytearray()
        while len(content) < size:
            if not (chunk := self._link.ask(request, index, len(content))):
                raise self._failed("gave less than was asked for")
            content += chunk
        return bytes(content)

    def _failed(self, what: str, *details: str) -> DeviceError:
        error = DeviceError(f"{self.program.name} {what} on the board at {self.port}", *details)
        error.located = True
        return error

    def _explain(self, silence: SilenceError) -> NnkilnError:
        waited = f"{silence.seconds:.0f} s"
        if silence.busy:
            return self._failed(
                f"did not finish in {waited}",
                "It has probably faulted: halt the board with a debugger to see where.",
                "Check the stack's size, that the FPU is on, and that agent.memory is in RAM.",
            )
        advice = [f"Check that the firmware is running and calls {self.program.name}_agent_poll."]
        if self._met:
            advice = ["It answered earlier. Check the cable and the supply, or lower --baud."]
        elif silence.received:
            came = f"{silence.received:,} bytes came, but none from the agent."
            advice = [f"{came} Is --baud the firmware's rate?", *advice]
        else:
            advice += ["Check the port's name, and that the UART's TX and RX are not swapped."]
        return InputError(f"no answer on {self.port} in {waited}", *advice)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
