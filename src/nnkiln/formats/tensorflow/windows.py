"""Convolutions, pools and resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from nnkiln.formats import network as net
from nnkiln.formats.network import Value
from nnkiln.formats.reading import UnsupportedError
from nnkiln.formats.tensorflow.layer import Importer, Layer
from nnkiln.ir import ops
from nnkiln.ir.ops import Axis
from nnkiln.ir.ops.sliding import same_padding


def _image(layer: Layer, position: int = 0) -> Value:
    if layer.ranked(position, 4).dtype.kind != "f":
        raise UnsupportedError(f"on {layer[position].dtype}")
    return layer.image(position)


def _spatial(layer: Layer, numbers: Sequence[int], role: str) -> tuple[int, int]:
    """The rows' and the columns', of one number for each of an image's axes."""
    if len(numbers) != 4:
        raise ValueError(f"its {role} are {tuple(numbers)}")
    return (numbers[2], numbers[3]) if layer.channels_first else (numbers[1], numbers[2])


def _steps(layer: Layer, name: str) -> tuple[int, int]:
    numbers = layer.node.integers(name) or (1,) * 4 * (name == "dilations")
    rows, columns = _spatial(layer, numbers, name)
    if min(numbers) < 1:
        raise ValueError(f"its {name} are {numbers}")
    if sum(numbers) != rows + columns + 2:
        raise UnsupportedError("across the batch or the channels")
    return rows, columns


def _axes(layer: Layer, lengths: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    steps = list(zip(kernel, _steps(layer, "strides"), _steps(layer, "dilations"), strict=True))
    match layer.node.text("padding"):
        case "SAME":
            return [same_padding(n, *each) for n, each in zip(lengths, steps, strict=True)]
        case "VALID":
            return [Axis(*each) for each in steps]
        case "EXPLICIT":
            flat = layer.node.integers("explicit_paddings")
            before, after = (_spatial(layer, flat[side::2], "paddings") for side in (0, 1))
            return [Axis(*steps[n], before[n], after[n]) for n in (0, 1)]
    raise ValueError("its kind of padding is unknown")


def _filter(layer: Layer, image: Value) -> Value:
    weights = layer.ranked(1, 4)
    if weights.dtype != image.dtype or not weights.size:
        raise ValueError(f"its weights cannot be {weights.dtype} {weights.shape}")
    return weights


def _convolution(layer: Layer) -> Value:
    """Filters are (row, column, input channel, output channel or multiplier)."""
    image = _image(layer)
    weights = _filter(layer, image)
    if layer.node.op == "DepthwiseConv2dNative":
        weights = weights.reshape((*weights.shape[:2], 1, -1))
    axes, groups = (
        _axes(layer, image.shape[1:3], weights.shape[:2]),
        image.shape[3] // weights.shape[2],
    )
    return layer.restored(net.convolve(image, weights.moveaxis(3, 0), axes, groups))


def _transposed(layer: Layer) -> Value:
    """It gives the shape of the image whose convolution it reverses."""
    image = _image(layer, 2)
    weights = _filter(layer, image)
    size = _spatial(layer, layer.integers(0, "output shape"), "output lengths")
    axes = []
    for a, length, wanted in zip(
        _axes(layer, size, weights.shape[:2]), image.shape[1:], size, strict=False
    ):
        if a.output_length(wanted) != length:
            raise ValueError(f"an output of {size} does not suit an input of {image.shape}")
        after = (length - 1) * a.stride + a.span - a.before - wanted
        axes.append(Axis(a.taps, a.stride, a.dilation, a.before, after))
    return layer.restored(net.convolve_transposed(image, weights.moveaxis(2, 0), axes))


def _pool(pool: Callable[[Value, Sequence[Axis]], Value], layer: Layer) -> Value:
    image = _image(layer)
    return layer.restored(pool(image, _axes(layer, image.shape[1:3], _steps(layer, "ksize"))))


def _resize(kind: type[ops.ResizeBilinear | ops.ResizeNearest], layer: Layer) -> Value:
    image, (height, width) = layer.ranked(0, 4), layer.integers(1, "size", 2)
    corners, centres = layer.node.flag("align_corners"), layer.node.flag("half_pixel_centers")
    if min(height, width) < 1 or (corners and centres):
        raise ValueError(f"its size is {height}x{width}, or it aligns both corners and centres")
    image = image.astype("float32") if kind is ops.ResizeBilinear else image
    return Value.of(image.network, image.laid()).moved(kind((height, width), corners, centres))


IMPORTERS: dict[str, Importer] = {
    "AvgPool": partial(_pool, net.average_pool),
    "Conv2D": _convolution,
    "Conv2DBackpropInput": _transposed,
    "DepthwiseConv2dNative": _convolution,
    "MaxPool": partial(_pool, net.max_pool),
    "ResizeBilinear": partial(_resize, ops.ResizeBilinear),
    "ResizeNearestNeighbor": partial(_resize, ops.ResizeNearest),
}
