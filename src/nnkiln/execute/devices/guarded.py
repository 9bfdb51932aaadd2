"""Running a model on a core, in memory that is watched, and saying where it went wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nnkiln.backend.codegen.program import Region
from nnkiln.execute.devices.core import AccessError, Core, SlowError, StopError
from nnkiln.execute.devices.device import Device, DeviceError, Measurement, TraceRecord, pack
from nnkiln.execute.devices.guarded_memory import GuardedRegion, PaintedStack
from nnkiln.execute.devices.harness import Harness
from nnkiln.execute.devices.stand_in import HostCall, Memory

_NEAR = 1 << 21
"""An address within this of a buffer is described as an offset from it."""


class GuardedDevice(Device):
    def __init__(self, harness: Harness, start: Callable[[Harness], Core]) -> None:
        super().__init__(harness.program, harness.toolchain)
        program = harness.program
        self._random = np.random.default_rng(0)
        self._resets = 0
        self._step: int | None = None
        self._calls: list[HostCall] = [self._on_trace]
        self._calls += [call for each in harness.stand_ins for call in each.calls.values()]
        # The stated bound is for optimized code as shipped.
        bounded = harness.toolchain.optimized and not harness.traced
        self._stack_limit = program.stack_bytes if bounded else None
        try:
            self._core = core = start(harness)
        except StopError as stop:
            raise self._error(stop.what, "when started", *stop.details) from None
        try:
            core.serve = lambda words: self._calls[words[0]](self, *words[1:])
            self.checks = core.checks
            self.pointer_bytes = core.pointer_bytes
            self._stack = PaintedStack(core, core.stack) if core.stack else None
            context = Region("the context", core.exports.context_bytes, core.pointer_bytes)
            self._context = GuardedRegion(core, context)
            self._regions = [GuardedRegion(core, each) for each in program.regions]
            self._regions += [GuardedRegion(core, *each) for each in program.external]
            self._regions += [
                GuardedRegion(core, each, bytes(each.size) if "input" in each.name else None)
                for each in program.supplied
            ]
            self._buffers = [self._context, *self._regions]
            self._pointers = core.map(core.pointer_bytes * len(self._regions)).start
            self.reset()
        except BaseException:
            self.close()
            raise

    def reset(self) -> None:
        """Also move each region to its other end, so that the other edge is watched."""
        self._check_open()
        self._resets += 1
        core, exports = self._core, self._core.exports
        for buffer in self._buffers:
            buffer.place(self._resets % 2 == 1, self._random)
        core.write(self._pointers, pack([r.address for r in self._regions], core.pointer_bytes))
        with self._explaining():
            if status := _as_int(self._call(exports.initialize, self._pointers)):
                raise self._error(f"returned the error {status}", "when initialized")
            self._inputs = [
                self._locate(exports.input, index, tensor.nbytes)
                for index, tensor in enumerate(self.program.inputs)
            ]
            self._outputs = [
                self._locate(exports.output, index, tensor.nbytes)
                for index, tensor in enumerate(self.program.outputs)
            ]

    def audit(self, *inputs: ArrayLike) -> None:
        stored = self._prepare(inputs)
        if not self._core.audits:
            return
        self._execute(stored)  # A plain run rules out a hang.
        self._write_inputs(stored)
        with self._explaining():
            self._core.audit(self._core.exports.run, self._context.address, self._note_step)
        self.reset()

    def close(self) -> None:
        super().close()
        self._core.close()

    def read(self, address: int, size: int) -> bytes:
        self._check_access(address, size, writing=False)
        return self._core.read(address, size)

    def write(self, address: int, content: bytes) -> None:
        self._check_access(address, len(content), writing=True)
        self._core.write(address, content)

    def _execute(self, inputs: Sequence[bytes]) -> list[bytes]:
        self._write_inputs(inputs)
        if self._stack:
            self._run_and_place_faults()
        else:
            self._run(watched=False)
        return [
            self._core.read(address, tensor.nbytes)
            for address, tensor in zip(self._outputs, self.program.outputs, strict=True)
        ]

    def _run_and_place_faults(self) -> None:
        """Following the steps is slow, so it is kept for repeating a run that went wrong."""
        before = {each: each.content() for each in self._buffers if each.constant is None}
        try:
            self._run(watched=False)
            return
        except (DeviceError, SlowError) as error:
            if self._closed:
                raise
            first = error
        for buffer, content in before.items():
            buffer.restore(content)
        self.trace = []
        self._run(watched=True)
        if isinstance(first, DeviceError):
            raise first

    def _run(self, watched: bool) -> None:
        if self._stack:
            self._stack.paint()
        with self._explaining():
            watch = self._check_step if watched else None
            status = _as_int(self._core.call(self._core.exports.run, [self._net], watch))
            if status:
                raise self._error(f"returned the error {status}")
            self._check_memory()

    def _measure(self, inputs: Sequence[bytes]) -> Measurement:
        self._execute(inputs)  # Faults and hangs are found far sooner at full speed.
        self._write_inputs(inputs)
        with self._explaining():
            measured = self._core.measure(self._core.exports.run, self._net)
            self._check_stack(measured.stack_bytes)
        footprint = self._core.image.footprint if self._core.image else None
        return replace(
            measured,
            stack_bytes=self.peak_stack_bytes,
            footprint=footprint,
        )

    @property
    def _net(self) -> int:
        return self._context.address

    def _call(self, function: int, argument: int) -> int:
        try:
            return self._core.call(function, [self._net, argument], None)
        except SlowError:
            return self._core.call(function, [self._net, argument], self._note_step)

    def _locate(self, accessor: int, index: int, size: int) -> int:
        address = self._call(accessor, index)
        if not any(region.holds(address, size) for region in self._regions):
            raise self._error("placed an input or output outside its memory")
        return address

    def _write_inputs(self, inputs: Sequence[bytes]) -> None:
        for address, content in zip(self._inputs, inputs, strict=True):
            if (buffer := self._nearest(address)).constant is None:
                self._core.write(address, content)
            else:
                buffer.fill(content)

    def _note_step(self, step: int) -> None:
        self._step = step

    def _check_step(self, step: int) -> None:
        if step != self._step:
            self._check_memory()
            self._step = step

    def _check_memory(self) -> None:
        for buffer in self._buffers:
            if (address := buffer.stray_write()) is not None:
                raise self._stray("wrote", address, self._place(None))
        self._check_stack(self._stack.used() if self._stack else None)

    def _check_stack(self, used: int | None) -> None:
        if used is None:
            return
        self.peak_stack_bytes = max(self.peak_stack_bytes or 0, used)
        if self._stack_limit is not None and used > self._stack_limit:
            bound = f"It used {used} bytes, and the stated bound is {self._stack_limit}."
            raise StopError("overflowed its stack", [bound])

    def _check_access(self, address: int, size: int, writing: bool) -> None:
        """A stand-in may use the buffers, and whatever else the model's own code could."""
        image, nearest = self._core.image, self._nearest(address)
        allowed = nearest.holds(address, size) and not (writing and nearest.constant is not None)
        if image and self._stack:
            spans = [each.addresses for each in image.segments if each.writable or not writing]
            spans.append(self._stack.addresses)
            allowed |= any(span.start <= address <= span.stop - size for span in spans)
        else:
            allowed |= nearest.distance(address) > _NEAR
        if not allowed:
            end = nearest.address + nearest.region.size
            outside = end if nearest.holds(address, 0) and address + size > end else address
            raise self._stray("wrote" if writing else "read", outside, self._place(None))

    def _on_trace(self, _: Memory, step: int, row: int, address: int, size: int) -> int:
        if not any(region.holds(address, size) for region in self._regions):
            raise StopError("traced bytes outside its memory")
        self.trace.append(TraceRecord(step, row, self._core.read(address, size)))
        if not self._stack and self.trace[-2:][0].step != step:
            self._step = step
            self._check_memory()
            self._step = None
        return 0

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        self._step = None
        try:
            yield
        except StopError as stop:
            raise self._error(stop.what, self._place(stop.code), *stop.details) from None
        except AccessError as access:
            place = self._place(access.code)
            if self._stack and 0 < self._stack.addresses.start - access.address < _NEAR:
                raise self._error("overflowed its stack", place) from None
            raise self._stray(access.verb, access.address, place) from None
        finally:
            self._closed |= self._core.closed

    def _nearest(self, address: int) -> GuardedRegion:
        return min(self._buffers, key=lambda each: each.distance(address))

    def _stray(self, verb: str, address: int, place: str) -> DeviceError:
        nearest = self._nearest(address)
        spans = {nearest.region.name: range(nearest.address, nearest.address + nearest.region.size)}
        spans |= self._core.image.constants if self._core.image else {}
        name = min(spans, key=lambda each: _distance(spans[each], address))
        at = f"address {address:#010x}"
        if _distance(spans[name], address) < _NEAR:
            offset = address - spans[name].start
            at = f"offset {offset} of {name}, which has {len(spans[name])} bytes"
        return self._error(f"{verb} outside its memory", place, f"It {verb} at {at}.")

    def _place(self, code: int | None) -> str:
        """Name the step last entered, and the function within it."""
        image = self._core.image
        function = image.function_at(code) if image and code else None
        if self._step is None:
            if self.trace and not image:  # A process cannot be watched, but it may be traced.
                return f"after {self._describe_step(self.trace[-1].step)}"
            return f"in {function}" if function else ""
        step = self._describe_step(self._step)
        inner = function and function != self.program.steps[self._step].function
        return f"in {function}, during {step}," if inner else f"in {step}"


def _as_int(register: int) -> int:
    """The upper half of a register that holds a C `int` is undefined."""
    return (register + (1 << 31)) % (1 << 32) - (1 << 31)


def _distance(span: range, address: int) -> int:
    return max(span.start - address, address - span.stop, 0)
