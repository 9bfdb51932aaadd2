"""Kernels in ISO C. Between them they compute every step, on any core."""

from nnkiln.backend.kernels.contract import Kernel
from nnkiln.backend.kernels.fourier.spectrum import Spectrum
from nnkiln.backend.kernels.portable import (
    audio,
    classical,
    custom_operators,
    detection,
    elementwise,
    float_windows,
    formula,
    indexing,
    matrices,
    pixelwise,
    recurrent,
    resize,
    rings,
    windows,
)
from nnkiln.backend.lowering.core import CoreOperator

KERNELS: tuple[type[Kernel[CoreOperator]], ...] = (
    *elementwise.KERNELS,
    *formula.KERNELS,
    *indexing.KERNELS,
    *resize.KERNELS,
    *pixelwise.KERNELS,
    *windows.KERNELS,
    *float_windows.KERNELS,
    *matrices.KERNELS,
    *recurrent.KERNELS,
    *audio.KERNELS,
    *classical.KERNELS,
    *detection.KERNELS,
    *custom_operators.KERNELS,
    *rings.KERNELS,
    Spectrum,
)
