"""Seeded random layers and graphs, drawn to reach the corners of kernels and of the scheduler."""

import numpy as np

from tests.support.builder import Builder

ACTIVATIONS = (None, "relu", "relu", "relu6", "relu_n1_to_1")
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 19, 33)
KINDS = ("convolution", "depthwise", "dense", "pool", "add")
KINDS += ("mean", "softmax", "conversion", "movement")
"""The methods of `Draws` that each give one layer."""


class Draws:
    def __init__(self, seed):
        self.builder = Builder(seed)
        self.rng = self.builder.rng

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def window(self, dilations=(1, 1, 1, 2, 3)):
        """Arguments for a window, and the size of an image that it fits."""
        kernel = self.pick((1, 1), (3, 3), (3, 3), (self.between(1, 5), self.between(1, 7)))
        dilation = (self.pick(*dilations), self.pick(*dilations))
        padding = self.pick("same", "same", "valid")
        size = [
            self.between(1, 7),
            self.pick(1, 2, 4, 5, self.between(1, 12), self.between(20, 45)),
        ]
        if padding == "valid":
            size = [n + (k - 1) * d for n, k, d in zip(size, kernel, dilation, strict=True)]
        stride = (self.pick(1, 1, 2, 3), self.pick(1, 1, 2, 3, 4))
        return {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}, size

    def image(self, size, channels):
        return self.builder.input((self.pick(1, 1, 1, 2), *size, channels))

    def arithmetic(self, x, shape, channels):
        """Weights, biases and scales: ordinary ones, and those that each shortcut must survive."""
        options = {
            "activation": self.pick(*ACTIVATIONS),
            "per_channel": self.pick(True, True, False),
        }
        style = self.pick(
            "trained", "trained", "trained", "full", "extreme", "large", "far", "wild"
        )
        if style == "extreme":
            options["weights"] = self.rng.choice([-128, -127, 127], shape)
        elif style != "full":
            options["weights"] = np.clip(self.rng.normal(0, 40, shape), -127, 127)
        if self.pick(True, False):
            options |= {"scale": 0.05, "zero_point": self.pick(-128, self.between(-128, 127))}
        if style == "large":
            options |= {"weights": self.rng.integers(-1, 2, shape), "scale": 0.05}
            options["weight_scales"] = self.rng.uniform(0.05, 3, channels) * 0.05 / x.scale
        elif style == "far":
            # Sums that come within a whisker of overflowing 32 bits, or 24.
            reach = 255 * 127 * int(np.prod(shape)) // channels
            edge = self.pick(2**31 - 1 - reach, max(2**23 - reach // 8, 2**22))
            options |= {"bias": self.rng.choice([-edge, edge], channels), "scale": 0.05}
            options["weight_scales"] = self.rng.uniform(20, 120, channels) / edge * 0.05 / x.scale
        elif style == "wild":
            options["scale"] = 0.05
            options["weight_scales"] = 2.0 ** self.rng.integers(-34, -2, channels) * 0.05 / x.scale
        return options

    def convolution(self):
        window, size = self.window()
        groups, depth = self.pick(1, 1, 1, 2, 3), self.pick(*CHANNELS)
        channels = groups * self.pick(*CHANNELS[:8])
        x = self.image(size, groups * depth)
        arithmetic = self.arithmetic(x, (channels, *window["kernel"], depth), channels)
        return self.builder.conv(x, channels, groups=groups, **window, **arithmetic)

    def depthwise(self):
        window, size = self.window()
        multiplier = self.pick(1, 1, 1, 1, 2, 3)
        x = self.image(size, self.pick(*CHANNELS, 260))
        channels = x.shape[3] * multiplier
        arithmetic = self.arithmetic(x, (1, *window["kernel"], channels), channels)
        return self.builder.depthwise(x, multiplier=multiplier, **window, **arithmetic)

    def dense(self):
        depth, units = self.pick(*CHANNELS, 64, 130, 1030, 4200), self.pick(*CHANNELS, 300)
        x = self.builder.input((*self.pick((1,), (1,), (2,), (7,), (2, 3), (1, 2, 2)), depth))
        arithmetic = self.arithmetic(x, (units, depth), units)
        return self.builder.dense(x, units, keep_dims=True, **arithmetic)

    def pool(self):
        window, size = self.window(dilations=(1,))
        del window["dilation"]
        if self.pick(True, False, False):
            size = (self.between(1, 19), self.pick(1, 5, 19, 300))
            window = {"kernel": size, "stride": size, "padding": "valid"}
        x = self.image(size, self.pick(*CHANNELS))
        pool = self.pick(self.builder.average_pool, self.builder.max_pool)
        return pool(x, activation=self.pick(None, *ACTIVATIONS), **window)

    def add(self):
        shape = tuple(self.between(1, 6) for _ in range(self.between(0, 3)))
        shape += (self.pick(*CHANNELS, 150),)
        other = self.pick(shape, shape, shape[-1:], tuple(self.pick(1, n) for n in shape))
        scale = 2.0 ** self.rng.uniform(-8, 0)
        ratio = self.pick(1, 0.5, 1000, self.rng.uniform(0.1, 10), self.rng.uniform(0.5, 2))
        x = self.builder.input(shape, scale=scale)
        y = self.pick(self.builder.input, self.builder.constant)(other, scale=scale * ratio)
        widest = scale * max(ratio, 1)
        output = {"scale": widest * self.pick(1, 2, self.rng.uniform(0.5, 3))}
        output["zero_point"] = self.pick(-128, self.between(-128, 127))
        operands = self.pick((x, y), (y, x))
        return self.builder.add(*operands, activation=self.pick(*ACTIVATIONS), **output)

    def mean(self):
        x = self.builder.input(tuple(self.between(1, 7) for _ in range(self.between(2, 4))))
        axes = np.flatnonzero(self.rng.integers(0, 2, len(x.shape))).tolist() or [1]
        return self.builder.mean(x, tuple(axes), keep_dims=True)

    def softmax(self):
        shape = (self.between(1, 9), self.pick(1, 2, 10, 100, 400))
        x = self.builder.input(shape, scale=2.0 ** self.rng.uniform(-7, 0))
        return self.builder.softmax(x, beta=self.pick(1.0, 0.5, 2.0))

    def conversion(self):
        shape, b = (1, self.between(1, 9), self.between(1, 30)), self.builder
        if self.pick(True, False):
            return b.dequantize(b.quantize(b.input(shape, dtype=np.dtype(np.float32))))
        return b.quantize(b.input(shape), scale=2.0 ** self.rng.uniform(-8, -2), zero_point=-5)

    def movement(self, x=None):
        b = self.builder
        x = x or b.input(tuple(self.between(1, 7) for _ in range(self.between(1, 4))))
        axis = self.between(0, len(x.shape) - 1)
        kind = self.pick("transpose", "slice", "split", "concat", "pad")
        if kind == "transpose":
            return b.transpose(x, tuple(self.rng.permutation(len(x.shape)).tolist()))
        if kind == "slice":
            starts = (self.between(0, n - 1) for n in x.shape)
            return b.slice(x, tuple(slice(s, None, self.pick(1, 1, 2, -1)) for s in starts))
        if kind == "split" and x.shape[axis] > 1:
            first = self.between(1, x.shape[axis] - 1)
            return b.concat(b.split(x, (first, x.shape[axis] - first), axis)[::-1], axis)
        if kind == "pad":
            return b.pad(x, tuple((self.pick(0, 0, 2), self.pick(0, 1)) for _ in x.shape))
        return b.concat([x, x], axis)

    def graph(self, layers):
        """A network with branches, views and several outputs, some of them read by later layers."""
        b = self.builder
        size = self.pick((self.between(12, 30), self.between(3, 12)), (40, 1), (1, 40))
        if self.pick(True, False, False):
            x = b.transpose(b.input((1, self.between(2, 3), *size)), (0, 2, 3, 1))
        else:
            x = b.input((self.pick(1, 1, 1, 1, 2), *size, self.between(1, 6)))
        made, outputs = [x], []
        for _ in range(layers):
            made.append(self.layer(made[-1] if self.pick(*[True] * 5, False) else self.pick(*made)))
            if self.pick(True, *[False] * 7):
                outputs.append(made[-1])
        last = self.pick(made[-1], b.mean(made[-1], (1, 2), keep_dims=True))
        return tuple(dict.fromkeys([last, *outputs]))

    def layer(self, x):
        b, channels = self.builder, self.pick(4, 6, 8, 13, 24)
        window = {
            "kernel": self.pick(3, 3, (2, 1), (5, 3), 1),
            "stride": self.pick(1, 1, 1, 1, 2, (3, 1)),
            "dilation": self.pick(1, 1, 1, 2),
        }
        kind = self.pick(
            *[
                "conv",
                "conv",
                "depthwise",
                "residual",
                "branches",
                "channels",
                "pad",
                "pool",
                "table",
                "move",
            ]
        )
        if kind == "conv":
            return b.conv(x, channels, activation="relu", **window)
        if kind == "depthwise":
            return b.depthwise(x, **window)
        if kind == "residual":
            stride = window.pop("stride")
            y = b.conv(b.conv(x, self.pick(8, 16), stride=stride, **window), channels)
            direct = stride == 1 and x.shape[3] == channels
            return b.add(y, x if direct else b.conv(x, channels, 1, stride=stride))
        same = {"scale": x.scale, "zero_point": x.zero_point}
        if kind == "branches":
            parts = [b.conv(x, self.between(2, 8), self.pick(1, 3), **same) for _ in range(2)]
            return b.concat([*parts, x][: self.between(2, 3)], 3)
        if kind == "channels" and x.shape[3] > 1:
            left, right = b.split(x, (x.shape[3] // 2, (x.shape[3] + 1) // 2), 3)
            return b.concat([b.depthwise(right, **same), left], 3)
        if kind == "pad":
            margins = (
                (0, 0),
                (self.between(0, 3), 2),
                (1, self.between(1, 2)),
                (0, self.pick(0, 3)),
            )
            return b.conv(b.pad(x, margins), channels, padding="valid")
        if kind == "pool":
            pool = self.pick(b.max_pool, b.average_pool)
            return pool(x, self.pick(2, 3), stride=self.pick(1, 2), padding="same")
        if kind == "move" and x.shape[0] == 1:
            moved = self.movement(x)
            return moved if moved.shape[0] <= 2 and moved.size > 40 else x
        return b.quantize(
            self.pick(b.conv(x, channels, 1), b.depthwise(x)), scale=0.04, zero_point=7
        )
