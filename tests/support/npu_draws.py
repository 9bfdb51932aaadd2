"""Seeded random graphs of the layers that an Ethos-U takes, in the shapes that trouble Vela."""

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.ops.functions import Call
from nnkiln.ir.ops.reduction_formulas import REDUCTIONS
from tests.support.cases import tensor
from tests.support.draws import KINDS, Draws

FUNCTIONS = ("LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "RELU", "RELU6", "ABS")
MORE = ("function", "pair", "outer", "total", "mirror", "resize", "reduce", "attend", "flip")


class NpuDraws(Draws):
    def model(self):
        """One layer from a corner of its arithmetic, or a few in a row."""
        b = self.builder
        if self.pick(True, False, False):
            getattr(self, self.pick(*KINDS))()
            return b.tflite()
        size = (self.pick(1, self.between(1, 14)), self.pick(1, *[self.between(1, 14)] * 2))
        x = b.input((self.pick(1, 1, 1, 2), *size, self.pick(1, 2, 3, 8, 18)))
        for _ in range(self.between(2, 6)):
            x = getattr(self, self.pick(*MORE, *["layer"] * 5))(x)
        return b.tflite(x)

    def function(self, x):
        name = self.pick(*FUNCTIONS)
        if name == "LOGISTIC":
            return self.builder.logistic(x)
        fixed = {"scale": 1 / 128, "zero_point": 0} if name == "TANH" else {}
        if name == "RELU6":  # TFLite Micro's does not rescale.
            fixed = {"scale": x.scale, "zero_point": x.zero_point}
        return self.builder.function(name, x, parameter=0.2 * (name == "LEAKY_RELU"), **fixed)

    def pair(self, x):
        b = self.builder
        shape = self.pick(x.shape, x.shape[-1:], (1,), tuple(self.pick(1, n) for n in x.shape))
        scale = x.scale * self.pick(1, 1e-3, self.rng.uniform(0.3, 3))
        y = self.pick(b.input, b.constant)(shape, scale=scale)
        combine = self.pick(b.add, b.sub, b.mul, None)
        return (
            combine(*self.pick((x, y), (y, x)))
            if combine
            else b.function("SQUARED_DIFFERENCE", x, y)
        )

    def outer(self, x):
        b, (batch, rows, columns, depth) = self.builder, x.shape
        if 1 not in (rows, columns):
            return b.silu(x)
        return self.pick(b.mul, b.add)(x, b.reshape(x, (batch, columns, rows, depth)))

    def total(self, x):
        axis = self.between(1, 3)
        shape = tuple(1 if n == axis else length for n, length in enumerate(x.shape))
        y = tensor(shape, "int8", x.scale * self.rng.uniform(1, 2) * x.shape[axis] ** 0.5)
        term = REDUCTIONS["SUM"](Call((x,), y), x.shape[axis])
        return self.builder.node(ops.AlongAxes("SUM", term, (axis,), True), (x,), y)

    def mirror(self, x):
        margins = [(0, 0), *((self.pick(0, 0, 1), self.pick(0, 1)) for _ in range(3))]
        return self.builder._keep_scale(ops.MirrorPad(tuple(margins), True), (x,), None)[0]

    def resize(self, x):
        size = tuple(min(n * self.pick(2, 2, 2, 4), 40) for n in x.shape[1:3])
        kind = self.pick(ops.ResizeNearest, ops.ResizeBilinear)
        centred = kind is ops.ResizeBilinear and self.pick(True, False)
        return self.builder._keep_scale(kind(size, False, centred), (x,), None)[0]

    def reduce(self, x):
        return self.builder.mean(x, self.pick((1, 2), (1,), (2,), (3,)), keep_dims=True)

    def attend(self, x):
        return self.builder.softmax(x, beta=self.pick(1.0, 2.0))

    def flip(self, x):
        b = self.builder
        y = b.conv(x, 4, 1, zero_point=self.pick(0, -128, 5))
        y = b.quantize(y, dtype=np.uint8, scale=y.scale, zero_point=y.zero_point + 128)
        return b.quantize(y, scale=y.scale, zero_point=y.zero_point - 128)
