"""Float kernels for the scalar FPU of the Cortex-M4, M7 and M33.

Each routine has a twin in C, which the preprocessor takes where the compiler may not use an FPU.
"""

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.fpu.convolution import Convolution
from nnkiln.backend.kernels.fpu.depthwise import Depthwise
from nnkiln.backend.kernels.fpu.functions import Formula
from nnkiln.backend.kernels.fpu.recurrent import Gru, Lstm, Svdf
from nnkiln.backend.lowering.core import CoreOperator

KERNELS: tuple[type[Kernel[CoreOperator]], ...] = (Convolution, Depthwise, Formula, Gru, Lstm, Svdf)
