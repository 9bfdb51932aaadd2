"""Kernels in Thumb-2 assembly for cores with Arm's DSP extension: Cortex-M4, M7 and M33."""

from nnkiln.backend.kernels import fpu
from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.isa.arm_dsp.convolution import Convolution
from nnkiln.backend.kernels.isa.arm_dsp.depthwise import ImageTiles, SignalTiles
from nnkiln.backend.kernels.isa.arm_dsp.depthwise_3x3 import Band, OneRow
from nnkiln.backend.kernels.isa.arm_dsp.elementwise import (
    Add,
    Copy,
    Lookup,
    Multiply,
    Prelu,
    WideAdd,
)
from nnkiln.backend.kernels.isa.arm_dsp.four_channels import AveragePool, Depthwise, MaxPool
from nnkiln.backend.kernels.isa.arm_dsp.matmul import MatMul
from nnkiln.backend.kernels.isa.arm_dsp.recurrent import Lstm, Svdf
from nnkiln.backend.kernels.isa.arm_dsp.reductions import ReduceMax, Sum
from nnkiln.backend.kernels.isa.arm_dsp.softmax import Softmax
from nnkiln.backend.kernels.isa.arm_dsp.unit_length import UnitLength
from nnkiln.backend.kernels.isa.arm_dsp.winograd import Winograd
from nnkiln.backend.lowering.core import CoreOperator

KERNELS: tuple[type[Kernel[CoreOperator]], ...] = (
    Convolution,
    Winograd,
    MatMul,
    Band,
    OneRow,
    ImageTiles,
    SignalTiles,
    Depthwise,
    AveragePool,
    MaxPool,
    Sum,
    ReduceMax,
    Add,
    WideAdd,
    Multiply,
    Prelu,
    Lookup,
    Copy,
    Softmax,
    UnitLength,
    Lstm,
    Svdf,
    *fpu.KERNELS,
)

PREAMBLE = """\
#if !defined(__GNUC__) || !defined(__ARM_FEATURE_DSP) || !defined(__thumb2__) || defined(__ARMEB__)
#error "This needs GCC or Clang and a little-endian Arm core with DSP. Otherwise use --iso-c."
#endif"""
