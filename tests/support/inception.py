"""Inception V3 as TensorFlow froze it in 2015, with that graph's operators.

The architecture is that of Szegedy and others, "Rethinking the Inception Architecture for Computer
Vision". Cut it at `Mul`, of 1x299x299x3 values in -1 to 1, and at `softmax`, of 1,008 classes.
"""

import numpy as np

from tests.support.graphdef import FLOAT, UINT8, GraphBuilder

ROW, COLUMN = (1, 7), (7, 1)


def inception_v3(width=1.0, seed=0):
    """Give the file's contents, with seeded weights. `width` scales the channels: 1 makes 96 MB."""
    return _frozen(_Inception(width, seed))


def trained_inception_v3(weights):
    """The same with torchvision's weights, given by name. It has 1,000 classes."""
    return _frozen(_Trained(weights))


def _frozen(b):
    x = b.chain("conv", b.preprocessing(), (32, 3, 2, "VALID"), (32, 3, 1, "VALID"), (64, 3))
    x = b.pool("pool", x, "MaxPool", 3, 2, "VALID")
    x = b.conv("conv_4", b.conv("conv_3", x, 80, 1, 1, "VALID"), 192, 3, 1, "VALID")
    x = b.pool("pool_1", x, "MaxPool", 3, 2, "VALID")
    for name, pooled in (("mixed", 32), ("mixed_1", 64), ("mixed_2", 64)):
        x = b.block(name, x, 64, [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)], pooled)
    x = b.reduction("mixed_3", x, [(384, 3)], [(64, 1), (96, 3), (96, 3)])
    for number, n in zip(range(4, 8), (128, 160, 160, 192), strict=True):
        twice = [(n, 1), (n, COLUMN), (n, ROW), (n, COLUMN), (192, ROW)]
        x = b.block(f"mixed_{number}", x, 192, [(n, 1), (n, ROW), (192, COLUMN)], twice, 192)
    longer = [(192, 1), (192, ROW), (192, COLUMN), (192, 3)]
    x = b.reduction("mixed_8", x, [(192, 1), (320, 3)], longer)
    for name, pool in (("mixed_9", "AvgPool"), ("mixed_10", "MaxPool")):
        x = b.block(name, x, 320, [(384, 1)], [(448, 1), (384, 3)], 192, pool, forks=384)
    b.classifier(b.pool("pool_3", x, "AvgPool", 8, 1, "VALID"))
    return b.content()


class _Inception(GraphBuilder):
    scaled = False

    def __init__(self, width, seed):
        super().__init__(version=0)
        self.width, self.rng, self.channels = width, np.random.default_rng(seed), {"Mul": 3}

    def preprocessing(self):
        x = self.node(
            "DecodeJpeg",
            self.constant(b"", "DecodeJpeg/contents"),
            name="DecodeJpeg",
            T=None,
            channels=3,
        )
        x = self.node("Cast", x, name="Cast", T=None, SrcT=UINT8, DstT=FLOAT)
        x = self.node("ExpandDims", x, 0, name="ExpandDims")
        x = self.node("ResizeBilinear", x, [299, 299], name="ResizeBilinear")
        return self.node("Mul", self.node("Sub", x, 128.0, name="Sub"), 1 / 128, name="Mul")

    def unit(self, shape):
        weights = self.rng.standard_normal(shape, np.float32) * np.sqrt(2 / np.prod(shape[:3]))
        mean, beta = self.rng.normal(0, 0.1, (2, shape[3]))
        variance, gamma = self.rng.uniform(0.7, 1.3, (2, shape[3]))
        return weights, mean, variance, beta, gamma

    def conv(self, name, x, channels, kernel, stride=1, padding="SAME"):
        channels = self.channels[name] = max(round(channels * self.width), 1)
        shape = (*np.broadcast_to(kernel, 2), self.channels[x], channels)
        weights, mean, variance, beta, gamma = self.unit(shape)
        weights = self.constant(weights, f"{name}/conv2d_params")
        strides = [1, stride, stride, 1]
        x = self.node("Conv2D", x, weights, name=f"{name}/Conv2D", strides=strides, padding=padding)
        x = self.node(
            "BatchNormWithGlobalNormalization",
            *(x, mean, variance, beta, gamma),
            name=f"{name}/batchnorm",
            variance_epsilon=0.001,
            scale_after_normalization=self.scaled,
        )
        check = self.node("CheckNumerics", x, name=f"{name}/CheckNumerics", message="not finite")
        x = self.node("Identity", x, f"^{check}", name=f"{name}/control_dependency")
        return self.node("Relu", x, name=name)

    def chain(self, name, x, *layers):
        for number, layer in enumerate(layers):
            x = self.conv(name + f"_{number}" * bool(number), x, *layer)
        return x

    def pool(self, name, x, op, size, stride, padding):
        self.channels[name] = self.channels[x]
        window = {"ksize": [1, size, size, 1], "strides": [1, stride, stride, 1]}
        return self.node(op, x, name=name, padding=padding, **window)

    def join(self, name, parts):
        self.channels[f"{name}/join"] = sum(self.channels[part] for part in parts)
        return self.node("Concat", 3, *parts, name=f"{name}/join", N=len(parts))

    def block(self, name, x, direct, first, second, pooled, pool="AvgPool", forks=0):
        parts = [self.conv(f"{name}/conv", x, direct, 1)]
        for tower, layers in ((f"{name}/tower", first), (f"{name}/tower_1", second)):
            end = self.chain(f"{tower}/conv", x, *layers)
            prongs = {"conv": (1, 3), "conv_1": (3, 1)} if forks else {}
            ends = [self.conv(f"{tower}/mixed/{n}", end, forks, k) for n, k in prongs.items()]
            parts += ends or [end]
        x = self.pool(f"{name}/tower_2/pool", x, pool, 3, 1, "SAME")
        return self.join(name, [*parts, self.conv(f"{name}/tower_2/conv", x, pooled, 1)])

    def reduction(self, name, x, *towers):
        parts = [
            self.chain(f"{name}/{tower}/conv", x, *layers[:-1], (*layers[-1], 2, "VALID"))
            for tower, layers in zip(("tower", "tower_1"), towers, strict=True)
        ]
        return self.join(name, [*parts, self.pool(f"{name}/pool", x, "MaxPool", 3, 2, "VALID")])

    def classifier(self, x):
        depth = self.channels[x]
        weights = self.rng.standard_normal((depth, 1008), np.float32) / np.sqrt(depth)
        x = self.node("Reshape", x, [1, depth], name="pool_3/_reshape")
        x = self.node("MatMul", x, weights, name="softmax/logits/MatMul")
        x = self.node("BiasAdd", x, self.rng.normal(0, 0.1, 1008), name="softmax/logits")
        return self.node("Softmax", x, name="softmax")


class _Trained(_Inception):
    scaled = True

    def __init__(self, weights):
        super().__init__(width=1, seed=0)
        suffix = ".conv.weight"
        units = [n.removesuffix(suffix) for n in weights if n.endswith(suffix) and "Aux" not in n]
        # Their names sort in the order of building, but that the 5x5 branch comes before the 3x3.
        self.weights, self.units = weights, iter(sorted(units, key=lambda n: n.replace("5x5", "2")))

    def unit(self, shape):
        name = next(self.units)
        taps = self.weights[f"{name}.conv.weight"].transpose(2, 3, 1, 0)
        assert taps.shape == shape, name
        parts = ("running_mean", "running_var", "bias", "weight")
        return taps, *(self.weights[f"{name}.bn.{part}"] for part in parts)

    def pool(self, name, x, op, size, stride, padding):
        """torchvision's blocks all average, and count their padding."""
        if padding == "VALID":
            return super().pool(name, x, op, size, stride, padding)
        padded = self.node("Pad", x, [[0, 0], [1, 1], [1, 1], [0, 0]], name=f"{name}/pad")
        self.channels[padded] = self.channels[x]
        return super().pool(name, padded, "AvgPool", size, stride, "VALID")

    def classifier(self, x):
        """A 1x1 convolution, as in TF-Slim. LiteRT rounds a dense layer unlike TFLite Micro."""
        taps = self.weights["fc.weight"].T[None, None]
        x = self.node("Conv2D", x, taps, name="logits/Conv2D", strides=[1] * 4, padding="VALID")
        x = self.node("BiasAdd", x, self.weights["fc.bias"], name="logits")
        return self.node("Softmax", self.node("Reshape", x, [1, -1]), name="softmax")
