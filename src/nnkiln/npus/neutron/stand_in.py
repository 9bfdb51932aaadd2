"""A stand-in for NXP's Neutron driver. It checks each call, and computes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from nnkiln.execute.devices.stand_in import HostCall, Memory, StandIn
from nnkiln.ir import Node
from nnkiln.npus.driver_stand_in import check_aligned, misuse, packaged, words
from nnkiln.npus.neutron.job import Neutron
from nnkiln.npus.neutron.kernel import CONTEXT_BYTES

_ALIGNMENT = 16
"""As NeutronDriver.h asks."""


class Driver:
    def __init__(self, jobs: Sequence[Node]) -> None:
        self._jobs = [(node.op, node) for node in jobs if isinstance(node.op, Neutron)]
        self._started = False
        self._prepared: dict[int, tuple[Neutron, Node]] = {}

    def stand_in(self) -> StandIn:
        calls: dict[str, HostCall] = {
            "nnkiln_npu_start": self._start,
            "nnkiln_npu_context_bytes": lambda *_: CONTEXT_BYTES,
            "nnkiln_npu_prepare": self._prepare,
            "nnkiln_npu_run": self._run,
            "nnkiln_npu_release": self._release,
        }
        return StandIn(packaged(__package__, "neutron.c"), calls)

    def _start(self, *_: object) -> int:
        self._started = True
        return 0

    def _prepare(self, memory: Memory, config: int, handle: int, *unused: int) -> int:
        if not self._started:
            raise misuse("prepared a job before neutronInit")
        if self._prepared:
            raise misuse("prepared a job before it had released the last")
        check_aligned(handle, "the driver's record", _ALIGNMENT)
        microcode, weights, kernels = words(memory, config, 3)
        check_aligned(microcode, "the microcode", _ALIGNMENT)
        # Shorter microcode is tried first, so that no comparison reads past the end of its match.
        for op, node in sorted(self._jobs, key=lambda job: len(job[0].microcode)):
            if memory.read(microcode, len(op.microcode)) == op.microcode:
                self._prepared[handle] = op, node
                break
        else:
            raise misuse("passed microcode that is not the model's")
        check_aligned(weights, "the weights", _ALIGNMENT)
        memory.read(weights, len(op.weights))
        if op.kernels is not None:
            check_aligned(kernels, "the kernels", _ALIGNMENT)
            memory.read(kernels, len(op.kernels))
        return 0

    def _run(self, memory: Memory, handle: int, config: int, *unused: int) -> int:
        # A run that faults is repeated, and must then find nothing prepared.
        op, node = self._take(handle)
        input_table, output_table, scratch = words(memory, config, 3)
        inputs = words(memory, input_table, len(node.inputs))
        outputs = words(memory, output_table, len(node.outputs) + len(op.scratches))
        if outputs[-1] != scratch:
            raise misuse("did not pass the scratch as its last output")
        read = {(start, tensor.nbytes) for start, tensor in zip(inputs, node.inputs, strict=True)}
        sizes = [*(tensor.nbytes for tensor in node.outputs), *op.scratches]
        written = [*zip(outputs[:-1], sizes, strict=False), (handle, CONTEXT_BYTES)]
        written += [(scratch, op.scratches[0])] * (len(op.scratches) == 1)
        for (start, size), (following, _) in pairwise(sorted([*read, *written])):
            if start + size > following:
                raise misuse("passed buffers that overlap")
        for start, size in read:
            check_aligned(start, "an input", _ALIGNMENT)
            memory.read(start, size)
        for start, size in written:
            check_aligned(start, "an output or the scratch", _ALIGNMENT)
            memory.write(start, bytes(size))
        self._prepared[handle] = op, node
        return 0

    def _release(self, _: Memory, handle: int, *unused: int) -> int:
        self._take(handle)
        return 0

    def _take(self, handle: int) -> tuple[Neutron, Node]:
        if handle not in self._prepared:
            raise misuse("used a job that it had not prepared")
        return self._prepared.pop(handle)
