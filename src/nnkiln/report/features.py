"""A picture of the features that a model's front end computes."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from nnkiln.ir import Array, Graph, Tensor
from nnkiln.ir.ops import Interpreter, quantize_values
from nnkiln.ir.ops.fourier import Spectrum
from nnkiln.passes.dead_layers import drop_dead_layers
from nnkiln.quantizer.front_end import find_front_end

_SHADES = np.array([(16, 20, 48), (44, 96, 160), (232, 128, 56), (255, 244, 200)])


@dataclass(frozen=True)
class Picture:
    address: str
    """A PNG, as a data URL. Time runs to the right, and the first feature is at the bottom."""
    frames: int
    features: int
    lowest: float
    highest: float
    of_sweep: bool


def draw_features(graph: Graph, sample: Sequence[Array] = ()) -> Picture | None:
    """For the sample, or else for a tone that rises. None if the model frames no signal."""
    spectra = [node for node in graph.nodes if isinstance(node.op, Spectrum)]
    if not spectra or graph.state or not isinstance(op := spectra[0].op, Spectrum):
        return None
    frames, inside = op.frames(spectra[0].inputs[0].shape[-1]), find_front_end(graph)
    made = (tensor for node in reversed(graph.nodes) if node in inside for tensor in node.outputs)
    shown = next((t for t in made if frames in t.shape and t.size > frames), None)
    if shown is None:
        return None
    front = drop_dead_layers(replace(graph, outputs=(shown,)))
    (values,) = Interpreter(front).run(sample or [_sweep(tensor) for tensor in graph.inputs])
    values = np.nan_to_num(np.moveaxis(values, shown.shape.index(frames), -1).reshape(-1, frames))
    lowest, highest = float(values.min()), float(values.max())
    levels = (values[::-1] - lowest) / (highest - lowest or 1) * (len(_SHADES) - 1)
    colours = [np.interp(levels, range(len(_SHADES)), channel) for channel in _SHADES.T]
    Image.fromarray(np.stack(colours, -1).astype(np.uint8)).save(png := io.BytesIO(), "PNG")
    address = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return Picture(address, frames, len(values), lowest, highest, not sample)


def _sweep(tensor: Tensor) -> Array:
    """From 0 to a quarter of the sample rate, at half of full scale."""
    steps = np.arange(tensor.size).reshape(tensor.shape)
    tone = np.sin(np.pi * steps**2 / (4 * tensor.size)) / 2
    if tensor.quantization:
        return quantize_values(tone, tensor)
    whole = tensor.dtype.kind == "i"
    return np.asarray(tone * (np.iinfo(tensor.dtype).max if whole else 1)).astype(tensor.dtype)
