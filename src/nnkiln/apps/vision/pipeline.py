"""Frames in, outputs out: reading, resizing and inference overlap, and little is held."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np

from nnkiln.apps.samples.images import Placement
from nnkiln.apps.vision.feeding import Feeding
from nnkiln.apps.vision.sources import Frame
from nnkiln.ir import Array

Outputs = tuple[Array, ...]
Infer = Callable[[Iterable[Array]], Generator[Outputs, None, None]]
"""`process_frames`, given its build or device."""

_Prepared = tuple[Frame, Array, Placement]
_AS_IT_IS = Placement((1, 1), (0, 0))
_RESIZERS = 2


def run_frames(
    frames: Iterable[Frame], feeding: Feeding, infer: Infer
) -> Generator[tuple[Frame, Placement, Outputs], None, None]:
    under_way: deque[tuple[Frame, Placement]] = deque()

    def prepare(frame: Frame) -> _Prepared:
        if frame.source.kind == "samples":
            return frame, np.asarray(frame.content), _AS_IT_IS
        return frame, *feeding.feed(frame.content)

    def inputs(pool: ThreadPoolExecutor) -> Iterator[Array]:
        for future in _ahead(pool.submit(prepare, frame) for frame in frames):
            frame, stored, placement = future.result()
            under_way.append((frame, placement))
            yield stored

    with ThreadPoolExecutor(_RESIZERS) as pool, closing(infer(inputs(pool))) as results:
        for outputs in results:
            yield *under_way.popleft(), outputs


def _ahead(jobs: Iterable[Future[_Prepared]]) -> Iterator[Future[_Prepared]]:
    """Start a few jobs early. A camera is slow to give the next, so what is done goes out first."""
    started: deque[Future[_Prepared]] = deque()
    for job in jobs:
        started.append(job)
        while started and (len(started) > _RESIZERS or started[0].done()):
            yield started.popleft()
    yield from started
