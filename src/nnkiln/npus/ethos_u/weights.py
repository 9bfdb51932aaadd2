"""Recover a convolution's weights, biases and multipliers from the streams that the NPU reads."""

from __future__ import annotations

import io
import subprocess
import sys
from collections.abc import Iterable, Iterator
from importlib import resources
from itertools import product

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u.installed import require_vela
from nnkiln.npus.ethos_u.stream import Hardware, StreamError
from nnkiln.npus.ethos_u.stream.operations import Operation

_SECONDS = 60
_INPUT_GROUP = 8
_RECORD_BYTES = 10


def decompress(streams: Iterable[bytes]) -> dict[bytes, Array]:
    """Give each stream's weights, in the order in which the NPU takes them."""
    distinct = list(dict.fromkeys(streams))
    if not distinct:
        return {}
    require_vela()
    records = b"".join(len(stream).to_bytes(4, "little") + stream for stream in distinct)
    with resources.as_file(resources.files(__package__) / "decoder.py") as script:
        try:
            done = subprocess.run(
                [sys.executable, "-P", script],
                input=records,
                capture_output=True,
                timeout=_SECONDS,
                check=True,
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired):
            raise StreamError("points at weights that cannot be decoded") from None
    reply = io.BytesIO(done.stdout)
    return {
        stream: np.frombuffer(reply.read(int.from_bytes(reply.read(4), "little")), np.int16)
        for stream in distinct
    }


def arrange(operation: Operation, hardware: Hardware, streams: list[Array]) -> Array:
    """Give (row, column, input channel, output channel). The cores take channels in turn."""
    command, window, image = operation.command, operation.window, operation.inputs[0]
    inputs, outputs = image.shape[2] if command.name == "CONV" else 1, operation.output.shape[2]
    taps = window.rows.taps * window.columns.taps
    if taps * inputs * outputs > sum(stream.size for stream in streams):
        raise command.error("has too few weights")
    weights = np.zeros((taps, inputs, outputs))
    for core, stream in enumerate(streams):
        own = weights[:, :, core :: hardware.cores]
        block = (command["OFM_BLK_DEPTH"] + hardware.cores - core) // hardware.cores
        position = 0
        for slots in _slots(operation, inputs, own.shape[2], max(block, 1), hardware):
            tap, source, channel = np.broadcast_arrays(*slots)
            values, position = stream[position : position + tap.size], position + tap.size
            if values.size < tap.size:
                raise command.error("has too few weights")
            real = (tap >= 0) & (source < inputs) & (channel < own.shape[2])
            own[tap[real], source[real], channel[real]] = values.reshape(tap.shape)[real]
    return weights.reshape(window.rows.taps, window.columns.taps, inputs, outputs)


def _slots(
    operation: Operation, inputs: int, outputs: int, block: int, hardware: Hardware
) -> Iterator[tuple[Array, Array, Array]]:
    """Each weight's tap (-1 for padding), input and output, a block and a sub-kernel at a time.

    The axes are: groups of inputs, groups of outputs, taps, further groups of inputs, the outputs
    of a group, and the inputs of a group.
    """
    command, rows, columns = operation.command, operation.window.rows, operation.window.columns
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
        yield tap, first_input + outer + inner + source, first_output + groups + channel


def scale_records(operation: Operation, hardware: Hardware, streams: list[Array]) -> Array:
    """Give each channel's bias (40 bits, signed), multiplier (32) and shift (6), as three rows."""
    records = np.zeros((operation.output.shape[2], _RECORD_BYTES), np.int64)
    for core, stream in enumerate(streams):
        own = records[core :: hardware.cores]
        if stream.size < own.size:
            raise operation.command.error("has too few biases")
        own[...] = stream[: own.size].reshape(own.shape)
    places = 1 << 8 * np.arange(5, dtype=np.int64)
    bias = (records[:, :5] @ places) << 24 >> 24
    return np.stack([bias, records[:, 5:9] @ places[:4], records[:, 9] & 63])
