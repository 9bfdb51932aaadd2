"""Caffe files with seeded weights, and OpenCV 4's results for them."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nnkiln.formats.caffe.prototxt import parse
from nnkiln.formats.caffe.reader import _Reader
from nnkiln.formats.caffe.weights import Tally
from nnkiln.formats.selection import Selection

OPENCV4 = Path(os.environ.get("NNKILN_OPENCV4") or Path(sys.prefix, "opencv4"))
"""OpenCV 5 has no Caffe reader, so scripts/install puts version 4 in a folder of its own."""

_FORWARD = """
import pickle, sys
sys.path.insert(0, sys.argv[1])
import cv2
cv2.setNumThreads(1)
net = cv2.dnn.readNetFromCaffe(*sys.argv[2:])
net.enableWinograd(False)
net.enableFusion(False)
inputs, outputs = pickle.load(sys.stdin.buffer)
for name, value in inputs.items():
    net.setInput(value, name)
pickle.dump(net.forward(outputs), sys.stdout.buffer)
"""


def opencv(prototxt, caffemodel, inputs, layers):
    """Give what these layers write. `inputs` are arrays by name."""
    if not (OPENCV4 / "cv2").is_dir():
        pytest.skip("needs OpenCV 4; run scripts/install")
    command = [sys.executable, "-c", _FORWARD, OPENCV4, prototxt, caffemodel]
    done = subprocess.run(command, input=pickle.dumps((inputs, layers)), capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return pickle.loads(done.stdout)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _blob(array, form):
    if form == "v1":
        lengths = (1, 1, 1, 1, *array.shape)[-4:]
        shape = b"".join(_field(number, n) for number, n in enumerate(lengths, 1))
    else:
        shape = _field(7, _field(1, b"".join(map(_varint, array.shape))))
    if form == "raw":
        return shape + _field(10, 2) + _field(12, array.astype("<f2").tobytes())
    return shape + _field(5, array.astype("<f4").tobytes())


def caffemodel(blobs, form="floats"):
    """From each layer's arrays, by its name. `form` may be "v1", or "raw" for NVIDIA's halves."""
    layer, name, array = (2, 4, 6) if form == "v1" else (100, 1, 7)
    return b"".join(
        _field(
            layer,
            _field(name, key.encode()) + b"".join(_field(array, _blob(a, form)) for a in arrays),
        )
        for key, arrays in blobs.items()
    )


class _Drawn(Tally):
    """Our reader says which shapes to draw. OpenCV, which checks them, gives them their meaning."""

    def __init__(self, seed):
        super().__init__()
        self.rng, self.drawn = np.random.default_rng(seed), {}

    def take(self, layer, index, shape):
        values = self.rng.uniform(0.5, 1.5, shape)
        if len(shape) > 1:
            values = self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        return self.drawn.setdefault(layer, {}).setdefault(index, values)


def seeded_blobs(prototxt, seed=0, **shapes):
    reader, weights = _Reader(parse(prototxt.read_bytes(), ""), prototxt, Selection()), _Drawn(seed)
    reader._walk(weights, {**reader.description.inputs, **shapes})
    return {
        name: [arrays.get(index, np.ones(1)) for index in range(max(arrays) + 1)]
        for name, arrays in weights.drawn.items()
    }


def layer(kind, name, *bottoms, tops=None, **settings):
    """The text of a layer, which writes its own name. Each setting is a message's text."""
    ports = [f'bottom: "{each}"' for each in bottoms] + [f'top: "{t}"' for t in tops or [name]]
    blocks = [f"{key}_param {{ {text} }}" for key, text in settings.items()]
    return "\n  ".join(["layer {", f'name: "{name}" type: "{kind}"', *ports, *blocks]) + "\n}\n"


def source(name, *shape):
    return layer("Input", name, input=f"shape {{ {' '.join(f'dim: {n}' for n in shape)} }}")


def saved(folder, *layers, form="floats"):
    """Write net.prototxt, and net.caffemodel beside it."""
    path = folder / "net.prototxt"
    path.write_text("".join(layers))
    path.with_suffix(".caffemodel").write_bytes(caffemodel(seeded_blobs(path), form))
    return path
