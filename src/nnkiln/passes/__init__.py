"""Graph to Graph rewrites, one in each file. A pass's docstring is its rule."""

from nnkiln.ir import Graph
from nnkiln.passes.activations import recognise_activations
from nnkiln.passes.constant_channels import fold_constant_channels
from nnkiln.passes.constants import fold_constants
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.passes.dilation import fold_dilation
from nnkiln.passes.floored_layers import find_floored_layers
from nnkiln.passes.invariants import run_passes
from nnkiln.passes.layer_fusion import fuse_layers
from nnkiln.passes.loops import roll_loops
from nnkiln.passes.negative_scales import remove_negative_scales
from nnkiln.passes.padding import fold_padding
from nnkiln.passes.quantized_layers import find_quantized_layers
from nnkiln.passes.reshapes import merge_reshapes
from nnkiln.passes.spectra import fuse_spectra
from nnkiln.passes.tables import tabulate_functions
from nnkiln.passes.transposes import absorb_transposes

CLEANING = (drop_dead_layers, merge_reshapes, drop_dead_layers)

RECOGNIZING = (
    find_floored_layers,
    recognise_activations,
    fuse_layers,
    absorb_transposes,
    find_quantized_layers,
)
"""Floored layers come first, since folding a scale into weights changes how sums round."""

PASSES = (
    remove_negative_scales,
    fold_constants,
    fold_dilation,
    fold_padding,
    drop_dead_layers,
    fold_constant_channels,
    tabulate_functions,
)


def recognize_layers(graph: Graph) -> Graph:
    """Turn the small operations of ONNX and TensorFlow into layers like TFLite's.

    These passes may change how floats round. Their result is the model that `verify` interprets.
    """
    return run_passes(graph, (each for first in RECOGNIZING for each in (first, *CLEANING)))


def fuse_front_end(graph: Graph) -> Graph:
    """For a model of any format. Like those above, it gives what `verify` interprets."""
    fused = run_passes(graph, [fuse_spectra])
    return graph if fused is graph else run_passes(fused, CLEANING)


def canonicalize(graph: Graph) -> Graph:
    """Prepare a model for lowering. These passes keep every output's bits."""
    return run_passes(graph, PASSES)


def with_loops(graph: Graph) -> Graph:
    """The last pass before lowering, since no other sees into a loop. It too keeps the bits."""
    return run_passes(graph, [roll_loops])


def canonicalize_for_any_device(graph: Graph) -> Graph:
    """A table has no TFLite form, so the passes from there on are for what stays on the CPU."""
    return run_passes(graph, PASSES[: PASSES.index(tabulate_functions)])
