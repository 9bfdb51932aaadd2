"""A C pipeline over layer groups, with the classes of TI's TIDL API."""

from importlib import resources

from nnkiln.backend.codegen.program import Program
from nnkiln.backend.codegen.text import templates
from nnkiln.backend.stages.division import count_layers

_TEMPLATES = templates(__name__)
_TIDL_HEADERS = ("configuration", "executor", "execution_object", "execution_object_pipeline")


def pipeline_files(program: Program) -> dict[str, str]:
    """The C pipeline, its port to pthreads and its C++ classes, by path in the model's folder."""
    layer_groups = [0] * max(count_layers(program.graph), 1)
    for number, stage in enumerate(program.stages, 1):
        for layer in (layer for node in stage.graph.nodes for layer in node.layers):
            layer_groups[layer] = number
    name = program.name
    context = {"name": name, "NAME": name.upper(), "program": program, "layer_groups": layer_groups}
    fixed = (resources.files(__package__) / "c").iterdir()
    files = {path.name: path.read_text("utf-8") for path in sorted(fixed, key=str)}
    for suffix in (".h", ".c"):
        template = _TEMPLATES.get_template(f"network{suffix}.jinja")
        files[f"{program.name}_network{suffix}"] = template.render(context)
    forwarder = _TEMPLATES.get_template("tidl.h.jinja").render(context)
    files |= {f"{header}.h": forwarder for header in _TIDL_HEADERS}
    return {f"pipeline/{name}": text for name, text in files.items()}
