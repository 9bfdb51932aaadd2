"""Make the model's folder a Zephyr module."""

from nnkiln.export.exporter import Files, Product


def write(product: Product) -> Files:
    sources = [file for file in product.files.sources if file.endswith((".c", ".cc"))]
    return Files(
        editable={
            f"zephyr/{file}": product.render(__name__, file, sources=sources)
            for file in ("module.yml", "CMakeLists.txt")
        }
    )
