"""The simple form: frames in, results out, in order."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial

from numpy.typing import ArrayLike

from nnkiln import api
from nnkiln.api.build import check_runnable
from nnkiln.apps.samples import conform_sample
from nnkiln.execute.toolchains import toolchain_for
from nnkiln.ir import Array
from nnkiln.runtime.cores import Core, DeviceType, Worker, processor_count
from nnkiln.runtime.engines import DeviceEngine, Engine, runs_in_process
from nnkiln.runtime.executor import check_cores, check_stateless, start_engine
from nnkiln.runtime.objects import LayerGroup, Processor
from nnkiln.support.errors import InputError

Inputs = ArrayLike | tuple[ArrayLike, ...]
Outputs = tuple[Array, ...]


def process_frames(
    build: api.Build | api.Device, frames: Iterable[Inputs], *, cores: int | None = None
) -> Generator[Outputs, None, None]:
    """Yield each frame's outputs in order, reading at most two frames ahead for each core.

    A frame is an array, or a tuple with one for each input. Frames are dealt out to `cores`, by
    default all of them; each group of a build takes a core of its own. A model with state, an
    emulated one and an open device take each frame in turn.
    """
    if isinstance(build, api.Device):
        program = build.program
        group = LayerGroup(1, None, program.inputs, program.outputs, {})
        return _results([(group, lambda: _Borrowed(build))], 1, 1, frames)
    if not isinstance(build, api.Build):
        raise InputError("process_frames takes a build", "Use nnkiln.compile(nnkiln.load(path)).")
    check_runnable(build)
    groups = build.program.stages
    parts = [(each, toolchain_for(each.target, build.toolchain)) for each in groups]
    if cores is None:
        alone = build.model.graph.state or not all(runs_in_process(*part) for part in parts)
        cores = min(processor_count(), len(groups)) if alone else processor_count()
    check_cores(DeviceType.CPU, range(cores))
    lanes = max(cores // len(groups), 1)
    check_stateless(build.model.graph, lanes)
    stages = [
        (
            LayerGroup(number, None, part[0].inputs, part[0].outputs, {}),
            partial(start_engine, *part),
        )
        for number, part in enumerate(parts, 1)
    ]
    return _results(stages, lanes, cores, frames)


class _Borrowed(DeviceEngine):
    def close(self) -> None:
        """The device is its opener's to close."""


def _results(
    groups: Sequence[tuple[LayerGroup, Callable[[], Engine]]],
    lanes: int,
    cores: int,
    frames: Iterable[Inputs],
) -> Generator[Outputs, None, None]:
    with contextlib.ExitStack() as opened:
        chains: list[list[tuple[LayerGroup, Worker]]] = [[] for _ in range(lanes)]
        for lane, chain in enumerate(chains):
            for group, start in groups:
                index = (lane * len(groups) + len(chain)) % cores
                chain.append((group, Worker(start(), Core.of(DeviceType.CPU, index))))
                opened.callback(chain[-1][1].close)
        # Two for each core, so that one frame is waiting while another is computed.
        idle = deque(Processor(chain) for _ in range(2 * len(groups)) for chain in chains)
        yield from _pump(idle, groups[0][0], iter(frames))


def _pump(idle: deque[Processor], first: LayerGroup, frames: Iterator[Inputs]) -> Iterator[Outputs]:
    busy: deque[Processor] = deque()

    def finish() -> Outputs:
        busy[0].process_frame_wait()
        idle.append(busy.popleft())
        return tuple([array.copy() for array in idle[-1].outputs])

    index, failure = 0, None
    while True:
        # A source may be slow to give the next frame, so what is ready goes out first.
        while busy and (not idle or busy[0].is_frame_done()):
            yield finish()
        try:
            frame = next(frames)
            sample = conform_sample(frame if isinstance(frame, tuple) else (frame,), first.inputs)
        except StopIteration:
            break
        except Exception as error:
            failure = error
            break
        busy.append(idle.popleft())
        for array, value in zip(busy[-1].inputs, sample, strict=True):
            array[...] = value
        busy[-1].set_frame_index(index)
        busy[-1].process_frame_start_async()
        index += 1
    while busy:
        yield finish()
    if failure:
        raise failure
