"""The table of importers, by ONNX's operator name.

To add an operator, write its importer in its family's module and list it in that module's table.
"""

from nnkiln.formats.onnx.layer import Importer
from nnkiln.formats.onnx.operators import (
    classical,
    constants,
    control,
    elementwise,
    fused,
    indexing,
    matrices,
    movement,
    normalization,
    quantized,
    recurrent,
    reduction,
    resize,
    sampling,
    sequences,
    spectra,
    trees,
    windows,
)

_FAMILIES = (
    classical,
    constants,
    control,
    elementwise,
    fused,
    indexing,
    matrices,
    movement,
    normalization,
    quantized,
    recurrent,
    reduction,
    resize,
    sampling,
    sequences,
    spectra,
    trees,
    windows,
)

IMPORTERS: dict[str, Importer] = {
    name: importer for family in _FAMILIES for name, importer in family.IMPORTERS.items()
}
IMPORTERS |= {name: quantized.moving_steps(IMPORTERS[name]) for name in quantized.MOVERS}
IMPORTERS["Clip"] = quantized.clipping_steps(IMPORTERS["Clip"])

SPELLED_OUT = frozenset(
    {
        "AffineGrid",
        "Attention",
        "BlackmanWindow",
        "CausalConvWithState",
        "CenterCropPad",
        "DynamicQuantizeLinear",
        "GeGLU",
        "HammingWindow",
        "HannWindow",
        "MeanVarianceNormalization",
        "RotaryEmbedding",
        "Shrink",
        "SwiGLU",
    }
)
"""These are read by the simpler operators in which ONNX itself defines them."""
