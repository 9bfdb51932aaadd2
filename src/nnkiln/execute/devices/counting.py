"""Counting the instructions and cycles of an emulated run, and charging them to steps.

Counted is every instruction from the first of `NAME_run` to its return. An IT instruction counts
as one, and so does each instruction in its block whether or not its condition holds, as in QEMU's
`-icount`. Whatever runs between a step's entry and its return, shared kernels and `memcpy`
included, is charged to that step. Caches start cold. The hooks are in `c/counter.c`.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from ctypes import POINTER, Structure, byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache

import unicorn
from unicorn import Uc, UcError
from unicorn.unicorn_py3.unicorn import uclib

from nnkiln.execute.devices.architectures import Architecture
from nnkiln.execute.devices.cycles import TracePricer
from nnkiln.execute.devices.device import Cost, Measurement
from nnkiln.execute.devices.harness import packaged
from nnkiln.execute.devices.image import Image
from nnkiln.execute.toolchains import find_toolchain
from nnkiln.targets import find_target
from nnkiln.targets.timing import Flash, Timing

_BUCKETS = 65536
_OUTSIDE = -1
_EVERYWHERE = (1, 0)


def _fields(names: str, kind: type = c_uint64) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Cache(Structure):
    _fields_ = [*_fields("reads_a_line most count"), ("lines", POINTER(c_uint64))]

    def __init__(self, flash: Flash, nbytes: int) -> None:
        reads_a_line = max(flash.line_bytes // flash.read_bytes, 1)
        # With no cache, the last read is still held.
        most = max(nbytes // (reads_a_line * flash.read_bytes), 1)
        super().__init__(reads_a_line, most, 0, (c_uint64 * (3 * most))())

    def misses(self, read: int) -> bool:
        """`read` is an address, divided by the width of a read."""
        return bool(_library().misses(byref(self), c_uint64(read)))


class _Edge(Structure):
    _fields_ = [
        ("step", c_int64),
        *_fields("before before_size address size times code_misses data_misses"),
        *_fields("older in_bucket", c_void_p),
    ]


class _Counter(Structure):
    _fields_ = [
        *_fields("read_register write_register", c_void_p),
        *_fields("link stack status", c_int),
        ("entries", POINTER(c_uint64)),
        *_fields("code data", POINTER(Cache)),
        *_fields("read_bytes code_cache_bytes lowest_stack_pointer last_read"),
        *_fields("newest current", c_void_p),
        *_fields("step_return out_of_memory"),
        ("buckets", c_void_p * _BUCKETS),
    ]

    def edges(self) -> Iterator[_Edge]:
        address = self.newest
        while address:
            yield (edge := _Edge.from_address(address))
            address = edge.older


def count(
    machine: Uc,
    run: Callable[[], object],
    image: Image,
    architecture: Architecture,
    timing: Timing | None,
    steps: int,
    stack: range,
) -> Measurement:
    """The stack is sampled when a step first reaches a block: that shows frames never written."""
    library, start = _library(), _Edge(_OUTSIDE)
    entries = [number for pair in image.entries.items() for number in pair]
    counter = _Counter(
        *(ctypes.cast(each, c_void_p) for each in (uclib.uc_reg_read, uclib.uc_reg_write)),
        *map(architecture.register, (architecture.link, "sp")),
        entries=(c_uint64 * (len(entries) + 1))(*entries),
        lowest_stack_pointer=stack.stop,
        last_read=-1,
        current=ctypes.addressof(start),
    )
    hooks = [(unicorn.UC_HOOK_BLOCK, library.on_block, _EVERYWHERE)]
    if flash := timing.flash if timing and timing.part else None:
        counter.status = architecture.register("cpsr")
        counter.read_bytes, counter.code_cache_bytes = flash.read_bytes, flash.code_cache
        constant = [each.addresses for each in image.segments if not each.writable]
        code, data = (
            ctypes.pointer(Cache(flash, min(nbytes, sum(map(len, constant)))))
            for nbytes in (flash.code_cache, flash.data_cache)
        )
        counter.code, counter.data = code, code if flash.shared_cache else data
        span = min(each.start for each in constant), max(each.stop for each in constant) - 1
        hooks.append((unicorn.UC_HOOK_MEM_READ, library.on_read, span))

    with ExitStack() as undo:
        undo.callback(library.release, byref(counter))
        # Hooks take effect only in code translated afresh.
        undo.callback(machine.ctl_flush_tb)
        for kind, function, span in hooks:
            # `Uc.hook_add` takes only Python's functions.
            engine, handle = machine._uch, c_size_t()
            if error := uclib.uc_hook_add(
                engine, byref(handle), kind, function, byref(counter), *span
            ):
                raise UcError(error)
            undo.callback(uclib.uc_hook_del, engine, handle)
        machine.ctl_flush_tb()
        run()
        if counter.out_of_memory:
            raise MemoryError
        cost = _costs(counter, image, architecture, timing)
        used = stack.stop - counter.lowest_stack_pointer
        return Measurement(tuple(map(cost, range(steps))), cost(_OUTSIDE), used)


def _costs(
    counter: _Counter, image: Image, architecture: Architecture, timing: Timing | None
) -> Callable[[int], Cost]:
    pricer = timing and TracePricer(timing.pipeline, image.read)
    length = cache(lambda *block: architecture.block_cost(image.read(*block)).instructions)
    by_step = defaultdict[int, list[_Edge]](list)
    for edge in counter.edges():
        by_step[edge.step].append(edge)

    def cost(step: int) -> Cost:
        edges = by_step[step]
        instructions = sum(edge.times * length(edge.address, edge.size) for edge in edges)
        if not timing or not pricer:
            return Cost(instructions)
        stalls = 0.0
        for edge in edges:
            if timing.flash and (edge.code_misses or edge.data_misses):
                fetch = timing.flash.fetch_stall(pricer.pace((edge.address, edge.size)))
                stalls += edge.code_misses * fetch + edge.data_misses * timing.flash.wait_states
        times = {((e.before, e.before_size), (e.address, e.size)): e.times for e in edges}
        return Cost(instructions, pricer.cycles(times) + round(stalls), round(stalls))

    return cost


@cache
def _library() -> ctypes.CDLL:
    toolchain = find_toolchain(find_target("host"))
    return ctypes.CDLL(str(toolchain.link_shared({"counter.c": packaged("counter.c")})))
