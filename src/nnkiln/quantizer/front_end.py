"""Find a signal's front end: a Fourier transform and the fixed steps round it, up to the features.

Its values span far more than 16 bits can, before the logarithm, so it stays in floats.
"""

from __future__ import annotations

import numpy as np

from nnkiln.ir import Array, Graph, Node, ops

_LEAST_DFT, _LEAST_DCT = 32, 8
"""The fewest points by which a transform that is written as a matrix can be recognised."""
_LOBE = 3
"""The bins, to each side, over which a window spreads one frequency."""


def find_front_end(graph: Graph) -> set[Node]:
    """The transforms, and the nodes before and after them that no trained layer feeds."""
    trained: set[Node] = set()
    transforms: set[Node] = set()
    after: set[Node] = set()
    for node in graph.nodes:
        writers = {graph.producers.get(tensor) for tensor in node.inputs}
        rows, fed = _weights(node), bool(writers & trained)
        if node.op.traits.spectral or (rows is not None and _are_sinusoids(rows, _LEAST_DFT)):
            transforms.add(node)
        elif node.op.macs(node):
            fed |= rows is None or not (writers & after and _is_fixed(rows))
        if fed:
            trained.add(node)
        elif node in transforms or writers & after:
            after.add(node)
    found = transforms | after
    for node in reversed(graph.nodes):
        readers = {reader for t in node.outputs for reader in graph.consumers.get(t, ())}
        if readers & found and node not in trained:
            found.add(node)
    return found


def _weights(node: Node) -> Array | None:
    """A constant matrix by which the node multiplies, with a row for each output channel."""
    if isinstance(node.op, ops.WeightedSum) and (data := node.inputs[1].data) is not None:
        channels = np.moveaxis(data, node.op.channel_axis, 0)
        return channels.reshape(len(channels), -1)
    if isinstance(node.op, ops.BatchMatMul):
        for side, tensor in enumerate(node.inputs):
            if (data := tensor.data) is not None:
                rows = data.swapaxes(-1, -2) if node.op.transposed[side] != side else data
                return rows.reshape(-1, rows.shape[-1])
    return None


def _is_fixed(rows: Array) -> bool:
    """A filter bank has no negative weight and is mostly zeros. A DCT's rows are cosines."""
    bank = rows.min() >= 0 and np.count_nonzero(rows) <= rows.size / 2
    return bool(bank) or _are_sinusoids(rows, _LEAST_DCT)


def _are_sinusoids(rows: Array, least: int) -> bool:
    """Whether nearly all of each row's energy lies round one frequency, and these differ."""
    if rows.shape[1] < least or len(rows) < least // 4:
        return False
    some = rows[:: -(-len(rows) // 32) | 1].astype(np.float64)
    some = some[np.abs(some).max(1) > 1e-6 * np.abs(some).max()]
    # Mirrored, a DCT's half periods are whole ones.
    for signals in (some, np.hstack([some, some[:, ::-1]])):
        energy = np.abs(np.fft.rfft(signals)) ** 2
        peaks = energy.argmax(1)[:, None]
        near = np.abs(np.arange(energy.shape[1]) - peaks) <= min(_LOBE, energy.shape[1] // 8)
        pure = ((energy * near).sum(1) > 0.9 * energy.sum(1)).all()
        if pure and len(np.unique(peaks)) > max(len(some) / 4, 1):
            return True
    return False
