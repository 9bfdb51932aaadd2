"""The order in which each generation of the Ethos-U takes a convolution's weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u.stream.operations import Operation

Slots = Iterator[tuple[Array, Array, Array]]
"""Each weight's tap (-1 for padding), input and output, in pieces whose arrays broadcast."""

_INPUT_GROUP = 8
_DEALT = 4
"""The U85 deals output channels to its streams so many at a time."""
_MICROBLOCK_AREAS = (1, 2, 4, 4, 8, 16)


def u55_slots(operation: Operation, inputs: int, core: int) -> Slots:
    """A block and a sub-kernel at a time.

    The axes are: groups of inputs, groups of outputs, taps, further groups of inputs, the outputs
    of a group, and the inputs of a group.
    """
    command, rows, columns = operation.command, operation.window.rows, operation.window.columns
    hardware = command.hardware
    outputs = len(range(core, operation.shape[2], hardware.cores))
    block = max((command["OFM_BLK_DEPTH"] + hardware.cores - core) // hardware.cores, 1)
    depthwise, narrow = command.name == "DEPTHWISE", operation.inputs[0].dtype.itemsize == 1
    part_kernel = bool(command.bits("KERNEL_STRIDE", 2))
    input_block = 32 if narrow and not part_kernel else 16
    output_group = 4 if hardware.macs == 32 else 8
    tap_multiple = (4 if narrow else 2) if part_kernel else 4 if depthwise else 1
    side = 4 if command.bits("KERNEL_STRIDE", 5) else 8
    height, width = side // rows.dilation, side // columns.dilation
    numbers = np.arange(rows.taps * columns.taps).reshape(rows.taps, columns.taps)
    for first_output, first_input, top, left in product(
        range(0, outputs, block),
        range(0, inputs, input_block),
        range(0, rows.taps, height),
        range(0, columns.taps, width),
    ):
        taps = numbers[top : top + height, left : left + width].ravel()
        taps = np.append(taps, np.full(-taps.size % tap_multiple, -1))
        across = np.arange(0, min(input_block, inputs - first_input), _INPUT_GROUP)
        within = np.arange(0, input_block, _INPUT_GROUP)
        outer, groups, tap, inner, channel, source = np.ix_(
            across if part_kernel else across[:1],
            np.arange(0, min(block, outputs - first_output), output_group),
            taps,
            within[:1] if part_kernel or depthwise else within,
            np.arange(output_group),
            np.arange(1 if depthwise else _INPUT_GROUP),
        )
        own = first_output + groups + channel
        yield tap, first_input + outer + inner + source, own * hardware.cores + core


@dataclass(frozen=True)
class U85Blocks:
    outputs: int
    """The depth of a microblock."""
    input_block: int
    input_microblock: int
    input_group: int
    tap_multiple: int
    empty_taps: int = 0
    """These follow each multiple."""

    def interleaved(self, streams: int) -> int:
        """How many weights of one stream come together, where the fast format has all in one."""
        return self.outputs * self.input_microblock * self.tap_multiple // streams


def u85_blocks(operation: Operation) -> U85Blocks:
    command, macs = operation.command, operation.command.hardware.macs
    narrow, sparse = operation.inputs[0].dtype.itemsize == 1, command.bits("WEIGHT_FORMAT", 4)
    areas = _MICROBLOCK_AREAS[command.bits("ACC_FORMAT", 8, 3) :]
    outputs, group = macs // 8 // areas[0] if areas else 0, 16 if sparse else _INPUT_GROUP
    if outputs < _DEALT * command.hardware.decoders:
        raise command.error("has a microblock that this NPU lacks")
    if operation.mode == "DEPTHWISE":
        return U85Blocks(
            outputs, 1, 1, 1, 10, 0 if narrow and macs <= 256 else 2 if macs <= 512 else 6
        )
    if command.bits("KERNEL_STRIDE", 2):
        depth = 16 if narrow or sparse else 8
        return U85Blocks(outputs, 16, depth, group, 5 if narrow and not sparse else 10)
    depth = 128 if sparse and narrow else 32 if macs <= 256 and outputs == 16 and not sparse else 64
    return U85Blocks(outputs, depth, depth, group, 1)


def u85_slots(operation: Operation, inputs: int, stream: int) -> Slots:
    """A block and a sub-kernel at a time. Every second output block takes its inputs backwards.

    The axes are: input microblocks, output microblocks, taps, groups of inputs, this stream's fours
    of outputs, the outputs of a four, and the inputs of a group.
    """
    command, blocks, outputs = operation.command, u85_blocks(operation), operation.shape[2]
    block, kernels = command["OFM_BLK_DEPTH"] + 1, list(_u85_taps(operation, blocks))
    for number, first_output in enumerate(range(0, outputs, block)):
        starts = range(0, inputs, blocks.input_block)[:: -1 if number % 2 else 1]
        for first_input, taps in product(starts, kernels):
            outer, micro, tap, inner, four, channel, source = np.ix_(
                np.arange(
                    0, min(blocks.input_block, inputs - first_input), blocks.input_microblock
                ),
                np.arange(0, min(block, outputs - first_output), blocks.outputs),
                taps,
                np.arange(0, blocks.input_microblock, blocks.input_group),
                np.arange(stream * _DEALT, blocks.outputs, _DEALT * command.hardware.decoders),
                np.arange(_DEALT),
                np.arange(blocks.input_group),
            )
            yield tap, first_input + outer + inner + source, first_output + micro + four + channel


def _u85_taps(operation: Operation, blocks: U85Blocks) -> Iterator[Array]:
    """Each sub-kernel's taps, a phase of the stride at a time, every second row backwards."""
    rows, columns = operation.window.rows, operation.window.columns
    numbers = np.arange(rows.taps * columns.taps).reshape(rows.taps, columns.taps)
    height, width = 8 // rows.dilation, 8 // columns.dilation
    down, across = (rows.stride, columns.stride) if blocks.tap_multiple > 1 else (1, 1)
    for left, top in product(range(0, columns.taps, width), range(0, rows.taps, height)):
        kernel = numbers[top : top + height, left : left + width]
        taps = [
            tap
            for y, x in product(range(down), range(across))
            for number, row in enumerate(kernel[y::down, x::across])
            for tap in (row[::-1] if number % 2 else row)
        ]
        runs = np.reshape(
            taps + [-1] * (-len(taps) % blocks.tap_multiple), (-1, blocks.tap_multiple)
        )
        yield np.pad(runs, ((0, 0), (0, blocks.empty_taps)), constant_values=-1).ravel()
