"""Kernels that resize an image, at positions that are worked out beforehand and kept in tables."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.kernels.cost import Cost
from nnkiln.backend.kernels.portable.routines import RoutineKernel
from nnkiln.backend.kernels.syntax import linear, loop, wrapped
from nnkiln.backend.kernels.unit import Unit
from nnkiln.backend.lowering.views import dense_strides
from nnkiln.ir import Shape, ops
from nnkiln.ir.ops.resize import WEIGHT_BITS, Neighbours

_ONE = 2**WEIGHT_BITS


def _each_output(
    shape: Shape, row: Sequence[str], pixel: Sequence[str], channel: Sequence[str], result: str
) -> list[str]:
    """Run the given lines for each row `y`, pixel `x` and channel `c`, and store `result`."""
    batches, height, width, depth = shape
    target = linear(*zip(("batch", "y", "x", "c"), dense_strides(shape), strict=True))
    channels = loop("c", depth, [*channel, *wrapped(f"output[{target}] = {result};")])
    pixels = loop("x", width, [*pixel, *channels])
    return loop("batch", batches, loop("y", height, [*row, *pixels]))


class ResizeNearest(RoutineKernel[ops.ResizeNearest]):
    computes = ops.ResizeNearest
    stack_bytes = 64

    def cost(self, rows: int) -> Cost:
        return Cost(5 * self.step.output.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        shape = self.step.node.inputs[0].shape
        y, x = (unit.constant("sources", table) for table in self.meaning.sources(shape))
        start = zip(("batch", f"{y}[y]", f"{x}[x]"), dense_strides(shape), strict=False)
        pixel = wrapped(f"const int32_t nearest = {linear(*start)};")
        return _each_output(self.step.node.output.shape, [], pixel, [], "input[nearest + c]")


class ResizeBilinear(RoutineKernel[ops.ResizeBilinear]):
    computes = ops.ResizeBilinear
    stack_bytes = 176

    def cost(self, rows: int) -> Cost:
        return Cost(20 * self.step.output.size)

    def write(self, unit: Unit, rows: int) -> list[str]:
        (image,), dtype = self.step.node.inputs, self.step.output.dtype
        axes = self.meaning.neighbours(image)
        # With 7 fraction bits in each weight, float32 rounds nothing and integers can stand in.
        if dtype.kind == "u" and not any((axis.weights * 128 % 1).any() for axis in axes):
            axes = [Neighbours(a.first, a.second, (a.weights * _ONE).astype(int)) for a in axes]
        whole, strides = axes[0].weights.dtype.kind == "i", dense_strides(image.shape)
        weight_type, one = ("int32_t", _ONE) if whole else ("float", "1.0f")

        def sides(axis: int, index: str, names: tuple[str, str], start: str) -> list[str]:
            found = axes[axis]
            lines = []
            for name, ends in zip(names, (found.first, found.second), strict=True):
                table = unit.constant("sources", ends * strides[1 + axis])
                lines.append(f"const int32_t {name} = {linear(start, f'{table}[{index}]')};")
            weights = unit.constant("weights", found.weights.astype("i2" if whole else "f4"))
            return [
                *lines,
                f"const {weight_type} {names[1]}_weight = {weights}[{index}];",
                f"const {weight_type} {names[0]}_weight = {one} - {names[1]}_weight;",
            ]

        row = sides(0, "y", ("top", "bottom"), linear(("batch", strides[0])))
        pixel = sides(1, "x", ("left", "right"), "0")
        corners = [(y, x) for x in ("left", "right") for y in ("top", "bottom")]
        channel, result = self._in_integers(corners) if whole else self._in_floats(corners)
        shape = self.step.node.output.shape
        return _each_output(shape, row, pixel, channel, f"({unit.dialect.type(dtype)})({result})")

    def _in_integers(self, corners: list[tuple[str, str]]) -> tuple[list[str], str]:
        dtype = self.step.output.dtype
        kind = "int32_t" if dtype.itemsize == 1 else "int64_t"
        lines = [f"{kind} sum = 0;"]
        lines += [
            f"sum += ({kind})input[{y} + {x} + c] * ({y}_weight * {x}_weight);" for y, x in corners
        ]
        # Halves round away from zero.
        sign = " - (sum < 0)" * (dtype.kind == "i")
        return lines, f"(sum + {_ONE**2 // 2}{sign}) >> {2 * WEIGHT_BITS}"

    def _in_floats(self, corners: list[tuple[str, str]]) -> tuple[list[str], str]:
        rounds = self.step.output.dtype.kind == "u"
        note = "/* Volatile, so that no product is fused with its sum and left unrounded. */"
        lines = [note, "volatile float parts[4];"] if rounds else ["float parts[4];"]
        lines += [
            f"parts[{n}] = input[{y} + {x} + c] * {y}_weight * {x}_weight;"
            for n, (y, x) in enumerate(corners)
        ]
        return lines, "parts[0] + parts[1] + parts[2] + parts[3]" + " + 0.5f" * rounds


KERNELS = (ResizeNearest, ResizeBilinear)
