"""Operators that regroup, repeat, mirror or resize."""

from __future__ import annotations

from functools import partial

from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats.limits import MAX_RANK
from nnkiln.formats.reading import UnsupportedError, resolve_axis
from nnkiln.formats.tflite.draft import Draft, Exporter, integers
from nnkiln.formats.tflite.layer import MOVABLE, Imported, Importer, Layer, alike
from nnkiln.formats.tflite.operators.elementwise import same_type
from nnkiln.ir import Node, Operator, ops
from nnkiln.ir.ops.functions import FLOAT, SCALED
from nnkiln.ir.ops.rearrangement import Margins

_MOST_BLOCK_AXES = 3
_MOST_MIRRORED_AXES = 5
_MOST_TILE_LOOPS = 9


def _margins(layer: Layer, position: int, role: str) -> Margins:
    flat = layer.integers(position, role, 2 * MAX_RANK)
    if len(flat) % 2:
        raise ValueError(f"its {role} {flat} are not pairs")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def _lengths(layer: Layer, position: int, role: str) -> tuple[int, ...]:
    lengths = layer.integers(position, role)
    if min(lengths, default=1) < 1:
        raise ValueError(f"its {role} {lengths} must be positive")
    return lengths


def read_depth(kind: type[ops.DepthToSpace | ops.SpaceToDepth], layer: Layer) -> Imported:
    return kind(layer.options(f"{kind.__name__}Options").blockSize), (layer.input(0),)


def write_depth(draft: Draft, op: ops.DepthToSpace | ops.SpaceToDepth, node: Node) -> None:
    options = getattr(schema, f"{type(op).__name__}OptionsT")(op.block)
    draft.add(op.name, node.inputs, node.outputs, options)


def read_batch(kind: type[ops.SpaceToBatch | ops.BatchToSpace], layer: Layer) -> Imported:
    block = layer.integers(1, "block shape")
    if len(block) > _MOST_BLOCK_AXES:
        raise UnsupportedError(f"with blocks of more than {_MOST_BLOCK_AXES} dimensions")
    return kind(block, _margins(layer, 2, "margins")), (layer.input(0),)


def write_batch(draft: Draft, op: ops.SpaceToBatch | ops.BatchToSpace, node: Node) -> None:
    margins = op.paddings if isinstance(op, ops.SpaceToBatch) else op.crops
    attributes = integers(f"{node.name}/block", op.block), integers(f"{node.name}/margins", margins)
    draft.add(op.name, (*node.inputs, *attributes), node.outputs)


def read_pack(layer: Layer) -> Imported:
    parts = tuple(map(layer.input, range(len(layer.stored.inputs))))
    same_type(*parts)
    return ops.Pack(resolve_axis(layer.options("PackOptions").axis, len(parts[0].shape) + 1)), parts


def write_pack(draft: Draft, op: ops.Pack, node: Node) -> None:
    draft.add(op.name, node.inputs, node.outputs, schema.PackOptionsT(len(node.inputs), op.axis))


def read_unpack(layer: Layer) -> Imported:
    source, count = layer.input(0), len(layer.stored.outputs)
    axis = resolve_axis(layer.options("UnpackOptions").axis, len(source.shape))
    if source.shape[axis] != count:
        raise ValueError(f"it has {count} outputs instead of {source.shape[axis]}")
    return ops.Unpack(axis), (source,)


def write_unpack(draft: Draft, op: ops.Unpack, node: Node) -> None:
    draft.add(op.name, node.inputs, node.outputs, schema.UnpackOptionsT(len(node.outputs), op.axis))


def read_broadcast(source: int, layer: Layer) -> Imported:
    """BROADCAST_TO has the value first and the shape second, and FILL the other way round."""
    return ops.Broadcast(_lengths(layer, 1 - source, "shape")), (layer.input(source),)


def write_broadcast(draft: Draft, op: ops.Broadcast, node: Node) -> None:
    draft.add(op.name, (*node.inputs, integers(f"{node.name}/shape", op.shape)), node.outputs)


def read_tile(layer: Layer) -> Imported:
    source, multiples = layer.input(0), _lengths(layer, 1, "multiples")
    if sum(length > 1 for length in source.shape + multiples) > _MOST_TILE_LOOPS:
        raise UnsupportedError("over so many dimensions")
    return ops.Tile(multiples), (source,)


def write_tile(draft: Draft, op: ops.Tile, node: Node) -> None:
    inputs = (*node.inputs, integers(f"{node.name}/multiples", op.multiples))
    draft.add(op.name, inputs, node.outputs)


def read_reverse(layer: Layer) -> Imported:
    source = layer.input(0)
    axes = {resolve_axis(axis, len(source.shape)) for axis in layer.integers(1, "axes")}
    subscripts = [slice(None, None, -1 if n in axes else 1) for n in range(len(source.shape))]
    return ops.Slice.from_subscripts(source.shape, subscripts), (source,)


def read_mirror_pad(layer: Layer) -> Imported:
    mode, paddings = layer.options("MirrorPadOptions").mode, _margins(layer, 1, "paddings")
    if mode not in (schema.MirrorPadMode.REFLECT, schema.MirrorPadMode.SYMMETRIC):
        raise ValueError(f"its mode {mode} is unknown")
    if sum(map(any, paddings)) > _MOST_MIRRORED_AXES:
        raise UnsupportedError(f"on more than {_MOST_MIRRORED_AXES} dimensions")
    return ops.MirrorPad(paddings, mode == schema.MirrorPadMode.SYMMETRIC), (layer.input(0),)


def write_mirror_pad(draft: Draft, op: ops.MirrorPad, node: Node) -> None:
    mode = schema.MirrorPadMode.SYMMETRIC if op.repeats_edge else schema.MirrorPadMode.REFLECT
    inputs = (*node.inputs, integers(f"{node.name}/paddings", op.paddings))
    draft.add(op.name, inputs, node.outputs, schema.MirrorPadOptionsT(mode))


_RESIZE_OPTIONS = {
    ops.ResizeBilinear: "ResizeBilinearOptions",
    ops.ResizeNearest: "ResizeNearestNeighborOptions",
}


def read_resize(kind: type[ops.ResizeBilinear | ops.ResizeNearest], layer: Layer) -> Imported:
    size, options = _lengths(layer, 1, "size"), layer.options(_RESIZE_OPTIONS[kind])
    if len(size) != 2:
        raise ValueError(f"its size {size} is not a height and a width")
    corners, centres = bool(options.alignCorners), bool(options.halfPixelCenters)
    if kind is ops.ResizeBilinear and corners and centres:
        raise ValueError("it aligns both corners and centres")
    return kind((size[0], size[1]), corners, centres), (layer.input(0),)


def write_resize(draft: Draft, op: ops.ResizeBilinear | ops.ResizeNearest, node: Node) -> None:
    options = getattr(schema, f"{_RESIZE_OPTIONS[type(op)]}T")(
        alignCorners=op.align_corners, halfPixelCenters=op.half_pixel_centers
    )
    inputs = (*node.inputs, integers(f"{node.name}/size", op.size))
    draft.add(op.name, inputs, node.outputs, options)


IMPORTERS = {
    "BATCH_TO_SPACE_ND": Importer(partial(read_batch, ops.BatchToSpace), MOVABLE),
    "BROADCAST_TO": Importer(partial(read_broadcast, 0), MOVABLE),
    "DEPTH_TO_SPACE": Importer(partial(read_depth, ops.DepthToSpace), MOVABLE),
    "FILL": Importer(partial(read_broadcast, 1), MOVABLE, source=1),
    "MIRROR_PAD": Importer(read_mirror_pad, MOVABLE),
    "PACK": Importer(read_pack, MOVABLE),
    "RESIZE_BILINEAR": Importer(partial(read_resize, ops.ResizeBilinear), alike(*FLOAT, *SCALED)),
    "RESIZE_NEAREST_NEIGHBOR": Importer(partial(read_resize, ops.ResizeNearest), MOVABLE),
    "REVERSE_V2": Importer(read_reverse, MOVABLE),
    "SPACE_TO_BATCH_ND": Importer(partial(read_batch, ops.SpaceToBatch), MOVABLE),
    "SPACE_TO_DEPTH": Importer(partial(read_depth, ops.SpaceToDepth), MOVABLE),
    "TILE": Importer(read_tile, MOVABLE),
    "UNPACK": Importer(read_unpack, MOVABLE),
}
EXPORTERS: dict[type[Operator], Exporter] = {
    ops.BatchToSpace: write_batch,
    ops.Broadcast: write_broadcast,
    ops.DepthToSpace: write_depth,
    ops.MirrorPad: write_mirror_pad,
    ops.Pack: write_pack,
    ops.ResizeBilinear: write_resize,
    ops.ResizeNearest: write_resize,
    ops.SpaceToBatch: write_batch,
    ops.SpaceToDepth: write_depth,
    ops.Tile: write_tile,
    ops.Unpack: write_unpack,
}
