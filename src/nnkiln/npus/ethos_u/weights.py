"""Recover a convolution's weights, biases and multipliers from the streams that the NPU reads."""

from __future__ import annotations

import io
import subprocess
import sys
from collections.abc import Iterable
from importlib import resources

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u.installed import require_vela
from nnkiln.npus.ethos_u.stream import StreamError
from nnkiln.npus.ethos_u.stream.memory import signed
from nnkiln.npus.ethos_u.stream.operations import Operation
from nnkiln.npus.ethos_u.weight_order import u55_slots, u85_blocks, u85_slots

_SECONDS = 60
_FAST_HEADER = 32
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


def is_fast(operation: Operation) -> bool:
    """Whether its weights are in the U85's fast format, which needs no `decompress`."""
    return operation.command.hardware.u85 and bool(operation.command.bits("WEIGHT_FORMAT", 0))


def unpack_fast(operation: Operation, stream: bytes) -> list[Array]:
    """After a header, weights are bytes, or indices of two or four bits into a palette."""
    header = int.from_bytes(stream[:_FAST_HEADER], "little")
    body = np.frombuffer(stream, np.uint8)[_FAST_HEADER:]
    if header & 1:
        weights = body.view(np.int8).astype(np.int16) - signed(header >> 104 & 0xFF, 8)
    else:
        folded = np.array([header >> 112 + 9 * entry & 0x1FF for entry in range(16)], np.int16)
        palette, bits = np.where(folded & 1, -(folded >> 1), folded >> 1), 2 if header & 2 else 4
        weights = palette[body[:, None] >> np.arange(0, 8, bits) & 2**bits - 1].ravel()
    count = operation.command.hardware.decoders
    run = u85_blocks(operation).interleaved(count)
    runs = weights[: weights.size - weights.size % (count * run)].reshape(-1, count, run)
    return [runs[:, number].ravel() for number in range(count)]


def arrange(operation: Operation, streams: list[Array]) -> Array:
    """Give (row, column, input channel, output channel)."""
    command, window, image = operation.command, operation.window, operation.inputs[0]
    inputs, outputs = image.shape[2] if command.name == "CONV" else 1, operation.shape[2]
    taps = window.rows.taps * window.columns.taps
    if taps * inputs * outputs > sum(stream.size for stream in streams):
        raise command.error("has too few weights")
    weights = np.zeros((taps, inputs, outputs))
    order = u85_slots if command.hardware.u85 else u55_slots
    for number, stream in enumerate(streams):
        position = 0
        for slots in order(operation, inputs, number):
            tap, source, channel = np.broadcast_arrays(*slots)
            values, position = stream[position : position + tap.size], position + tap.size
            if values.size < tap.size:
                raise command.error("has too few weights")
            real = (tap >= 0) & (source < inputs) & (channel < outputs)
            weights[tap[real], source[real], channel[real]] = values.reshape(tap.shape)[real]
    return weights.reshape(window.rows.taps, window.columns.taps, inputs, outputs)


def scale_records(operation: Operation, streams: list[Array]) -> Array:
    """Give each channel's signed bias, multiplier and shift, as three rows."""
    command = operation.command
    records = np.zeros((operation.shape[2], _RECORD_BYTES), np.int64)
    for core, stream in enumerate(streams):
        own = records[core :: command.hardware.cores]
        if stream.size < own.size:
            raise command.error("has too few biases")
        own[...] = stream[: own.size].reshape(own.shape)
    bias_bytes, shift_at = 5, 9
    if command.hardware.u85:
        bias_bytes, shift_at = 6 if command.bits("ACC_FORMAT", 0, 2) else 4, 8
    places, spare = 1 << 8 * np.arange(6, dtype=np.int64), 64 - 8 * bias_bytes
    bias = (records[:, :bias_bytes] @ places[:bias_bytes]) << spare >> spare
    multipliers = records[:, bias_bytes:shift_at] @ places[: shift_at - bias_bytes]
    return np.stack([bias, multipliers, records[:, shift_at] & 63])
