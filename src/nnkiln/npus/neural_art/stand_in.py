"""A stand-in for ST's LL_ATON, from its documented interface. None of ST's code runs here.

It computes a job by the layers that the job replaced. It acts as a data cache at its worst would:
the NPU sees an input only once it is cleaned, and the CPU an output only once it is invalidated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from nnkiln.execute.devices.stand_in import Memory, StandIn
from nnkiln.ir import Node
from nnkiln.npus.driver_stand_in import misuse, packaged
from nnkiln.npus.neural_art.job import NeuralArt

_LINE = 32
_WRONG_ALIGN, _WRONG_SIZE, _WRONG_INDEX = 1, 2, 3
_NO_WFE, _WFE, _DONE = range(3)
_EPOCHS = (_WFE, _NO_WFE, _WFE, _DONE)


@dataclass
class _Inference:
    """All that has happened since the last one ended."""

    buffers: dict[tuple[int, bool, int], int] = field(default_factory=dict)
    """Addresses, by network, by whether it is an output, and by index."""
    cleaned: list[range] = field(default_factory=list)
    npu_cache_is_empty: bool = False
    network: int | None = None
    epochs: int = 0
    may_wait: bool = False


class Runtime:
    def __init__(self, jobs: Sequence[Node]) -> None:
        self._jobs = jobs
        self._started = False
        self._now = _Inference()
        self._unseen: dict[int, bytes] = {}
        """Outputs that are in memory, behind the CPU's cache."""

    def stand_in(self) -> StandIn:
        files = packaged(__package__, "ll_aton_runtime.h") | packaged(__package__, "ll_aton.c")
        files |= dict.fromkeys(("ll_aton_caches_interface.h", "ll_aton_osal.h"), "\n")
        names = (job.op.artifacts.name for job in self._jobs if isinstance(job.op, NeuralArt))
        files["ll_aton.c"] += "".join(f"NETWORK({name}, {n})\n" for n, name in enumerate(names))
        return StandIn(files, {"nnkiln_npu_call": self._call})

    def _call(self, memory: Memory, call: int, *arguments: int) -> int:
        calls: tuple[Callable[..., int | None], ...] = (
            self._start,
            partial(self._set, False),
            partial(self._set, True),
            self._begin,
            self._epoch,
            self._end,
            self._wait,
            self._clean,
            self._invalidate,
            self._invalidate_npu,
        )
        try:
            return calls[call](memory, *arguments) or 0
        except Exception:
            # A run that faults is repeated, and must then find nothing begun.
            self._now, self._unseen = _Inference(), {}
            raise

    def _start(self, *_: object) -> None:
        self._started = True

    def _set(self, output: bool, _: Memory, which: int, address: int, size: int) -> int:
        network, index = divmod(which, 1 << 16)
        tensors = self._jobs[network].outputs if output else self._jobs[network].inputs
        if index >= len(tensors):
            return _WRONG_INDEX
        if address % _LINE or size < tensors[index].nbytes:
            return _WRONG_ALIGN if address % _LINE else _WRONG_SIZE
        self._now.buffers[network, output, index] = address
        return 0

    def _begin(self, memory: Memory, network: int, state: int, size: int) -> None:
        if not self._started:
            raise misuse("began a network before LL_ATON_RT_RuntimeInit")
        if self._now.network is not None or any(memory.read(state, size)):
            raise misuse("began a network before the last had ended, or with a used instance")
        self._now.network, self._unseen = network, {}

    def _epoch(self, memory: Memory, network: int, *_: int) -> int:
        now = self._now
        if now.network != network or now.epochs == len(_EPOCHS):
            raise misuse("ran a network that it had not begun, or that was done")
        if not now.epochs:
            self._compute(memory, network)
        result, now.epochs = _EPOCHS[now.epochs], now.epochs + 1
        now.may_wait = result == _WFE
        return result

    def _wait(self, *_: object) -> None:
        if not self._now.may_wait:
            raise misuse("waited for an event when none was to come")
        self._now.may_wait = False

    def _end(self, _: Memory, network: int, *unused: int) -> None:
        if (self._now.network, self._now.epochs) != (network, len(_EPOCHS)):
            raise misuse("ended a network that was not done")
        self._now = _Inference()

    def _clean(self, memory: Memory, start: int, size: int, _: int) -> None:
        self._invalidate(memory, start, size, 0)
        self._now.cleaned.append(range(start, start + size))

    def _invalidate(self, memory: Memory, start: int, size: int, _: int) -> None:
        if start % _LINE or size % _LINE:
            raise misuse("maintained part of a line of the cache")
        for address, content in list(self._unseen.items()):
            within = start <= address and address + len(content) <= start + size
            if within and self._now.epochs in (0, len(_EPOCHS)):
                memory.write(address, self._unseen.pop(address))

    def _invalidate_npu(self, *_: object) -> None:
        self._now.npu_cache_is_empty = True

    def _compute(self, memory: Memory, network: int) -> None:
        job, now = self._jobs[network], self._now
        if not now.npu_cache_is_empty:
            raise misuse("did not invalidate the NPU's cache")
        sides: list[list[tuple[int, int]]] = [[], []]
        for output, tensors in enumerate((job.inputs, job.outputs)):
            for index, tensor in enumerate(tensors):
                what = f"{'output' if output else 'input'} {index}"
                start = now.buffers.get((network, bool(output), index))
                if start is None:
                    raise misuse(f"did not set {what}")
                if not any(start in r and start + tensor.nbytes <= r.stop for r in now.cleaned):
                    raise misuse(f"did not clean {what} from the CPU's cache")
                sides[output].append((start, tensor.nbytes))
        read, written = sides
        if any(a + size > b for (a, size), (b, _) in pairwise(sorted([*set(read), *written]))):
            raise misuse("passed buffers that overlap")
        values = [
            np.frombuffer(memory.read(*place), tensor.dtype).reshape(tensor.shape)
            for place, tensor in zip(read, job.inputs, strict=True)
        ]
        for (start, _), result in zip(written, job.op.evaluate(job, values), strict=True):
            self._unseen[start] = result.tobytes()
            memory.write(start, np.invert(result).tobytes())
