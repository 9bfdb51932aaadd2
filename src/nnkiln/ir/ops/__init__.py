"""Each operator's attributes, shape rule and NumPy meaning."""

from nnkiln.ir.ops.activation import Activation
from nnkiln.ir.ops.conversion import (
    Dequantize,
    Quantize,
    dequantize_constant,
    dequantize_values,
    quantize_values,
)
from nnkiln.ir.ops.convolution import (
    Conv2D,
    DepthwiseConv2D,
    FullyConnected,
    TransposeConv2D,
    WeightedSum,
)
from nnkiln.ir.ops.elementwise import Add, AddArithmetic, Elementwise, Mul, Pointwise, Sub, Table
from nnkiln.ir.ops.indexing import Embedding, Gather, Gathering, GatherNd, UpdateSlice
from nnkiln.ir.ops.interpreter import Interpreter
from nnkiln.ir.ops.matrices import BatchMatMul
from nnkiln.ir.ops.movement import Concatenation, Pad, Reshape, Slice, Split, Transpose
from nnkiln.ir.ops.normalization import Normalize
from nnkiln.ir.ops.pooling import AveragePool2D, L2Pool2D, MaxPool2D, Pool2D
from nnkiln.ir.ops.rearrangement import (
    BatchToSpace,
    Broadcast,
    Constant,
    DepthToSpace,
    MirrorPad,
    Pack,
    SpaceToBatch,
    SpaceToDepth,
    Tile,
    Unpack,
)
from nnkiln.ir.ops.reduction import AlongAxes, Mean
from nnkiln.ir.ops.requantization import Requantization
from nnkiln.ir.ops.resize import ResizeBilinear, ResizeNearest
from nnkiln.ir.ops.softmax import Softmax
from nnkiln.ir.ops.window import Axis, Window

__all__ = [
    "Activation",
    "Add",
    "AddArithmetic",
    "AlongAxes",
    "AveragePool2D",
    "Axis",
    "BatchMatMul",
    "BatchToSpace",
    "Broadcast",
    "Concatenation",
    "Constant",
    "Conv2D",
    "DepthToSpace",
    "DepthwiseConv2D",
    "Dequantize",
    "Elementwise",
    "Embedding",
    "FullyConnected",
    "Gather",
    "GatherNd",
    "Gathering",
    "Interpreter",
    "L2Pool2D",
    "MaxPool2D",
    "Mean",
    "MirrorPad",
    "Mul",
    "Normalize",
    "Pack",
    "Pad",
    "Pointwise",
    "Pool2D",
    "Quantize",
    "Requantization",
    "Reshape",
    "ResizeBilinear",
    "ResizeNearest",
    "Slice",
    "Softmax",
    "SpaceToBatch",
    "SpaceToDepth",
    "Split",
    "Sub",
    "Table",
    "Tile",
    "Transpose",
    "TransposeConv2D",
    "Unpack",
    "UpdateSlice",
    "WeightedSum",
    "Window",
    "dequantize_constant",
    "dequantize_values",
    "quantize_values",
]
