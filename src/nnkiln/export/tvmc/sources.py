"""TVM's header and entry point, over a model's own C."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.codegen.text import dimensions, templates
from nnkiln.backend.kernels.syntax import c_type, linear, literal
from nnkiln.export.tvmc.edges import Edges
from nnkiln.export.tvmc.request import Request
from nnkiln.ir import Tensor
from nnkiln.support.names import identifier_fault

CONSTANTS_SECTION = ".rodata.tvm"

_TEMPLATES = templates("nnkiln.export.tvmc")
_TEMPLATES.filters |= {"c_type": c_type, "literal": literal, "dimensions": dimensions}
_TEMPLATES.globals["linear"] = linear


def tvm_files(request: Request, edges: Edges, program: Program) -> dict[str, str]:
    """The C files have TVM's names, by which ModelMaker tidies them away."""
    name, count = program.name, len(edges.outputs)
    # TVM keeps the names of outputs only from TFLite.
    if request.model.suffix.lower() == ".tflite":
        outputs = _fields(edges.graph.outputs, "output")
    else:
        outputs = ["output"] if count == 1 else [f"output{index}" for index in range(count)]
    context = {
        "prefix": request.prefix,
        "PREFIX": request.prefix.upper(),
        "name": name,
        "NAME": name.upper(),
        "npu": request.npu,
        "dialect": program.header["dialect"],
        "words": program.word_bytes > 1,
        "supplied": bool(program.supplied),
        "stateful": bool(edges.graph.state),
        "normalization": edges.normalization,
        "reciprocal_scales": [1 / edge.tensor.scale for edge in edges.inputs],
        "inputs": list(zip(_fields(edges.graph.inputs, "input"), edges.inputs, strict=True)),
        "outputs": list(zip(outputs, edges.outputs, strict=True)),
    }
    header, entry = (
        _TEMPLATES.get_template(f"{template}.jinja").render(context)
        for template in ("module.h", "entry.c")
    )
    return {
        f"{request.prefix}.h": header,
        f"{name}.h": program.files[f"{name}.h"],
        "lib0.c": entry,
        "lib1.c": program.files[f"{name}.c"],
        "lib2.c": program.files[f"{name}_weights.c"],
    }


def _fields(tensors: Sequence[Tensor], role: str) -> list[str]:
    """TVM's spelling of each name, unless C would not take it."""
    fields: list[str] = []
    for index, tensor in enumerate(tensors):
        field = re.sub(r"\W", "_", tensor.name, flags=re.ASCII)
        if identifier_fault(field.removeprefix("_")):
            field = f"{role}{index}"
        while field in fields:
            field += "_"
        fields.append(field)
    return fields
