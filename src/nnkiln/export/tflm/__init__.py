"""TFLite Micro's C++ interface over our code, so that an application keeps its source."""

from __future__ import annotations

import re
from dataclasses import replace
from importlib import resources

from nnkiln.export.exporter import Files, Product
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options

_TYPES = {"float32": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int16": 7, "int8": 9}
_TYPES |= {"float16": 10, "uint64": 13, "uint32": 16, "uint16": 17}
"""The values of `TfLiteType`."""

_HEADERS = {
    "nnkiln_tflm.h": "c/common c/c_api_types core/c/common core/c/c_api_types micro/debug_log",
    "nnkiln_tflm_callback.h": "micro/cortex_m_generic/debug_log_callback",
    "nnkiln_tflm.hpp": """
        core/api/error_reporter kernels/internal/compatibility kernels/internal/tensor_ctypes
        kernels/op_macros schema/schema_generated version micro/all_ops_resolver
        micro/compatibility micro/kernels/all_ops_resolver micro/kernels/micro_ops
        micro/micro_allocator micro/micro_error_reporter micro/micro_interpreter micro/micro_log
        micro/micro_mutable_op_resolver micro/micro_op_resolver micro/micro_profiler
        micro/micro_profiler_interface micro/micro_resource_variable micro/micro_time
        micro/recording_micro_allocator micro/recording_micro_interpreter micro/system_setup
        micro/tflite_bridge/micro_error_reporter
    """,
}
"""For each of ours, the names under `tensorflow/lite` that lead to it."""


def prepare(options: Options) -> Options:
    """Applications fill an input piece by piece while they still read the outputs."""
    array = options.model_array or f"g_{options.name}_model_data"
    return replace(options, separate_io=True, model_array=array)


def write(product: Product) -> Files:
    program, array = product.program, product.options.model_array
    if re.search(rf"\b{array}(_len|_size)?\b *[(;[]", program.files[f"{product.name}.h"]):
        raise InputError(
            f"--model-array {array} is a name that {product.name}.h has too",
            "Choose another --name.",
        )
    offsets, size = {}, 0
    parts = [part for part in (*program.regions, *program.supplied) if part.size]
    for part in sorted(parts, key=lambda part: -part.alignment):
        offsets[part.name] = size + -size % part.alignment
        size = offsets[part.name] + part.size
    context = {
        "array": array,
        "types": _TYPES,
        "offsets": offsets,
        "context_offset": size + -size % 8,
        "alignment": max([8, *(part.alignment for part in parts)]),
    }
    fixed = sorted((resources.files(__package__) / "c").iterdir(), key=str)
    sources = {path.name: path.read_text("utf-8") for path in fixed}
    sources |= product.render_named(__name__, "tflm.h", "tflm.c", **context)
    forwarded = {"TensorFlowLite.h": "nnkiln_tflm.hpp"}
    for ours, headers in _HEADERS.items():
        forwarded |= {f"tensorflow/lite/{header}.h": ours for header in headers.split()}
    aliases = {
        path: product.render(__name__, "alias.h", header="../" * path.count("/") + ours)
        for path, ours in forwarded.items()
    }
    return Files(sources, aliases)
