"""How pictures become a model's input, and who chose that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from nnkiln.apps.samples import Numbers, Preprocessing
from nnkiln.apps.samples.images import (
    Layout,
    Placement,
    describe_preprocessing,
    fit_image,
    image_input,
)
from nnkiln.apps.samples.values import wanted
from nnkiln.apps.vision.resizer import resizer_for
from nnkiln.apps.vision.video import size_of
from nnkiln.formats.metadata import Metadata
from nnkiln.ir import Array, Graph, Tensor
from nnkiln.support.errors import InputError

_USUAL_SCALINGS = (
    "--mean 127.5 --std 127.5   -1 to 1, as for MobileNet, Inception and most SSDs",
    "--std 255                  0 to 1, as for YOLO, MNIST and many Keras models",
    "--std 1                    0 to 255, for a model that scales its own input",
    "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375   ImageNet's, as for torchvision",
)


@dataclass(frozen=True)
class Feeding:
    tensor: Tensor
    preprocessing: Preprocessing
    origin: str = ""
    """Where the mean and std are from, if not from the user."""
    centre: float = 1.0
    """The part of each side that is used."""

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.tensor)

    @property
    def planar(self) -> bool:
        return self.layout.channels > 1 and self.layout.channel_axis != len(self.tensor.shape) - 1

    @cached_property
    def levels(self) -> Array:
        """What the input stores for each of a pixel's 256 levels, in a row for each channel."""
        ramp = Image.frombytes("L", (256, 1), bytes(range(256))).convert("RGB")
        row = replace(self.tensor, shape=(1, 1, 256, self.layout.channels))
        return np.ascontiguousarray(image_input(ramp, row, self.preprocessing)[0][0, 0].T)

    @property
    def description(self) -> str:
        middle = f"the middle {self.centre:.1%} of " if self.centre < 1 else ""
        text, _, _ = describe_preprocessing(self.tensor, self.preprocessing).partition("; see ")
        return middle + text + self.origin

    @property
    def notice(self) -> str:
        guessed = not (self.origin or self.preprocessing.normalizes)
        return self.description + "; see --mean and --std" * guessed

    def check_scaling(self) -> None:
        """An 8-bit input's range tells how its pixels were scaled. Nothing tells for any other."""
        scaled = self.tensor.dtype.kind == "f" or self.tensor.quantization
        wide = scaled and self.tensor.dtype.itemsize > 1
        if wide and not self.preprocessing.normalizes:
            raise InputError(
                "the model does not say how pixels are scaled, so give --mean and --std",
                f"Its input is {self.tensor.dtype}, and each pixel becomes (x - mean) / std."
                " Choose as it was trained:",
                *_USUAL_SCALINGS[: None if self.layout.channels > 1 else -1],
            )

    def feed(self, image: Image.Image | Array) -> tuple[Array, Placement]:
        """Equal to `image_input`, but fast enough for video, whose frames are arrays of BGR."""
        width, height = size_of(image)
        left, top = (int(length * (1 - self.centre) / 2) for length in (width, height))
        if isinstance(image, Image.Image):
            middle = image.crop((left, top, width - left, height - top)) if left or top else image
            fitted, placement = fit_image(middle, self.layout, self.preprocessing.resize)
            pixels = np.asarray(fitted)
        else:
            size = width - 2 * left, height - 2 * top
            resizer = resizer_for(size, self.layout, self.preprocessing.resize)
            pixels = resizer.fit(image[top : height - top, left : width - left])
            placement = resizer.placement
        if self.layout.channels == 1:
            pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        pixels = pixels[..., ::-1] if self.layout.bgr else pixels
        planes = [row.take(pixels[..., channel]) for channel, row in enumerate(self.levels)]
        stored = np.stack(planes, 0 if self.planar else -1).reshape(self.tensor.shape)
        (scale_x, scale_y), (x, y) = placement.scale, placement.offset
        return stored, Placement(placement.scale, (x - left * scale_x, y - top * scale_y))


def choose_feeding(
    graph: Graph,
    metadata: Metadata,
    yolo: bool,
    mean: Numbers | None,
    std: Numbers | None,
    resize: str | None,
) -> Feeding:
    """What the user leaves open comes from the metadata, or else from how YOLO is trained."""
    if len(graph.inputs) != 1:
        raise InputError(
            f"a picture can feed one input, and the model has {len(graph.inputs)}",
            *wanted(graph.inputs),
        )
    (tensor,) = graph.inputs
    resize = resize or ("letterbox" if yolo else "stretch")
    given = Feeding(tensor, Preprocessing.parse(mean, std, resize))
    real = tensor.quantization or tensor.dtype.kind == "f"
    centred = tensor.dtype == np.int8 and metadata.mean and not metadata.std
    if given.preprocessing.normalizes or not (real or centred):
        return given
    if metadata.mean or metadata.std:
        stated = Preprocessing.parse(metadata.mean or None, metadata.std or None, resize)
        found = Feeding(tensor, stated, ", as the model's metadata says")
        # Where that only undoes the input's quantization, rounding twice would move some levels.
        bytewide = tensor.dtype.itemsize == 1
        if bytewide and np.abs(found.levels.astype(int) - given.levels).max() <= 1:
            return replace(given, origin=found.origin)
        return found
    if yolo and tensor.dtype.itemsize > 1:
        return Feeding(tensor, Preprocessing.parse(None, 255, resize), ", as YOLO is trained")
    return given
