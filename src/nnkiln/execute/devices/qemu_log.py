"""Counting instructions from QEMU's log of the blocks that it translates and runs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from nnkiln.execute.devices.device import Cost, Measurement
from nnkiln.execute.devices.image import Image

_RUNS = re.compile(rb"Trace \d+: \S+ \[\w+/(\w+)/")
_LISTS = re.compile(rb"0x(\w+):\s+(\w+)")


def logging_options(image: Image, path: str) -> list[str]:
    """Only the model's own code is logged."""
    ranges = ",".join(f"{span.start:#x}+{len(span):#x}" for span in image.code)
    return ["-d", "in_asm,exec,nochain", "-dfilter", ranges, "-D", path]


def count_log(lines: Iterable[bytes], image: Image, steps: int) -> Measurement:
    """A block is listed just before it first runs. A step lasts until its caller goes on."""
    blocks: dict[int, tuple[int, int]] = {}
    counts = Counter[int | None]()
    step, step_return, following, listed, listed_end = None, 0, 0, 0, 0
    for line in lines:
        if found := _RUNS.match(line):
            address = int(found[1], 16)
            if listed:
                blocks[address], listed = (listed, listed_end), 0
            if address == step_return:
                step = None
            if step is None and address in image.entries:
                step, step_return = image.entries[address], following
            instructions, following = blocks[address]
            counts[step] += instructions
        elif found := _LISTS.match(line):
            listed, listed_end = listed + 1, int(found[1], 16) + len(found[2]) // 2
    return Measurement(tuple(Cost(counts[index]) for index in range(steps)), Cost(counts[None]))
