"""A C pipeline over layer groups, with the classes of TI's TIDL API."""

from importlib import resources

from nnkiln.backend.stages.division import count_layers
from nnkiln.export.exporter import Files, Product

_TIDL_HEADERS = ("configuration", "executor", "execution_object", "execution_object_pipeline")


def write(product: Product) -> Files:
    """The C pipeline, its port to pthreads and its C++ classes. Its frames are bytes."""
    if product.program.word_bytes > 1:
        return Files()
    layer_groups = [0] * max(count_layers(product.program.graph), 1)
    for number, stage in enumerate(product.program.stages, 1):
        for layer in (layer for node in stage.graph.nodes for layer in node.layers):
            layer_groups[layer] = number
    fixed = (resources.files(__package__) / "c").iterdir()
    files = {path.name: path.read_text("utf-8") for path in sorted(fixed, key=str)}
    files |= product.render_named(__name__, "network.h", "network.c", layer_groups=layer_groups)
    files |= {f"{header}.h": product.render(__name__, "tidl.h") for header in _TIDL_HEADERS}
    return Files(others={f"pipeline/{name}": text for name, text in files.items()})
