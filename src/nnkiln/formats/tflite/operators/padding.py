"""PAD and PADV2."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.limits import MAX_RANK
from nnkiln.formats.tflite.draft import Draft, Exporter, integers
from nnkiln.formats.tflite.layer import MOVABLE, Imported, Importer, Layer
from nnkiln.ir import Node, Operator, Tensor
from nnkiln.ir.ops import Pad


def read_pad(layer: Layer) -> Imported:
    source = layer.input(0)
    margins = layer.integers(1, "paddings", 2 * MAX_RANK)
    if len(margins) != 2 * len(source.shape):
        raise ValueError(f"paddings {margins} do not suit shape {source.shape}")
    value = layer.output.zero_point
    if layer.has_input(2):
        fill = layer.constant(2, "padding value")
        if fill.data is None or fill.size != 1 or fill.dtype != source.dtype:
            raise ValueError(f"its padding value must be one {source.dtype}")
        value = fill.data.item()
    return Pad(tuple(zip(margins[::2], margins[1::2], strict=True)), value), (source,)


def write_pad(draft: Draft, op: Pad, node: Node) -> None:
    write_padding(draft, op, node.inputs[0], node.output)


def write_padding(draft: Draft, op: Pad, source: Tensor, output: Tensor) -> None:
    paddings = integers(f"{output.name}/paddings", op.paddings)
    if op.value == output.zero_point:
        draft.add("PAD", (source, paddings), (output,), schema.PadOptionsT())
    else:
        value = np.array(op.value, output.dtype)
        fill = replace(output, name=f"{output.name}/value", shape=(), data=value)
        draft.add("PADV2", (source, paddings, fill), (output,), schema.PadV2OptionsT())


IMPORTERS = {"PAD": Importer(read_pad, MOVABLE), "PADV2": Importer(read_pad, MOVABLE)}
EXPORTERS: dict[type[Operator], Exporter] = {Pad: write_pad}
