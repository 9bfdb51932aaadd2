"""A log of when frames were started, computed and waited for, in TIDL's form."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from nnkiln.runtime.cores import Job
from nnkiln.support.errors import InputError
from nnkiln.support.stamps import check_replaceable

_log: tuple[Path, int] | None = None


def enable_time_stamps(
    file: str | os.PathLike[str] = "timestamp.log", num_frames: int = 32
) -> bool:
    """Start `file` afresh, and log to it each frame whose index is below `num_frames`."""
    global _log
    check_replaceable(Path(file), _is_log)
    try:
        Path(file).write_bytes(b"")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error
    _log = Path(file).absolute(), num_frames
    return True


def _is_log(path: Path) -> bool:
    with path.open("rb") as lines:
        return all(re.match(rb"\d+,EO\w+:\w+:\w+,\d+", line) for line in lines)


def wanted(frame: int) -> bool:
    return _log is not None and frame < _log[1]


def record(
    frame: int, started: tuple[int, int], waited: tuple[int, int], jobs: Sequence[Job]
) -> None:
    """Times are in nanoseconds, and the log's in microseconds."""
    events = [
        (f"EOP:{call}:{edge}", time, "")
        for call, times in (("PFSA", started), ("PFW", waited))
        for edge, time in zip(("Start", "End"), times, strict=True)
    ]
    for number, job in enumerate(jobs, 1):
        core = job.stage.core
        events.append((f"EO{number}:PFSA:Start", job.began, f",{core.kind.value},{core.index}"))
        events.append((f"EO{number}:PFW:End", job.ended, ""))
    assert _log
    with _log[0].open("a", encoding="utf-8") as file:
        file.writelines(f"{frame},{event},{time // 1000}{more}\n" for event, time, more in events)
