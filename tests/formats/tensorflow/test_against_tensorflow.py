"""Every operator, the corpus's graphs and Inception V3, as compiled code beside TensorFlow."""

import numpy as np
import pytest

import nnkiln
from nnkiln.formats import tensorflow as graphdef
from nnkiln.formats.selection import Selection
from nnkiln.formats.tensorflow.walk import IMPORTERS
from nnkiln.ir.ops import Interpreter
from tests.support.corpus import corpus_path
from tests.support.graphdef import BOOL, FLOAT, INT32, GraphBuilder, tensorflow
from tests.support.inception import inception_v3

RNG = np.random.default_rng(0)
SHAPE = (1, 6, 8, 4)
BINARY = ("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "Maximum", "Minimum", "FloorDiv")
COMPARING = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
UNARY = (
    *("Abs", "Ceil", "Cos", "Elu", "Erf", "Erfc", "Exp", "Floor", "LeakyRelu", "LogSoftmax", "Neg"),
    *("Relu", "Relu6", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Softmax", "Softplus", "Square"),
    *("Tanh", "Identity", "Snapshot", "StopGradient", "PreventGradient", "ZerosLike", "LRN"),
)


def draw(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def assert_close(actual, expected):
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        limit = 1e-4 * max(1, np.abs(theirs.astype(float)).max())
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), index
        assert np.abs(ours.astype(float) - theirs).max() <= limit, index


def elementwise(n, x):
    positive, y = n("AddV2", n("Abs", x), 0.5), n("Mul", x, x)
    above, below = n("Greater", x, 0.0), n("Less", y, 1.0)
    yield from (n(op, x) for op in UNARY)
    yield from (n(op, positive) for op in ("Log", "Reciprocal", "Rsqrt", "Sqrt"))
    yield from (n(op, x, positive) for op in (*BINARY, "FloorMod", "SquaredDifference"))
    yield from (n(op, n("Round", x), 1.0) for op in COMPARING)
    yield from (n(op, above, below, T=None) for op in ("LogicalAnd", "LogicalOr"))
    yield from (n(op, above, x, y) for op in ("Select", "SelectV2"))
    yield from (n(op, x, draw(4)) for op in ("BiasAdd", "BiasAddV1"))
    yield from (n(op, x, message="") for op in ("CheckNumerics", "CheckNumericsV2"))
    yield from (n("LogicalNot", above, T=None), n("Pow", positive, x), n("AddN", x, y, x, N=3))
    yield from (n("ClipByValue", x, -0.5, 2.0), n("Cast", y, T=None, SrcT=FLOAT, DstT=INT32))
    yield from (n(op, x, [1, -1], keep_dims=op < "Min") for op in ("Max", "Mean", "Min", "Sum"))
    yield from (n(op, above, 3, T=None) for op in ("All", "Any"))
    yield from (n("Prod", x, 3), n("ArgMax", x, 2), n("ArgMin", x, 1, output_type=INT32))
    yield n("LRN", x, depth_radius=1, alpha=0.2, beta=0.75, bias=2.0)


def weighted(n, x):
    for padding in ("SAME", "VALID"):
        window = {"strides": [1, 2, 2, 1], "padding": padding}
        yield n("Conv2D", x, draw(3, 2, 4, 5), **window)
        yield n("DepthwiseConv2dNative", x, draw(3, 3, 4, 2), **window)
        yield from (n(op, x, ksize=[1, 3, 3, 1], **window) for op in ("AvgPool", "MaxPool"))
        for extra in (0, 1):
            size = [1, *(2 * np.array([6, 8]) + extra + (1 if padding == "VALID" else -1)), 5]
            yield n("Conv2DBackpropInput", size, draw(3, 3, 5, 4), x, **window)
    plain = {"strides": [1, 1, 1, 1]}
    yield n("Conv2D", x, draw(3, 3, 2, 6), padding="SAME", dilations=[1, 2, 1, 1], **plain)
    margins = [0, 0, 2, 0, 1, 3, 0, 0]
    yield n("Conv2D", x, draw(3, 3, 4, 2), padding="EXPLICIT", explicit_paddings=margins, **plain)
    spread = n("SpaceToBatchND", x, [2, 2], [[2, 2], [2, 2]])
    spread = n("Conv2D", spread, draw(3, 3, 4, 2), padding="VALID", **plain)
    yield n("BatchToSpaceND", spread, [2, 2], [[0, 0], [0, 0]])
    constants = draw(4), draw(4), draw(4), np.abs(draw(4))
    yield n("FusedBatchNorm", x, *constants, is_training=False)
    yield n("FusedBatchNormV2", x, *constants[:2], draw(0), draw(0), U=FLOAT, epsilon=0.1)
    planes = n("Transpose", x, [0, 3, 1, 2])
    yield n("FusedBatchNormV3", planes, *constants, U=FLOAT, is_training=False, data_format="NCHW")
    yield n("BiasAdd", planes, draw(4), data_format="NCHW")
    old = {"variance_epsilon": 0.01, "scale_after_normalization": True}
    yield n("BatchNormWithGlobalNormalization", x, *constants[2:], *constants[:2], **old)
    yield n("MatMul", n("Reshape", x, [-1, 12]), draw(3, 12), transpose_b=True)
    yield from (n(op, x, x, adj_x=True) for op in ("BatchMatMul", "BatchMatMulV2"))
    yield n("BatchMatMulV3", x, draw(4, 2), T=None, Ta=FLOAT, Tb=FLOAT, Tout=FLOAT)
    for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
        options = ({}, {"align_corners": True}, {"half_pixel_centers": True})
        yield from (n(op, x, [9, 5], **each) for each in options)


def moving(n, x):
    margins, y = [[0, 0], [1, 2], [2, 0], [0, 0]], n("Neg", x)
    yield from (
        n("Concat", 1, x, y, N=2),
        n("ConcatV2", x, y, -1, N=2),
        n("Pack", x, y, N=2, axis=2),
    )
    yield from (n("Pad", x, margins), n("PadV2", x, margins, 3.0), n("Tile", x, [1, 2, 1, 3]))
    yield from (n("MirrorPad", x, margins, mode=mode) for mode in ("REFLECT", "SYMMETRIC"))
    yield from (n(op, x, block_size=2) for op in ("DepthToSpace", "SpaceToDepth"))
    yield from (n("Squeeze", x), n("ExpandDims", x, -2), n("BroadcastTo", x, [2, 6, 8, 4]))
    yield n("Split", 2, x, num_split=4) + ":3"
    yield n("SplitV", x, [1, -1, 2], 1, num_split=3, Tlen=INT32) + ":1"
    yield n("Unpack", x, num=4, axis=-1) + ":2"
    yield n("Slice", x, [0, 1, 2, 0], [1, -1, 3, 2], Index=INT32)
    masks = {"ellipsis_mask": 1, "shrink_axis_mask": 2, "new_axis_mask": 4, "end_mask": 8}
    yield n("StridedSlice", x, [0, -2, 0, 2], [0, 0, 0, 0], [1, 1, 1, -1], Index=INT32, **masks)
    types = {"T": None, "Tparams": FLOAT, "Tindices": INT32}
    yield from (n("Gather", x, 0, **types), n("GatherV2", x, [[3, 0]], 2, Taxis=INT32, **types))
    counted = n("Range", n("Rank", x), n("Size", x), 47, T=None)
    counted = n("Cast", counted, T=None, SrcT=INT32, DstT=FLOAT)
    yield n("Mul", n("Fill", n("Shape", x), 2.0), n("Add", x, counted))
    switch = n("Switch", x, n("Identity", True, T=BOOL))
    yield n("Merge", n("Neg", switch), n("Square", f"{switch}:1"), N=2)


def every_operator():
    b = GraphBuilder(version=0)
    x = b.placeholder("x", SHAPE)
    return b, [name for family in (elementwise, weighted, moving) for name in family(b.node, x)]


def test_every_operator_has_a_case_that_is_read():
    b, outputs = every_operator()
    graph = graphdef.read(b.content(), "all.pb", Selection(cut_outputs=tuple(outputs)))
    assert [tensor.name for tensor in graph.outputs] == outputs
    passing = {"EnsureShape", "IdentityN", "PlaceholderWithDefault"}
    assert IMPORTERS.keys() - {node.op for node in b.graph.node} == passing


@pytest.mark.sweep
def test_every_operator_agrees_with_tensorflow():
    (b, outputs), x = every_operator(), draw(*SHAPE) * 2
    graph = graphdef.read(b.content(), "all.pb", Selection(cut_outputs=tuple(outputs)))
    assert_close(Interpreter(graph).run([x]), tensorflow(b.content(), {"x": x}, outputs))


def assert_compiled_code_agrees(path, **options):
    model = nnkiln.load(path, **options)
    inputs = {each.name: np.float32(RNG.uniform(-1, 1, each.shape)) for each in model.inputs}
    expected = tensorflow(path.read_bytes(), inputs, [each.name for each in model.outputs])
    with nnkiln.compile(model).open() as device:
        assert_close(device.run(*inputs.values()), expected)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fsrcnn_small_x2", {"input_shape": "1,32,32,1"}),
        ("kws_ds_cnn_s", {"cut_inputs": "Mfcc"}),
        ("mobilenet_v1_0.25_224", {}),
    ],
)
def test_the_corpus_s_graphs_agree_with_tensorflow(name, options):
    assert_compiled_code_agrees(corpus_path(f"models/tf/{name}_frozen.pb"), **options)


@pytest.mark.sweep
def test_inception_v3_agrees_with_tensorflow(tmp_path):
    content, x = inception_v3(), np.float32(RNG.uniform(-1, 1, (1, 299, 299, 3)))
    outputs = ("softmax/logits", "softmax")
    graph = graphdef.read(content, "", Selection(cut_inputs=("Mul",), cut_outputs=outputs))
    assert_close(Interpreter(graph).run([x]), tensorflow(content, {"Mul": x}, outputs))
    (tmp_path / "narrow.pb").write_bytes(inception_v3(width=1 / 16))
    assert_compiled_code_agrees(tmp_path / "narrow.pb", cut_inputs="Mul", cut_outputs=outputs)
