"""The tables of importers, by TFLite's operator name, and of exporters, by operator class.

To add an operator, write both in its family's module and list them in that module's tables.
"""

from nnkiln.formats.tflite.draft import Exporter
from nnkiln.formats.tflite.layer import Importer
from nnkiln.formats.tflite.operators import (
    audio,
    conversion,
    convolution,
    detection,
    elementwise,
    fourier,
    indexing,
    matrices,
    movement,
    padding,
    pooling,
    rearrangement,
    recurrent,
    reduction,
    shapes,
    slicing,
)
from nnkiln.formats.tflite.operators.decompositions import with_decompositions
from nnkiln.ir import Operator

_FAMILIES = (
    audio,
    detection,
    recurrent,
    conversion,
    convolution,
    elementwise,
    fourier,
    indexing,
    matrices,
    movement,
    padding,
    pooling,
    rearrangement,
    reduction,
    shapes,
    slicing,
)

IMPORTERS: dict[str, Importer] = {
    name: importer for family in _FAMILIES for name, importer in family.IMPORTERS.items()
}
EXPORTERS: dict[type[Operator], Exporter] = with_decompositions(
    {kind: exporter for family in _FAMILIES for kind, exporter in family.EXPORTERS.items()}
)
