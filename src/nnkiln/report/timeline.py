"""Read a log of time stamps, and lay it out as a lane for each core."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from nnkiln.support.errors import InputError
from nnkiln.support.loading import read_text

_MOST_BYTES = 4 << 20
_DEVICE_TYPES = {"0": "CPU", "1": "EVE", "2": "OPENCL"}
_STAMP = re.compile(r"\d+,\w+:\w+:(Start|End),\d+", re.ASCII)
_APPLICATION = "Application"


@dataclass(frozen=True)
class Bar:
    frame: int
    activity: str
    start: int
    stop: int
    """In microseconds from the log's first stamp."""


def read_timeline(path: Path) -> dict[str, list[Bar]]:
    """The application's starts and waits, then what each core computed."""
    times: dict[tuple[int, str], int] = {}
    cores: dict[tuple[int, str], str] = {}
    for number, row in enumerate(read_text(path, _MOST_BYTES).splitlines(), 1):
        match [cell.strip() for cell in row.split(",")]:
            case [index, event, time, *device] if _STAMP.fullmatch(f"{index},{event},{time}"):
                times[int(index), event] = int(time)
                if len(device) > 1 and device[0] in _DEVICE_TYPES:
                    core = _DEVICE_TYPES[device[0]] + device[1]
                    cores[int(index), event.partition(":")[0]] = core
            case cells if any(cells):
                raise InputError(
                    f"{path}, line {number}: this is not a time stamp",
                    "Lines are like 0,EO1:PFSA:Start,1234. enable_time_stamps writes them.",
                )
    origin, lanes = min(times.values(), default=0), dict[str, list[Bar]]()

    def add(lane: str, frame: int, activity: str, start: str, stop: str) -> None:
        if (frame, start) in times and (frame, stop) in times:
            bar = Bar(frame, activity, times[frame, start] - origin, times[frame, stop] - origin)
            lanes.setdefault(lane, []).append(bar)

    for frame in sorted({frame for frame, _ in times}):
        add(_APPLICATION, frame, "start", "EOP:PFSA:Start", "EOP:PFSA:End")
        add(_APPLICATION, frame, "wait", "EOP:PFW:Start", "EOP:PFW:End")
    for (frame, stage), core in sorted(cores.items(), key=lambda item: item[1]):
        add(core, frame, stage, f"{stage}:PFSA:Start", f"{stage}:PFW:End")
    if not lanes:
        raise InputError(f"{path} has no time stamps of a whole frame")
    return lanes
