"""The firmware's side of `--port`."""

from nnkiln.execute.devices.agent import agent_files
from nnkiln.export.exporter import Files, Product


def write(product: Product) -> Files:
    return Files(others=agent_files(product.program, product.toolchain.target.name))
