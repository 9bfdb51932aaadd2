"""The calls of ST's run-time library for its NPU, over code that runs on the CPU."""

from dataclasses import replace

from nnkiln.export.exporter import Files, Product
from nnkiln.support.options import Options

_CACHE_LINE = 32
"""ST's buffers start on one. Its applications count on that, for DMA and for cache maintenance."""

_HEADERS = "NN_interface caches_interface rt_user_api config osal platform util version"


def prepare(options: Options) -> Options:
    return replace(options, port_alignment=_CACHE_LINE)


def write(product: Product) -> Files:
    aliases = ["ll_aton.h", *(f"ll_aton_{header}.h" for header in _HEADERS.split())]
    # ST's tools call a model's header network.h, unless they are given another name.
    aliases += ["network.h"] * (product.name.lower() != "network")
    return Files(
        {
            **product.render_named(__name__, "ll_aton.h", "ll_aton.c", line=_CACHE_LINE),
            "ll_aton_runtime.h": product.render(__name__, "ll_aton_runtime.h"),
            **dict.fromkeys(aliases, product.render(__name__, "ll_aton_alias.h")),
        }
    )
