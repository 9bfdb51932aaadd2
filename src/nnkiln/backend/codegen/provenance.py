"""What the header records of how it was made."""

from __future__ import annotations

import shlex
from importlib import metadata

from nnkiln.backend.codegen.text import string_literal
from nnkiln.ir import Graph
from nnkiln.support.options import Options
from nnkiln.targets import Target


def provenance(graph: Graph, target: Target, options: Options) -> dict[str, str]:
    """Each macro's name, without the prefix, and its value. Nothing here depends on the machine."""
    texts, words = {"NNKILN_VERSION": metadata.version("nnkiln")}, ["--target", target.name]
    if source := graph.source:
        texts |= {"MODEL_FILE": source.name, "MODEL_SHA256": source.sha256}
        words += source.flags
    texts["OPTIONS"] = shlex.join([*words, *options.flags()])
    return {name: string_literal(text) for name, text in texts.items()}
