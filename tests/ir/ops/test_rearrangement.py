"""Operators that move values, against an oracle and through C."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from nnkiln.formats import tflite
from nnkiln.formats.tflite.draft import integers
from nnkiln.ir import Quantization
from nnkiln.support.errors import InputError
from tests.support.cases import (
    Case,
    assert_cases_agree,
    drawn,
    fed,
    fixed,
    in_floats,
    like,
    model_of,
    targets_for,
    tensor,
)
from tests.support.oracles import litert_reference
from tests.support.sweeps import quick

TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")


def attributes(*values):
    return [integers("attribute", value) for value in values]


def regrouping_cases(rng, dtype):
    x = drawn(rng, (2, 4, 6, 8), dtype)
    yield Case("DEPTH_TO_SPACE", [x], [like(x, (2, 8, 12, 2))], schema.DepthToSpaceOptionsT(2))
    yield Case("SPACE_TO_DEPTH", [x], [like(x, (2, 2, 3, 32))], schema.SpaceToDepthOptionsT(2))
    margins = [[1, 1], [3, 0]]
    yield Case("SPACE_TO_BATCH_ND", [x, *attributes([2, 3], margins)], [like(x, (12, 3, 3, 8))])
    x = drawn(rng, (12, 3, 3, 2), dtype)
    yield Case("BATCH_TO_SPACE_ND", [x, *attributes([2, 3], margins)], [like(x, (2, 4, 6, 2))])
    x = drawn(rng, (2, 5, 3), dtype)
    yield Case("SPACE_TO_BATCH_ND", [x, *attributes([2], [[1, 2]])], [like(x, (4, 4, 3))])
    yield Case("BATCH_TO_SPACE_ND", [x, *attributes([2], [[1, 2]])], [like(x, (1, 7, 3))])
    other = replace(drawn(rng, x.shape, dtype), quantization=x.quantization)
    for axis in (0, 2, -1):
        shape = np.stack([x.value] * 3, axis).shape
        yield Case("PACK", [x, other, fixed(x)], [like(x, shape)], schema.PackOptionsT(3, axis))
        parts = [like(x, part.shape) for part in np.moveaxis(x.value, axis, 0)]
        yield Case("UNPACK", [x], parts, schema.UnpackOptionsT(len(parts), axis))
    yield Case("REVERSE_V2", [x, *attributes([1, 2])], [like(x)])
    yield Case("TILE", [x, *attributes([1, 2, 3])], [like(x, (2, 10, 9))])
    for mode in (0, 1):
        inputs = [x, *attributes([[0, 1], [4, 2], [0, 2 + mode]])]
        yield Case(
            "MIRROR_PAD", inputs, [like(x, (3, 11, 5 + mode))], schema.MirrorPadOptionsT(mode)
        )
    yield Case("PAD", [x, *attributes([[0, 1], [2, 0], [1, 1]])], [like(x, (3, 7, 5))])
    yield Case("CONCATENATION", [x, other], [like(x, (2, 10, 3))], schema.ConcatenationOptionsT(1))
    x = drawn(rng, (3, 1), dtype)
    yield Case("BROADCAST_TO", [x, *attributes([2, 3, 4])], [like(x, (2, 3, 4))])
    x = drawn(rng, (), dtype)
    yield Case("FILL", [*attributes([2, 5]), x], [like(x, (2, 5))])


def resizing_cases(rng, dtype):
    if dtype not in ("float32", "int8", "uint8", "int16"):
        return
    kinds = (
        ("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT),
        ("RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT),
    )
    for name, kind in kinds:
        for corners, centres in ((0, 0), (1, 0), (0, 1)):
            for size in ((10, 12), (9, 21), (7, 4), (1, 3)):
                x = drawn(rng, (2, 5, 6, 3), dtype)
                options = kind(alignCorners=corners, halfPixelCenters=centres)
                yield Case(name, [x, *attributes(size)], [like(x, (2, *size, 3))], options)


def indexing_cases(rng, dtype):
    x = drawn(rng, (2, 5, 4, 3), dtype)
    for made in ("int32", "int64"):
        picks = fed(rng.integers(0, 4, (2, 3)), made)
        for indices in (picks, fixed(picks)):
            yield Case("GATHER", [x, indices], [like(x, (2, 2, 3, 4, 3))], schema.GatherOptionsT(1))
            yield Case(
                "GATHER", [x, indices], [like(x, (2, 5, 3, 3))], schema.GatherOptionsT(-2, 1)
            )
    yield Case("GATHER", [x, *attributes(2)], [like(x, (2, 5, 4))], schema.GatherOptionsT(3))
    yield Case(
        "GATHER", [x, *attributes([4, 2, 0])], [like(x, (2, 3, 4, 3))], schema.GatherOptionsT(1)
    )
    for axes in (2, 4):
        points = fed(rng.integers(0, x.shape[:axes], (3, 2, axes)), "int32")
        for indices in (points, fixed(points)):
            yield Case("GATHER_ND", [x, indices], [like(x, (3, 2, *x.shape[axes:]))])
    rows = fed([1, 0, 1], "int32")
    yield Case("EMBEDDING_LOOKUP", [rows, fixed(x)], [like(x, (3, 5, 4, 3))])
    update = replace(drawn(rng, (1, 2, 4, 2), dtype), quantization=x.quantization)
    for start in ([1, 2, 0, 1], [-3, 9, 1, 0]):
        yield Case("DYNAMIC_UPDATE_SLICE", [x, update, fed(start, "int32")], [like(x)])


FAMILIES = (regrouping_cases, resizing_cases, indexing_cases)

WITHOUT_ORACLE = {
    *product(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), ("int16", "bool")),
    ("PACK", "bool"),
    ("UNPACK", "int64"),
}


def with_oracle(case, dtype):
    if case.operator == "SPACE_TO_BATCH_ND":  # TFLite Micro pads with 0, not the zero point.
        return replace(case, oracle=litert_reference)
    return in_floats(case) if (case.operator, dtype) in WITHOUT_ORACLE else case


@pytest.mark.parametrize("dtype", quick(TYPES, "uint8"))
def test_every_move_equals_its_oracle(dtype):
    rng = np.random.default_rng(0)
    cases = (with_oracle(case, dtype) for family in FAMILIES for case in family(rng, dtype))
    assert_cases_agree(cases, targets_for(dtype))


def test_computed_indices_out_of_range_move_to_the_nearest():
    x = fed([[10, 11, 12], [20, 21, 22]], "int8", 1)
    picks, points = fed([-(2**40), 1, 2**40], "int64"), fed([[-1, 7], [2**31 - 1, -9]], "int32")
    assert_cases_agree(
        [
            Case("GATHER", [x, picks], [like(x)], schema.GatherOptionsT(1), [x.value]),
            Case("GATHER_ND", [x, points], [like(x, (2,))], oracle=[np.array([12, 20], np.int8)]),
        ]
    )


def test_a_quantized_embedding_table_gives_floats():
    rng = np.random.default_rng(0)
    table, rows = fixed(fed(rng.integers(-127, 128, (5, 8)), "int8", 0.25)), fed([4, 0, 2], "int32")
    by_row = replace(table, quantization=Quantization((0.5, 1, 2, 3, 4), (0,) * 5))
    assert_cases_agree(
        Case("EMBEDDING_LOOKUP", [rows, t], [tensor((3, 8), "float32")], oracle=litert_reference)
        for t in (table, by_row)
    )


def test_concatenation_rescales_parts_as_litert_does_for_uint8():
    def joined(dtype, lowest, oracle):
        parts = [
            fed(np.arange(256)[None] + lowest, dtype, scale, zero_point + lowest)
            for scale, zero_point in ((0.1, 100), (0.037, 3), (0.25, 200))
        ]
        options = schema.ConcatenationOptionsT(0)
        return Case("CONCATENATION", parts, [like(parts[0], (3, 256))], options, oracle)

    unsigned = joined("uint8", 0, litert_reference)
    lowered = [(unsigned.expected()[0].astype(int) - 128).astype(np.int8)]
    assert_cases_agree([unsigned, joined("int8", -128, lowered)])


def test_values_that_follow_from_shapes_are_constants():
    x = drawn(np.random.default_rng(0), (2, 3, 4), "int8")
    thirds = [fixed(fed(bound, "float32")) for bound in (1, 2.1, 1 / 3)]
    assert_cases_agree(
        [
            Case("SHAPE", [x], [tensor((3,), "int32")]),
            Case("RANK", [x], [tensor((), "int32")]),
            Case("ZEROS_LIKE", [x], [like(x)]),
            Case("BROADCAST_ARGS", attributes([3, 1], [2, 1, 4]), [tensor((3,), "int32")]),
            Case("RANGE", attributes(9, -2, -3), [tensor((4,), "int32")]),
            Case("RANGE", thirds, [tensor((4,), "float32")]),
        ]
    )


@pytest.mark.parametrize(
    ("name", "values", "options", "message"),
    [
        ("GATHER", [[0, 2]], None, "outside shape"),
        ("GATHER_ND", [[[0, -1]]], None, "outside shape"),
        ("GATHER_ND", [[0] * 5], None, "do not suit"),
        ("MIRROR_PAD", [[[0, 0], [4, 0], [0, 0], [0, 0]]], None, "do not suit"),
        ("SPACE_TO_BATCH_ND", [[3], [[0, 0]]], None, "do not divide"),
        ("SPACE_TO_BATCH_ND", [[0], [[0, 0]]], None, "do not suit"),
        ("BATCH_TO_SPACE_ND", [[2], [[0, -1]]], None, "do not suit"),
        ("DEPTH_TO_SPACE", [], schema.DepthToSpaceOptionsT(0), "do not suit"),
        ("RESIZE_BILINEAR", [[0, 4]], None, "must be positive"),
        ("RESIZE_NEAREST_NEIGHBOR", [[2**30, 2**30]], None, "comes to"),
        ("TILE", [[1, 2]], None, "do not suit"),
        ("BROADCAST_TO", [[2, 4, 4, 5]], None, "cannot be broadcast"),
        ("UNPACK", [], schema.UnpackOptionsT(1, 1), "instead of 4"),
    ],
)
def test_attributes_that_do_not_suit_the_input_are_refused(name, values, options, message):
    x = fed(np.zeros((2, 4, 4, 4)), "float32")
    model, _ = model_of([Case(name, [x, *attributes(*values)], [like(x)], options)])
    with pytest.raises(InputError, match=message):
        tflite.read(model, "model")
