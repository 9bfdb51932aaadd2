"""Pictures: decoded upright and opaque, resized, and laid out as a model's input asks."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nnkiln.apps.samples.preprocessing import Preprocessing
from nnkiln.apps.samples.source import Source, only_input
from nnkiln.apps.samples.values import Sample, wanted
from nnkiln.ir import Array, Quantization, Tensor
from nnkiln.support.errors import InputError
from nnkiln.support.loading import reading
from nnkiln.support.options import Resize

SUFFIXES = (
    *(".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".pnm", ".ppm"),
)
MAX_PIXELS = 2**27

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MARGIN = (114, 114, 114)
"""The grey with which YOLO's training pads."""


class _NoImageError(InputError):
    """A file is in none of the formats, whatever its name says."""


@dataclass(frozen=True)
class Layout:
    height: int
    width: int
    channels: int
    channel_axis: int | None
    bgr: bool = False

    @classmethod
    def of(cls, tensor: Tensor) -> Layout:
        """Channels are last or first, and 1 or 3; a grey input may have no axis for them."""
        shape, bgr = tensor.shape, tensor.bgr
        if len(shape) == 3 and shape[0] == 1 and min(shape[1:]) > 3:
            return cls(shape[1], shape[2], 1, None)
        if len(shape) == 3 or (len(shape) == 4 and shape[0] == 1):
            if shape[-1] in (1, 3):
                return cls(shape[-3], shape[-2], shape[-1], len(shape) - 1, bgr)
            if shape[-3] in (1, 3):
                return cls(shape[-2], shape[-1], shape[-3], len(shape) - 3, bgr)
        raise InputError(
            "the model does not take an image",
            *wanted([tensor]),
            "One that does has a batch of 1, rows and columns, and 1 or 3 channels.",
        )


@dataclass(frozen=True)
class Placement:
    """Where a picture lies in the input: a point (x, y) goes to `point * scale + offset`."""

    scale: tuple[float, float]
    offset: tuple[float, float]


def is_image(path: Path) -> bool:
    """Judge by the header alone. One that is damaged or too large raises InputError."""
    try:
        with _opened(path):
            return True
    except _NoImageError:
        return False


def load_image(path: Path) -> Image.Image:
    """Decode as 8-bit RGB, turned as EXIF says, with white behind whatever is transparent."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):
            image = Image.fromarray(_bytes(np.asarray(image) / 257))
        elif image.mode == "F":
            image = Image.fromarray(_bytes(np.nan_to_num(np.asarray(image)) * 255.0))
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert("RGB")


def fit_image(image: Image.Image, layout: Layout, resize: Resize) -> tuple[Image.Image, Placement]:
    """Resize bilinearly: the whole picture, its middle, or the whole picture between margins."""
    width, height = size = layout.width, layout.height
    scales = width / image.width, height / image.height
    if resize == "crop":
        scale = max(scales)
        left, top = (
            max(image.width - width / scale, 0) / 2,
            max(image.height - height / scale, 0) / 2,
        )
        box = (left, top, image.width - left, image.height - top)
        placement = Placement((scale, scale), (-left * scale, -top * scale))
        return image.resize(size, Image.Resampling.BILINEAR, box), placement
    if resize == "letterbox":
        width, height = (max(round(length * min(scales)), 1) for length in image.size)
    corner = (layout.width - width) // 2, (layout.height - height) // 2
    fitted = Image.new("RGB", size, _MARGIN)
    fitted.paste(image.resize((width, height), Image.Resampling.BILINEAR), corner)
    return fitted, Placement((width / image.width, height / image.height), corner)


def image_input(
    image: Image.Image, tensor: Tensor, preprocessing: Preprocessing
) -> tuple[Array, Placement]:
    """Give the input's stored values for an RGB picture, and where the picture lies in them."""
    layout = Layout.of(tensor)
    fitted, placement = fit_image(image, layout, preprocessing.resize)
    pixels = np.asarray(fitted.convert("L") if layout.channels == 1 else fitted)
    if layout.channels > 1 and layout.bgr:
        pixels = pixels[..., ::-1]
    if layout.channels > 1 and layout.channel_axis != len(tensor.shape) - 1:
        pixels = pixels.transpose(2, 0, 1)
    if _spans_type(tensor, preprocessing):
        stored = pixels.astype(np.int16) + np.iinfo(tensor.dtype).min
        return stored.astype(tensor.dtype).reshape(tensor.shape), placement
    if tensor.dtype == np.int8 and not (tensor.quantization or preprocessing.std):
        # A pixel less its mean saturates, as in TIDL.
        tensor = replace(tensor, quantization=Quantization((1.0,), (0,)))
    return preprocessing.store(pixels, tensor, "the image", layout.channel_axis), placement


def describe_preprocessing(tensor: Tensor, preprocessing: Preprocessing) -> str:
    layout = Layout.of(tensor)
    if _spans_type(tensor, preprocessing):
        values = f"0 to 255 spread over {tensor.dtype}'s range"
    else:
        values = preprocessing.formula if preprocessing.normalizes else "left as 0 to 255"
    colours = "grey" if layout.channels == 1 else "BGR" if layout.bgr else "RGB"
    return (
        f"images are resized to {layout.width}x{layout.height} ({preprocessing.resize}), "
        f"{colours}, with pixels {values}"
        + ("" if preprocessing.normalizes else "; see --mean and --std")
    )


def open_image(path: Path, inputs: Sequence[Tensor], preprocessing: Preprocessing) -> Source:
    tensor = only_input(path, inputs)

    def read() -> Iterator[Sample]:
        yield (image_input(load_image(path), tensor, preprocessing)[0],)

    notice = describe_preprocessing(tensor, preprocessing)
    return Source(path, 1, read, False, notices=(notice,), kind="image")


def _spans_type(tensor: Tensor, preprocessing: Preprocessing) -> bool:
    """An 8-bit input's range was calibrated to that of its pixels, whatever they were scaled to."""
    return tensor.dtype.name in ("int8", "uint8") and not preprocessing.normalizes


def _bytes(levels: Array) -> Array:
    return np.asarray(np.clip(np.rint(levels), 0, 255), np.uint8)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    oversized = InputError(
        f"{path} is too large", f"An image may have {MAX_PIXELS:,} pixels. Scale it down first."
    )
    with reading(path), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise oversized
                yield image
        except UnidentifiedImageError:
            raise _NoImageError(
                f"{path} is not an image", f"These formats are read: {', '.join(_FORMATS)}."
            ) from None
        except Image.DecompressionBombError:
            raise oversized from None
        except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
            raise InputError(f"{path} is truncated or damaged", f"{error}") from error
