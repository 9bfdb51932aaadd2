"""Execute an Ethos-U's command stream, one whole operation after another.

It models values and addresses. It does not model time, so it cannot see a missing wait.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from nnkiln.ir import Array
from nnkiln.npus.ethos_u import arithmetic, weights
from nnkiln.npus.ethos_u.activation import activate
from nnkiln.npus.ethos_u.scaling import Scale, rounding_of, scale_of
from nnkiln.npus.ethos_u.stream import StreamError, read_commands, read_payload
from nnkiln.npus.ethos_u.stream.memory import CONSTANTS, SHRAM, FeatureMap, Span, Transfer
from nnkiln.npus.ethos_u.stream.operations import Operation, accesses, decode

_MOST_EFFORT = 2**37

Regions = Mapping[int, Array]


@dataclass
class _State:
    memory: Regions
    chains: dict[int, Array] = field(default_factory=dict)
    sums: Array | None = None
    """The last operation's, before their bias and scale."""


class Simulator:
    """One stream. Anything wrong with it, or not modelled, raises StreamError."""

    def __init__(self, payload: bytes) -> None:
        self.hardware, words = read_payload(payload)
        self._operations = [decode(command) for command in read_commands(words, self.hardware)]
        self._checked_sizes: dict[int, int] = {}
        self._decoded: dict[bytes, Array] = {}
        self._arranged: dict[object, Array] = {}

    def run(self, regions: Sequence[Array]) -> None:
        """Work in `regions`, arrays of bytes of which the first holds the constants."""
        shram = np.zeros(self.hardware.shram_bytes, np.uint8)
        memory = dict(enumerate(regions)) | {SHRAM: shram}
        sizes = {region: values.size for region, values in memory.items()}
        if sizes != self._checked_sizes:
            self._check(memory)
            self._checked_sizes = sizes
        if not self._decoded:
            self._decoded = weights.decompress(self._weight_streams(memory))
        state = _State(memory)
        for operation in self._operations:
            if isinstance(operation, Transfer):
                _transfer(operation, memory)
            else:
                _store(
                    operation, activate(operation, self._compute(operation, state), shram), state
                )

    def tables(self) -> set[tuple[int, int]]:
        """The start and end, in the constants, of each look-up table that it fetches."""
        moves = (each for each in self._operations if isinstance(each, Transfer))
        sources = (move.source for move in moves if move.destination.region == SHRAM)
        return {source.reach for source in sources if source.region == CONSTANTS}

    def _check(self, memory: Regions) -> None:
        if sum(map(_effort, self._operations)) > _MOST_EFFORT:
            raise StreamError("is too much work to simulate")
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
                if operation.indices is None:
                    _transfer(operation, copy)
            elif operation.weights and not weights.is_fast(operation):
                streams += [_view(span, copy).tobytes() for span in operation.weights]
        return streams

    def _compute(self, operation: Operation, state: _State) -> Array:
        command, operands = (
            operation.command,
            [_load(operation, each, state) for each in operation.inputs],
        )
        if command.name == "ELEMENTWISE":
            return arithmetic.elementwise(operation, operands)
        if command.name == "RESIZE":
            return arithmetic.resize(operation, operands[0])
        sums, unscaled = np.zeros(operation.shape, np.int64), True
        if operation.mode == "MATMUL":
            sums = arithmetic.convolve(operation, operands[0], operands[1].swapaxes(1, 2)[None])
        elif operation.weights:
            sums = arithmetic.convolve(operation, operands[0], self._weights(operation, state))
        elif operands:
            sums, unscaled = arithmetic.pool(operation, operands[0])
        if operation.addend or operation.resumes:
            sums = _resumed(operation, sums, state)
        state.sums = sums
        if not unscaled:
            return sums
        scale = scale_of(command) if command.bits("OFM_PRECISION", 8) else None
        if not operation.scales:
            return (scale or scale_of(command))(sums)
        streams = [_view(span, state.memory) for span in operation.scales]
        bias, multipliers, shifts = weights.scale_records(operation, streams)
        return (scale or Scale(multipliers, shifts, rounding_of(command)))(sums + bias)

    def _weights(self, operation: Operation, state: _State) -> Array:
        streams = [_view(span, state.memory).tobytes() for span in operation.weights]
        key = (operation.command.position, *streams)
        if key not in self._arranged:
            if weights.is_fast(operation):
                decoded = weights.unpack_fast(operation, streams[0])
            else:
                self._decoded |= weights.decompress(s for s in streams if s not in self._decoded)
                decoded = [self._decoded[stream] for stream in streams]
            self._arranged[key] = weights.arrange(operation, decoded)
        return self._arranged[key]


simulator_for = lru_cache(maxsize=32)(Simulator)
"""A simulator keeps the weights that it has decoded, which is most of a first run's work."""


def _view(span: Span, memory: Regions) -> Array:
    return np.ndarray(span.shape, span.dtype, memory[span.region], span.offset, span.strides)


def _transfer(transfer: Transfer, memory: Regions) -> None:
    source, destination = _view(transfer.source, memory), _view(transfer.destination, memory)
    if transfer.indices is None:
        destination[...] = source
        return
    rows = _view(transfer.indices, memory)
    if not 0 <= rows.min() <= rows.max() < (destination if transfer.scatters else source).shape[1]:
        raise transfer.command.error("meets an index that is out of range")
    chosen = (np.arange(len(rows))[:, None], rows)
    if transfer.scatters:
        destination[chosen] = source
    else:
        destination[...] = source[chosen]


def _load(operation: Operation, operand: FeatureMap, state: _State) -> Array:
    values = np.full(operand.shape, operand.scalar or 0, np.int64)
    if operand.chain is not None:
        values = state.chains.get(operand.chain, values[:0])
        if values.shape != operand.shape:
            raise operation.command.error("reads a chain that holds no such tensor")
    for index, span in operand.pieces:
        values[index] = _view(span, state.memory).reshape(*span.shape[:2], -1)
    return values - operand.zero_point


def _store(operation: Operation, values: Array, state: _State) -> None:
    command, output = operation.command, operation.output
    values = np.broadcast_to(values, operation.shape)
    if command.hardware.u85 and (reversed_axis := command.bits("OFM_PRECISION", 9, 2)):
        values = np.flip(values, reversed_axis - 1)
    values = values.transpose(operation.axes)
    if output.chain is not None:
        state.chains[output.chain] = values.astype(np.int64)
    for index, span in output.pieces:
        _view(span, state.memory)[...] = values[index].reshape(span.shape)


def _resumed(operation: Operation, sums: Array, state: _State) -> Array:
    """The U85 computes a large kernel in several operations."""
    earlier = _load(operation, operation.addend, state) if operation.addend else state.sums
    if (
        earlier is None
        or earlier.shape != sums.shape
        or operation.mode in ("AVERAGE", "ARGMAX_X", "ARGMAX_Y")
    ):
        raise operation.command.error("resumes sums in a way that the simulator does not model")
    combine = {"MAX": np.maximum, "MIN": np.minimum}.get(operation.mode, np.add)
    return np.asarray(combine(earlier, sums))


def _effort(operation: Operation | Transfer) -> int:
    """In multiplications within a matrix product, which are the cheapest thing that NumPy does."""
    if isinstance(operation, Transfer):
        return math.prod(operation.source.shape)
    *pixels, outputs = operation.shape
    inputs = operation.inputs[0].shape[2] if operation.inputs else outputs
    each = (inputs + 8) * (outputs + 8) if operation.command.name == "CONV" else 16 * inputs
    return math.prod(pixels) * operation.window.rows.taps * operation.window.columns.taps * each
