"""The C that an NPU's compiler wrote for its jobs, and their weights as one file for the flash."""

from nnkiln.export.exporter import Files, Product
from nnkiln.export.layout import artifacts_of

_ERASED = b"\xff"


def write(product: Product) -> Files:
    jobs, image = artifacts_of(product.program), b""
    for job in jobs:
        image = image.ljust(job.address - jobs[0].address, _ERASED) + job.weights
    sources = {name: text for job in jobs for name, text in job.sources.items()}
    return Files(sources, {f"{product.name}_npu.bin": image} if image else {})
