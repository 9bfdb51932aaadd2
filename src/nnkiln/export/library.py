"""`libNAME.a`, of all the model's sources."""

from nnkiln.execute.toolchains import build_library
from nnkiln.export.exporter import Files, Product


def write(product: Product) -> Files:
    library = build_library(product.name, product.files.sources, product.toolchain)
    return Files(others={f"lib{product.name}.a": library})
