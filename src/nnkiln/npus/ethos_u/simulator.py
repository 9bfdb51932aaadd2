"""Execute an Ethos-U55 or U65 command stream, one whole operation after another.

It models values and addresses. It does not model time, so it cannot see a missing wait.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u import arithmetic, weights
from nnkiln.npus.ethos_u.stream import StreamError, read_commands, read_payload
from nnkiln.npus.ethos_u.stream.operations import (
    CONSTANTS,
    SHRAM,
    FeatureMap,
    Operation,
    Span,
    Transfer,
    accesses,
    decode,
)

_MOST_EFFORT = 2**37

Regions = Mapping[int, Array]


class Simulator:
    """One stream. Anything wrong with it, or not modelled, raises StreamError."""

    def __init__(self, payload: bytes) -> None:
        self.hardware, words = read_payload(payload)
        self._operations = [decode(command, self.hardware) for command in read_commands(words)]
        if sum(map(_effort, self._operations)) > _MOST_EFFORT:
            raise StreamError("is too much work to simulate")
        self._decoded: dict[bytes, Array] = {}
        self._arranged: dict[object, Array] = {}

    def run(self, regions: Sequence[Array]) -> None:
        """Work in `regions`, arrays of bytes of which the first holds the constants."""
        shram = np.zeros(self.hardware.shram_bytes // self.hardware.cores, np.uint8)
        memory = dict(enumerate(regions)) | {SHRAM: shram}
        self._check(memory)
        if not self._decoded:
            self._decoded = weights.decompress(self._weight_streams(memory))
        for operation in self._operations:
            if isinstance(operation, Transfer):
                _transfer(operation, memory)
            else:
                values = arithmetic.activate(operation, self._compute(operation, memory), shram)
                values = np.broadcast_to(values, operation.output.shape)
                for index, span in operation.output.pieces:
                    _view(span, memory)[...] = values[index].reshape(span.shape)

    def tables(self) -> set[tuple[int, int]]:
        """The start and end, in the constants, of each look-up table that it fetches."""
        moves = (each for each in self._operations if isinstance(each, Transfer))
        sources = (move.source for move in moves if move.destination.region == SHRAM)
        return {source.reach for source in sources if source.region == CONSTANTS}

    def _check(self, memory: Regions) -> None:
        for operation in self._operations:
            for span, written in accesses(operation):
                if written and span.region == CONSTANTS:
                    raise operation.command.error("writes to the constants")
                (low, high), size = span.reach, len(memory.get(span.region, ()))
                if low < 0 or high > size:
                    region = "the NPU's SHRAM" if span.region == SHRAM else f"region {span.region}"
                    raise operation.command.error(
                        f"{'writes' if written else 'reads'} bytes {low:,} to {high:,}, "
                        f"outside {region}, which has {size:,}"
                    )

    def _weight_streams(self, memory: Regions) -> list[bytes]:
        """Rehearse the transfers that prefetch weights, so that one child process decodes all."""
        copy = {region: values.copy() for region, values in memory.items()}
        streams = []
        for operation in self._operations:
            if isinstance(operation, Transfer):
                _transfer(operation, copy)
            else:
                streams += [_view(span, copy).tobytes() for span in operation.weights]
        return streams

    def _compute(self, operation: Operation, memory: Regions) -> Array:
        operands = [_load(operand, memory) for operand in operation.inputs]
        if operation.command.name == "ELEMENTWISE":
            return arithmetic.elementwise(operation, operands)
        if operation.command.name == "POOL":
            return arithmetic.pool(operation, operands[0])
        streams = [_view(span, memory).tobytes() for span in operation.weights]
        key = (operation.command.position, *streams)
        if key not in self._arranged:
            self._decoded |= weights.decompress(s for s in streams if s not in self._decoded)
            decoded = [self._decoded[stream] for stream in streams]
            self._arranged[key] = weights.arrange(operation, self.hardware, decoded)
        scales = [_view(span, memory) for span in operation.scales]
        records = weights.scale_records(operation, self.hardware, scales)
        return arithmetic.convolve(operation, operands[0], self._arranged[key], records)


simulator_for = lru_cache(maxsize=32)(Simulator)
"""A simulator keeps the weights that it has decoded, which is most of a first run's work."""


def _view(span: Span, memory: Regions) -> Array:
    return np.ndarray(span.shape, span.dtype, memory[span.region], span.offset, span.strides)


def _transfer(transfer: Transfer, memory: Regions) -> None:
    _view(transfer.destination, memory)[...] = _view(transfer.source, memory)


def _load(operand: FeatureMap, memory: Regions) -> Array:
    values = np.empty(operand.shape, np.int64)
    for index, span in operand.pieces:
        values[index] = _view(span, memory).reshape(*span.shape[:2], -1)
    return values - operand.zero_point


def _effort(operation: Operation | Transfer) -> int:
    """In multiplications within a matrix product, which are the cheapest thing that NumPy does."""
    if isinstance(operation, Transfer):
        return math.prod(operation.source.shape)
    (*pixels, outputs), inputs = operation.output.shape, operation.inputs[0].shape[2]
    each = (inputs + 8) * (outputs + 8) if operation.command.name == "CONV" else 16 * inputs
    return math.prod(pixels) * operation.window.rows.taps * operation.window.columns.taps * each
