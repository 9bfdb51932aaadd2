"""Put TFLite Micro's own constants in a job, where Vela rounds them otherwise.

The operations stay as they are. Each correction is checked with the rest of the job.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nnkiln.ir import Array, Node
from nnkiln.ir.ops import Mul, Softmax, WeightedSum
from nnkiln.ir.ops.requantization import split_scale
from nnkiln.ir.ops.softmax import int16_tables
from nnkiln.npus.ethos_u.job import EthosU
from nnkiln.npus.ethos_u.simulator import simulator_for

_SET_OUTPUT_SCALE = 0x4024
_NEAR = 2
"""Two roundings of one interpolated table differ by no more."""


def stored_tables(job: EthosU) -> dict[int, bytes]:
    """Its look-up tables, by their offsets in its constants."""
    spans = simulator_for(job.payload).tables()
    return {start: job.constants[start:end] for start, end in spans}


def corrected(job: EthosU, layers: Sequence[Node], tables: Mapping[bytes, bytes]) -> EthosU:
    """`tables` has the exact table for each of Vela's 8-bit ones that is known to be wrong."""
    constants = bytearray(job.constants)
    softmax = any(isinstance(n.op, Softmax) and n.inputs[0].dtype == np.int16 for n in layers)
    for start, table in stored_tables(job).items():
        exact = tables.get(table) or _nearby(table, int16_tables() if softmax else ())
        constants[start : start + len(table)] = exact
    for wrong, right in dict(_multipliers(layers)).items():
        constants = constants.replace(wrong, right)
    return replace(job, constants=bytes(constants), payload=_with_exact_products(job, layers))


def _with_exact_products(job: EthosU, layers: Sequence[Node]) -> bytes:
    """Vela works a MUL's multiplier out in float32, and sets it with a command of two words."""
    exact = {}
    for node in layers:
        if isinstance(node.op, Mul) and node.op.requantization:
            left, right, result = (np.float32(t.scale) for t in (*node.inputs, node.output))
            multiplier, shift = split_scale(float(left * right / result))
            if (shift,) == node.op.requantization.shifts:
                exact[31 - shift, multiplier] = node.op.requantization.multipliers[0]
    words = np.frombuffer(job.payload, "<u4").tolist()
    for position, (command, value) in enumerate(pairwise(words), 1):
        if command & 0xFFFF == _SET_OUTPUT_SCALE:
            words[position] = exact.get((command >> 16 & 63, value), value)
    return np.array(words, "<u4").tobytes()


def _nearby(stored: bytes, tables: Iterable[Array]) -> bytes:
    """Vela samples softmax's functions in double, and TFLite Micro in float."""
    found = np.frombuffer(stored, "<i2").astype(np.int32)
    for table in tables:
        # Each entry is a value, and the rise from there to the next.
        exact = np.stack([table[:-1], np.diff(table)], 1).ravel().astype("<i2")
        if exact.size == found.size and np.abs(found - exact).max() <= _NEAR:
            return exact.tobytes()
    return stored


def _multipliers(layers: Sequence[Node]) -> Iterator[tuple[bytes, bytes]]:
    """Vela may round a lone weight scale times the input's scale to float32."""
    pairs = []
    for node in layers:
        if isinstance(node.op, WeightedSum) and node.op.requantization:
            scaling, (source, weights, *_) = node.op.requantization, node.inputs
            if weights.quantization and len(weights.quantization.scales) == 1:
                product = float(np.float32(source.scale * weights.scale))
                vela = split_scale(product / node.output.scale)
                pairs.append((vela, (scaling.multipliers[0], scaling.shifts[0])))
    exact = {right for _, right in pairs}
    return ((_record(*wrong), _record(*right)) for wrong, right in pairs if wrong not in exact)


def _record(multiplier: int, shift: int) -> bytes:
    """The end of a channel's record, after its bias."""
    return multiplier.to_bytes(4, "little", signed=True) + bytes([31 - shift])
