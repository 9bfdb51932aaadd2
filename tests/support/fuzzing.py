"""What must hold for a file that may be damaged."""

import nnkiln
from nnkiln.execute.stimuli import random_samples
from nnkiln.ir.ops import Interpreter


def outcome(path, compiles=False):
    """It is refused with an InputError, or else compiles, and runs as it declares."""
    try:
        model = nnkiln.load(path)
        graph = model.graph
        if any(tensor.size > 10**4 for tensor in (*graph.sources, *graph.producers)):
            return "large"
        if compiles:
            nnkiln.compile(model, "portable")
        for tensor, value in Interpreter(graph).trace(random_samples(graph, 1)[0]).items():
            assert (value.shape, value.dtype) == (tensor.shape, tensor.dtype)
    except nnkiln.InputError:
        return "refused"
    return "read"
