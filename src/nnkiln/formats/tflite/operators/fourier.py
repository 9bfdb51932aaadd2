"""RFFT2D and the complex operators. A complex tensor is read as floats that end in an axis of 2."""

from __future__ import annotations

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.draft import Draft, Exporter, integers
from nnkiln.formats.tflite.layer import Imported, Importer, Layer
from nnkiln.formats.tflite.operators.movement import write_reshaping
from nnkiln.ir import Array, Node, Operator, Shape, Tensor
from nnkiln.ir.ops import Slice
from nnkiln.ir.ops.fourier import Magnitude, Spectrum, fourier_basis, has_fast_transform

_FLOAT, _COMPLEX = np.dtype(np.float32), np.dtype(np.complex64)


def read_transform(layer: Layer) -> Imported:
    source, lengths = layer.input(0), layer.integers(1, "lengths", most=2)
    if len(lengths) != 2 or len(source.shape) < 2:
        raise ValueError("it needs two lengths, and an input of at least two axes")
    if (lengths[0], source.shape[-2]) != (1, 1):
        raise UnsupportedError("over two axes")
    if not has_fast_transform(lengths[1]):
        raise UnsupportedError(f"of length {lengths[1]}")
    return Spectrum.of_rows(lengths[1], source.shape[-1], squeezed=True), (source,)


def _part(index: int) -> Importer:
    def read(layer: Layer) -> Imported:
        source = layer.input(0)
        return Slice.from_subscripts(source.shape, (..., index)), (source,)

    return Importer(read, (("complex64", "float32"),))


class _Chain:
    """Adds layers that each read the one before."""

    def __init__(self, draft: Draft, tensor: Tensor, name: str) -> None:
        self._draft, self.tensor, self._name, self._count = draft, tensor, name, 0

    def add(
        self,
        operator: str,
        *operands: Tensor,
        shape: Shape | None = None,
        dtype: np.dtype[np.generic] = _FLOAT,
        options: object = None,
    ) -> Tensor:
        self._count += 1
        shape = self.tensor.shape if shape is None else shape
        result = Tensor(f"{self._name}/{operator.lower()}{self._count}", shape, dtype)
        self._draft.add(operator, (self.tensor, *operands), (result,), options)
        self.tensor = result
        return result

    def reshape(self, *shape: int) -> None:
        lengths, options = self.integers(shape), schema.ReshapeOptionsT(newShape=list(shape))
        self.add("RESHAPE", lengths, shape=shape, dtype=self.tensor.dtype, options=options)

    def dense(self, matrix: Array, offsets: Array | None) -> None:
        bias = self.floats(np.zeros(len(matrix)) if offsets is None else offsets)
        shape, options = (self.tensor.shape[0], len(matrix)), schema.FullyConnectedOptionsT()
        self.add("FULLY_CONNECTED", self.floats(matrix), bias, shape=shape, options=options)

    def floats(self, values: Array) -> Tensor:
        self._count += 1
        name = f"{self._name}/factors{self._count}"
        return Tensor(name, values.shape, _FLOAT, data=values.astype(_FLOAT))

    def integers(self, values: object) -> Tensor:
        self._count += 1
        return integers(f"{self._name}/positions{self._count}", np.asarray(values))


def write_spectrum(draft: Draft, op: Spectrum, node: Node) -> None:
    """As the layers that `passes/spectra.py` joins again."""
    (signal, *divisors), width, bins = node.inputs, len(op.window), op.length // 2 + 1
    chain, samples = _Chain(draft, signal, node.name), signal.shape[-1]
    factors = op.window
    if signal.dtype != _FLOAT:
        chain.add("DEQUANTIZE" if signal.quantization else "CAST")
        factors = factors / (signal.scale if signal.quantization else 1)
    for divisor in divisors:
        chain.add("DIV", divisor, options=schema.DivOptionsT())
    # Frames are gathered in whole blocks, which keeps the table of positions short.
    block, batch, frames = (
        int(np.gcd.reduce([samples, width, op.hop])),
        signal.size // samples,
        op.frames(samples),
    )
    starts = np.arange(frames)[:, None] * (op.hop // block) + np.arange(width // block)
    chain.reshape(batch, samples // block, block)
    shape, options = (batch, *starts.shape, block), schema.GatherOptionsT(axis=1)
    chain.add("GATHER", chain.integers(starts), shape=shape, options=options)
    rows = batch * frames
    chain.reshape(rows, width)
    chain.add("MUL", chain.floats(factors), options=schema.MulOptionsT())
    if op.length.bit_count() == 1:
        chain.reshape(rows, 1, width)
        lengths = chain.integers((1, op.length))
        spectrum = chain.add("RFFT2D", lengths, shape=(rows, 1, bins), dtype=_COMPLEX)
        imaginary = chain.add("IMAG")
        chain.tensor = spectrum
        chain.add("REAL")
        pack = schema.PackOptionsT(valuesCount=2, axis=3)
        chain.add("PACK", imaginary, shape=(rows, 1, bins, 2), options=pack)
    else:
        chain.dense(fourier_basis(op.length, width), None)
    chain.reshape(rows, bins, 2)
    if len(op.bins) < bins:
        shape = (rows, len(op.bins), 2)
        chain.add("SLICE", *map(chain.integers, ((0, op.bins.start, 0), shape)), shape=shape)
    if op.power:
        _write_powers(chain, root=op.power == 1)
    if op.bands is not None:
        chain.dense(op.bands, op.offsets)
    write_reshaping(draft, chain.tensor, node.output)


def write_magnitude(draft: Draft, op: Magnitude, node: Node) -> None:
    chain = _Chain(draft, node.inputs[0], node.name)
    _write_powers(chain, root=True)
    write_reshaping(draft, chain.tensor, node.output)


def _write_powers(chain: _Chain, root: bool) -> None:
    shape = chain.add("SQUARE").shape[:-1]
    chain.add("SUM", chain.integers([len(shape)]), shape=shape, options=schema.ReducerOptionsT())
    if root:
        chain.add("SQRT")


IMPORTERS = {
    "RFFT2D": Importer(read_transform, (("float32", "complex64"),)),
    "COMPLEX_ABS": Importer(
        lambda layer: (Magnitude(), (layer.input(0),)), (("complex64", "float32"),)
    ),
    "REAL": _part(0),
    "IMAG": _part(1),
}
EXPORTERS: dict[type[Operator], Exporter] = {Spectrum: write_spectrum, Magnitude: write_magnitude}
