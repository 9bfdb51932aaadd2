"""SLICE and STRIDED_SLICE."""

from __future__ import annotations

from dataclasses import replace

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tflite.draft import Draft, Exporter, integers
from nnkiln.formats.tflite.layer import MOVABLE, Imported, Importer, Layer
from nnkiln.formats.tflite.operators.movement import write_reshaping
from nnkiln.ir import Node, Operator
from nnkiln.ir.ops import Slice
from nnkiln.ir.ops.movement import Subscript

_TO_THE_END = -1


def read_slice(layer: Layer) -> Imported:
    source = layer.input(0)
    begin, size = layer.integers(1, "bounds"), layer.integers(2, "bounds")
    if not len(begin) == len(size) == len(source.shape):
        raise ValueError(f"a slice of {size} from {begin} does not suit shape {source.shape}")
    size = tuple(
        length - first if count == _TO_THE_END else count
        for length, first, count in zip(source.shape, begin, size, strict=True)
    )
    return Slice(begin, size, (1,) * len(size), size), (source,)


def read_strided_slice(layer: Layer) -> Imported:
    source = layer.input(0)
    begins, ends, steps = (layer.integers(position, "bounds") for position in (1, 2, 3))
    if not len(begins) == len(ends) == len(steps):
        raise ValueError(f"its begins {begins}, ends {ends} and strides {steps} differ in length")
    options = layer.options("StridedSliceOptions")
    if options.offset:
        raise UnsupportedError("with ends given as offsets")
    subscripts: list[Subscript] = []
    for position, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        bit = 1 << position
        if options.ellipsisMask & bit:
            subscripts.append(...)
        elif options.newAxisMask & bit:
            subscripts.append(None)
        elif options.shrinkAxisMask & bit:
            subscripts.append(0 if options.beginMask & bit else begin)
        else:
            first = None if options.beginMask & bit else begin
            subscripts.append(slice(first, None if options.endMask & bit else end, step))
    return Slice.from_subscripts(source.shape, subscripts), (source,)


def write_slice(draft: Draft, op: Slice, node: Node) -> None:
    # TFLite Micro ignores the mask for new axes, so a change of rank is left to a RESHAPE.
    output = node.output
    taken = output if op.shape == op.size else replace(output, shape=op.size)
    begin = integers(f"{node.name}/begin", op.begin)
    if all(step == 1 for step in op.step):
        inputs = (*node.inputs, begin, integers(f"{node.name}/size", op.size))
        draft.add("SLICE", inputs, (taken,), schema.SliceOptionsT())
    else:
        ends = [
            first + (size - 1) * step + (1 if step > 0 else -1)
            for first, size, step in zip(op.begin, op.size, op.step, strict=True)
        ]
        # An end of -1 would count from the far side; only the mask can run down through 0.
        mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
        bounds = (begin, integers(f"{node.name}/end", ends), integers(f"{node.name}/step", op.step))
        options = schema.StridedSliceOptionsT(endMask=mask)
        draft.add("STRIDED_SLICE", (*node.inputs, *bounds), (taken,), options)
    if taken is not output:
        write_reshaping(draft, taken, output)


IMPORTERS = {
    "SLICE": Importer(read_slice, MOVABLE),
    "STRIDED_SLICE": Importer(read_strided_slice, MOVABLE),
}
EXPORTERS: dict[type[Operator], Exporter] = {Slice: write_slice}
