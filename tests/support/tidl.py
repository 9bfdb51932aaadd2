"""Write TIDL's two binaries, by the structures in TI's `tidl_create_params.h`."""

import numpy as np

DATA, CONVOLUTION, POOLING, RELU, PRELU, ELTWISE, DENSE, SOFTMAX, BATCH_NORM, BIAS = range(10)
SCALE, DECONVOLUTION, CONCAT, SPLIT, SLICE, CROP, FLATTEN, DROPOUT, ARG_MAX, DETECTION = range(
    10, 20
)


class Network:
    """A tensor is its number and its shape."""

    def __init__(self, weight_bytes=1, centred=False):
        self.words = np.zeros(8 + 256 * 473, "<i4")
        self.words[1:7] = weight_bytes, weight_bytes, 2, 1, 4, 1
        self.slots = self.words[8:].reshape(256, 473)
        self.parameters, self.centred, self.rng = b"", centred, np.random.default_rng(0)

    def layer(self, kind, inputs, shape, words=None, element_type=0, scale=0):
        position = int(self.words[0])
        self.words[0] += 1
        slot, outputs = self.slots[position], [(position, shape)] if shape else []
        slot[50:53], slot[470:] = (
            (kind, len(inputs) or -1, len(outputs) or -1),
            (1, 0, self.centred),
        )
        for first, ports in ((53, inputs), (261, outputs)):
            for index, (number, lengths) in enumerate(ports):
                record = slot[first + 13 * index :][:13]
                record[:4], record[9:] = (number, element_type, 4, scale), lengths
        for first, values in (words or {}).items():
            slot[first : first + np.size(values)] = values
        return position, shape

    def weights(self, *shape, zero=128, unit=1 / 256):
        """Give what they stand for. With the default unit, the layer's Q must be 65,536."""
        stored = self.rng.integers(0, 256 if self.words[1] == 1 else 400, shape)
        self.parameters += stored.astype(f"<u{self.words[1]}").tobytes()
        return ((stored - zero) * unit).astype(np.float32)

    def biases(self, count):
        stored = self.rng.integers(-900, 900, count)
        self.parameters += stored.astype("<i2").tobytes()
        return (stored / 256).astype(np.float32)

    def save(self, folder):
        (folder / "tidl_param_x.bin").write_bytes(self.parameters)
        (folder / "tidl_net_x.bin").write_bytes(self.words.tobytes())
        return folder / "tidl_net_x.bin"


def convolution_words(inputs, outputs, kernel, stride=1, pad=0, groups=1):
    shape = (inputs, outputs, groups, kernel, kernel, stride, stride, 1, 1, pad, pad)
    return {9: shape, 20: (65536, 128, 65536)}


def small_classifier():
    """An 8x8 picture to 5 classes, through most kinds of layer."""
    n = Network()
    x = n.layer(DATA, [], (1, 3, 8, 8), scale=255)
    x = n.layer(BATCH_NORM, [x], (1, 3, 8, 8), {8: (3, 65536), 12: (65536 * 64, 0)})
    n.weights(3), n.biases(3)
    pooled = {26: (1, 1, 1), 32: (2, 2, 2, 2)}
    x = n.layer(CONVOLUTION, [x], (1, 8, 4, 4), convolution_words(3, 8, 3, pad=1) | pooled)
    n.weights(8, 3, 3, 3), n.biases(8)
    y = n.layer(POOLING, [x], (1, 8, 4, 4), {1: (1, 3, 3, 1, 1, 1, 1)})
    y = n.layer(CONCAT, [x, n.layer(ELTWISE, [x, y], (1, 8, 4, 4), {5: 1})], (1, 16, 4, 4))
    y = n.layer(FLATTEN, [n.layer(CROP, [y, x], (1, 16, 2, 2), {3: (1, 2)})], (1, 1, 1, 64))
    y = n.layer(DENSE, [y], (1, 1, 1, 5), {9: (64, 5, 65536 * 4, 128, 65536 * 8)})
    n.weights(5, 64), n.biases(5)
    n.layer(DATA, [n.layer(SOFTMAX, [y], (1, 1, 1, 5))], None)
    return n
