"""A core that Unicorn emulates, in this process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Literal

import numpy as np
import unicorn
from unicorn import Uc, UcError

from nnkiln.execute.devices.architectures import ARCHITECTURES
from nnkiln.execute.devices.core import (
    AUDITS_A_SITE,
    UNDEFINED,
    AccessError,
    AlignedAccess,
    Core,
    SlowError,
    StepListener,
    StopError,
    check_restored,
    hang,
)
from nnkiln.execute.devices.counting import count
from nnkiln.execute.devices.device import Measurement, pack, unpack
from nnkiln.execute.devices.harness import HOST_WORDS, Harness, port_source
from nnkiln.execute.devices.image import AddressSpace, Image, build_image
from nnkiln.execute.devices.thumb import TRAP, lacking_instructions
from nnkiln.execute.devices.watchdog import Watchdog

_GRACE_SECONDS = 1.0
_INSTRUCTIONS_PER_SECOND = 1e9
"""For deciding when to start counting. No verdict depends on the clock."""

_READ_WRITE = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
_ACCESSES: dict[int, Literal["read", "wrote"]] = {
    unicorn.UC_MEM_READ_UNMAPPED: "read",
    unicorn.UC_MEM_WRITE_UNMAPPED: "wrote",
    unicorn.UC_MEM_WRITE_PROT: "wrote",
}


class UnicornCore(Core):
    image: Image
    stack: range

    def __init__(self, harness: Harness) -> None:
        target = harness.toolchain.target
        self._architecture = architecture = ARCHITECTURES[target.architecture or ""]
        self.image = image = build_image(harness, port_source("port_unicorn.c"))
        self.exports, self.pointer_bytes = image.exports, image.pointer_bytes
        self.audits = architecture.aligned_accesses is not None
        alignment = ["alignment"] if self.audits else []
        self.checks = ("arena edges", "stack depth", *alignment, "callee-saved registers")
        self._steps = len(harness.program.steps)
        self._timing = target.timing
        self._limit = harness.instruction_limit
        self._exit = image.exports.entry & ~1
        self._fault: BaseException | None = None
        self._watchdog: Watchdog | None = None
        noise = np.random.default_rng(0).integers(1 << 31, size=len(architecture.callee_saved))

        cpu = getattr(architecture.constants, f"UC_CPU_{target.unicorn_cpu}")
        self._machine = machine = Uc(architecture.family, architecture.mode, cpu)
        machine.ctl_set_tcg_buffer_size(32 << 20)
        for segment in image.segments:
            access = _READ_WRITE if segment.writable else unicorn.UC_PROT_READ
            access |= unicorn.UC_PROT_EXEC if segment.executable else 0
            machine.mem_map(segment.start, len(segment.content), access)
            machine.mem_write(segment.start, segment.content)
        for span in image.code:
            code = image.read(span.start, len(span))
            for address in lacking_instructions(target.unicorn_cpu or "", code, span.start):
                machine.mem_write(address, TRAP)
        self._space = AddressSpace(harness)
        self.stack = self._space.stack
        machine.mem_map(self.stack.start, len(self.stack), _READ_WRITE)
        self._saved = dict(zip(architecture.callee_saved, noise.tolist(), strict=True))
        self._saved["sp"] = self.stack.stop
        self._hook(image.exports.call_host & ~1, self._on_host_call)
        machine.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._on_bad_access)
        machine.hook_add(unicorn.UC_HOOK_INTR, self._on_exception)

    def map(self, size: int) -> range:
        pages = self._space.take(size)
        self._machine.mem_map(pages.start, len(pages), _READ_WRITE)
        return pages

    def seal(self, pages: range, writable: bool) -> None:
        access = _READ_WRITE if writable else unicorn.UC_PROT_READ
        self._machine.mem_protect(pages.start, len(pages), access)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._machine.mem_read(address, size))

    def write(self, address: int, content: bytes) -> None:
        self._machine.mem_write(address, content)

    def call(self, function: int, arguments: Sequence[int], watch: StepListener | None) -> int:
        # Unicorn's own instruction limit is slow, so it is kept for a run that seems stuck.
        if watch:
            with self._watching(watch):
                if not self._start(function, arguments, self._limit):
                    raise hang(self._limit, self._register("pc"))
        else:
            seconds = _GRACE_SECONDS + self._limit / _INSTRUCTIONS_PER_SECOND
            with Watchdog(seconds, self._machine.emu_stop) as self._watchdog:
                if not self._start(function, arguments):
                    raise SlowError
        check_restored(self._saved, self._register)
        return self._register(self._architecture.arguments[0])

    def measure(self, function: int, context: int) -> Measurement:
        run = partial(self._start, function, [context])
        return count(
            self._machine,
            run,
            self.image,
            self._architecture,
            self._timing,
            self._steps,
            self.stack,
        )

    def audit(self, function: int, context: int, watch: StepListener) -> None:
        """Check the alignment of the loads and stores that Unicorn lets pass."""
        find = self._architecture.aligned_accesses
        assert find
        machine, visits = self._machine, Counter[int]()

        def check(site: AlignedAccess) -> None:
            site.check(self._register(site.base))
            visits[site.address] += 1
            if visits[site.address] == AUDITS_A_SITE:
                machine.emu_stop()

        with self._watching(watch) as hooks:
            for span in self.image.code:
                for site in find(self.image.read(span.start, len(span)), span.start):
                    action = partial(check, site)
                    hooks[-site.address] = self._hook(site.address, action, unicorn.UC_HOOK_CODE)
            finished = self._start(function, [context])
            while not finished:
                place = self._register("pc")
                machine.hook_del(hooks.pop(-place))
                machine.ctl_remove_cache(place, place + 2)
                finished = self._continue(place | self._architecture.code_bit)

    def _hook(
        self, address: int, action: Callable[[], None], kind: int = unicorn.UC_HOOK_BLOCK
    ) -> int:
        def guarded(*_: object) -> None:
            try:
                action()
            except BaseException as error:
                self._fault = error
                self._machine.emu_stop()

        return int(self._machine.hook_add(kind, guarded, None, address, address))

    @contextmanager
    def _watching(self, watch: StepListener) -> Iterator[dict[int, int]]:
        """Give a table for more hooks, and remove those that it holds at the end.

        Hooks, and the instruction limit, take effect only in code translated afresh.
        """
        entries = self.image.entries.items()
        handles = {address: self._hook(address, partial(watch, step)) for address, step in entries}
        self._machine.ctl_flush_tb()
        try:
            yield handles
        finally:
            for handle in handles.values():
                self._machine.hook_del(handle)
            self._machine.ctl_flush_tb()

    def _start(self, function: int, arguments: Sequence[int], limit: int = 0) -> bool:
        """Run a function, for at most `limit` instructions if given; say whether it returned."""
        architecture = self._architecture
        self._fault = None
        passed = dict(zip(architecture.arguments, arguments, strict=False))
        link = {architecture.link: self._exit | architecture.code_bit}
        for name, value in {**architecture.initial, **link, **self._saved, **passed}.items():
            self._machine.reg_write(architecture.register(name), value)
        return self._continue(function, limit)

    def _continue(self, address: int, limit: int = 0) -> bool:
        try:
            self._machine.emu_start(address, self._exit, count=limit)
        except UcError as error:
            cause = UNDEFINED if error.errno == unicorn.UC_ERR_INSN_INVALID else f"{error}."
            raise self._fault or StopError("faulted", [cause], self._register("pc")) from None
        if self._fault:
            raise self._fault
        return self._register("pc") == self._exit

    def _on_host_call(self) -> None:
        address, word = self.exports.host_words, self.pointer_bytes
        with self._watchdog.paused() if self._watchdog else nullcontext():
            result = self.serve(unpack(self.read(address, HOST_WORDS * word), word))
        self.write(address, pack([result], word))

    def _on_exception(self, _: Uc, number: int, __: object) -> None:
        architecture = self._architecture
        code = self._register("pc") - architecture.trap_advance
        if number in architecture.unaligned:
            self._fault = StopError("made an unaligned access", [], code)
        else:
            cause = UNDEFINED if number == architecture.undefined else f"Exception {number}."
            self._fault = StopError("faulted", [cause], code)
        self._machine.emu_stop()

    def _on_bad_access(self, _: Uc, access: int, address: int, *__: object) -> bool:
        if not self._fault:  # An unaligned access arrives here in several pieces.
            code = self._register("pc")
            self._fault = (
                AccessError(_ACCESSES[access], address, code)
                if access in _ACCESSES
                else StopError("faulted", [f"It jumped to {address:#010x}."], code)
            )
        return False

    def _register(self, name: str) -> int:
        return int(self._machine.reg_read(self._architecture.register(name)))
