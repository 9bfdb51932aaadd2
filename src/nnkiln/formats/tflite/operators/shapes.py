"""Operators whose value follows from shapes and constants alone."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from nnkiln.formats.limits import MAX_FOLDED_ELEMENTS, check_limit
from nnkiln.formats.tflite.draft import Exporter
from nnkiln.formats.tflite.layer import MOVABLE, Imported, Importer, Layer, alike
from nnkiln.ir import Operator, Shape
from nnkiln.ir.ops import Constant
from nnkiln.ir.ops.functions import EVERY_TYPE, WHOLE


def _shape(layer: Layer) -> Shape:
    return layer.tensor(layer.input_index(0)).shape


def read_shape(layer: Layer) -> Imported:
    return Constant(np.array(_shape(layer), np.int64)), ()


def read_rank(layer: Layer) -> Imported:
    return Constant(np.array(len(_shape(layer)))), ()


def read_zeros_like(layer: Layer) -> Imported:
    """As in the reference, it is the stored values that are 0, whatever the zero point."""
    return Constant(np.broadcast_to(np.zeros((), layer.output.dtype), _shape(layer))), ()


def read_broadcast_args(layer: Layer) -> Imported:
    shapes = [layer.integers(position, "shapes") for position in (0, 1)]
    rank = max(map(len, shapes))
    left, right = np.array([(1,) * (rank - len(shape)) + shape for shape in shapes], np.int64)
    if ((left != right) & (left != 1) & (right != 1)).any():
        raise ValueError(f"shapes {shapes[0]} and {shapes[1]} cannot be broadcast together")
    return Constant(np.where(left == 1, right, left)), ()


def read_range(layer: Layer) -> Imported:
    dtype, bounds = layer.output.dtype, [layer.constant(n, "bounds") for n in range(3)]
    if any(bound.size != 1 or bound.dtype != dtype for bound in bounds):
        raise ValueError(f"each of its bounds must be one {dtype}")
    start, limit, step = (np.asarray(bound.data).item() for bound in bounds)
    if not (step and 0 <= (limit - start) / step < math.inf):
        raise ValueError(f"steps of {step} do not lead from {start} to {limit}")
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            count = math.ceil(min(float(np.float32(limit - start) / np.float32(step)), 2**62))
    else:
        count = -((start - limit) // step)
    check_limit(count, MAX_FOLDED_ELEMENTS, "values in a range")
    # Floats are stepped by repeated addition, as in the reference.
    steps = np.full(count, step, dtype)
    steps[:1] = start
    return Constant(steps.cumsum(dtype=dtype)), ()


IMPORTERS = {
    "BROADCAST_ARGS": Importer(read_broadcast_args, alike(*WHOLE)),
    "RANGE": Importer(read_range, alike("float32", *WHOLE)),
    "RANK": Importer(read_rank, tuple(product(EVERY_TYPE, ["int32"]))),
    "SHAPE": Importer(read_shape, tuple(product(EVERY_TYPE, WHOLE))),
    "ZEROS_LIKE": Importer(read_zeros_like, MOVABLE),
}
EXPORTERS: dict[type[Operator], Exporter] = {}
