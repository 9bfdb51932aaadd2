"""Kernels in assembly for Helium, Arm's M-profile Vector Extension: Cortex-M55 and M85."""

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.fourier.spectrum import VectorSpectrum
from nnkiln.backend.kernels.isa import arm_dsp
from nnkiln.backend.kernels.isa.helium.convolution import Convolution, FloatConvolution
from nnkiln.backend.kernels.isa.helium.depthwise import Depthwise, FloatDepthwise
from nnkiln.backend.kernels.isa.helium.elementwise import Add, Formula, Multiply, Prelu
from nnkiln.backend.kernels.isa.helium.lstm import Lstm
from nnkiln.backend.kernels.isa.helium.matmul import MatMul
from nnkiln.backend.kernels.isa.helium.pixelwise import Softmax, UnitLength
from nnkiln.backend.kernels.isa.helium.pools import AveragePool, MaxPool
from nnkiln.backend.kernels.isa.helium.recurrent import FourRowsLstm, Svdf
from nnkiln.backend.kernels.isa.helium.reductions import ReduceMax, Sum
from nnkiln.backend.kernels.isa.helium.runs import Copy, Fill, Lookup
from nnkiln.backend.lowering.core import CoreOperator

KERNELS: tuple[type[Kernel[CoreOperator]], ...] = (
    Convolution,
    FloatConvolution,
    Depthwise,
    FloatDepthwise,
    AveragePool,
    MaxPool,
    Sum,
    ReduceMax,
    Add,
    Multiply,
    Prelu,
    Formula,
    Lookup,
    Copy,
    Fill,
    MatMul,
    Softmax,
    UnitLength,
    Lstm,
    FourRowsLstm,
    Svdf,
    VectorSpectrum,
    *arm_dsp.KERNELS,
)

PREAMBLE = f"""\
#if !defined(__ARM_FEATURE_MVE)
#error "This needs Helium: with GCC, -mfloat-abi=hard or softfp. Otherwise use --target cortex-m33."
#endif
{arm_dsp.PREAMBLE}"""
