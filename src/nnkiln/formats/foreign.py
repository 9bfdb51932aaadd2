"""Name a file that is no model we read, and say what to bring in its place.

Only names and first bytes are looked at. Nothing is unpacked or unpickled.
"""

from __future__ import annotations

import re
from pathlib import Path

from nnkiln.support.errors import InputError

FORMATS = "a TFLite (.tflite), ONNX (.onnx), frozen TensorFlow (.pb), Caffe or TIDL model"

_PYTORCH = (
    "a PyTorch file",
    'Load it in PyTorch, then: torch.onnx.export(model.eval(), (example_input,), "model.onnx").',
)
_KERAS = (
    "a Keras model",
    "Export it as TFLite: tf.lite.TFLiteConverter.from_keras_model(model).convert(),"
    ' or as ONNX: model.export("model.onnx", format="onnx").',
)
_SAVED_MODEL = (
    "a TensorFlow SavedModel",
    "Export it as TFLite: tf.lite.TFLiteConverter.from_saved_model(folder).convert(),"
    " or as ONNX: python -m tf2onnx.convert --saved-model FOLDER --output model.onnx.",
)
_CAFFE = (
    "the weights of a Caffe model",
    "Give its .prototxt as the model, and this file with --parameters.",
)
_TIDL = (
    "a binary of TI's TIDL import tool, but not an AM57x network",
    "Give tidl_net_NAME.bin as the model, and tidl_param_NAME.bin with --parameters.",
)
_UNPACK = f"Unpack it, and give the model inside: {FORMATS}."

_BY_CONTENTS = {
    rb"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull` to get the model."),
    rb"\x89HDF": ("a Keras HDF5 model", _KERAS[1]),
    rb"PK\x03\x04.{26}(metadata|config)\.json": _KERAS,
    rb"PK\x03\x04.{26}[^/]*/(data\.pkl|\.?data/|archive_format|models/|extra/|code/)": _PYTORCH,
    rb"\x80\x02\x8a\nl\xfc\x9cF": _PYTORCH,
    rb"\x80([\x02\x03][c}\](]|[\x04\x05]\x95)": (
        "a Python pickle",
        f"It is never loaded, since that can run code. Export it as {FORMATS}.",
    ),
    rb'.{4}\0{4}\{"': ("a safetensors file, which has weights but no layers", _PYTORCH[1]),
    rb"PK\x03\x04": ("a zip archive", _UNPACK),
    rb"\x1f\x8b": ("a gzip archive", _UNPACK),
    rb"\x93NUMPY": ("a NumPy array", "Give the model here, not its input."),
    rb"(?i)\s*<(!doctype|html)": ("a web page", "Download the raw file, not the page about it."),
    rb".{4}ORTM": ("an onnxruntime .ort file", "Give the .onnx file from which it was made."),
    rb".{4}ET\d\d": ("an ExecuTorch program", _PYTORCH[1]),
    rb"\x08\x01\x12": _SAVED_MODEL,
    # An optional name, and then the first of its layers, which are field 100.
    rb"(\n[\0-\x7f][ -~]*)?\xa2\x06[\x80-\xff]{0,4}[\x01-\x7f]\n": _CAFFE,
}
_BY_NAME = {
    r".*\.caffemodel": _CAFFE,
    r".*tidl.*\.bin|.*(net|params?)([-_].*)?\.bin": _TIDL,
    r".*\.(pt|pth|pt2)": _PYTORCH,
}


def refuse_by_contents(path: Path, data: bytes) -> None:
    for pattern, found in _BY_CONTENTS.items():
        if re.match(pattern, data[:2048], re.DOTALL):
            raise _refusal(path, *found)


def unknown_file(path: Path) -> InputError:
    """Some formats have no mark, and only their names tell."""
    for pattern, found in _BY_NAME.items():
        if re.fullmatch(pattern, path.name.lower()):
            return _refusal(path, *found)
    return InputError(f"{path} is not a model that can be read", f"Give {FORMATS}.")


def unknown_folder(path: Path) -> InputError:
    if any((path / f"saved_model.{suffix}").is_file() for suffix in ("pb", "pbtxt")):
        return _refusal(path, *_SAVED_MODEL)
    return InputError(f"{path} is a directory, not a model file", f"Give {FORMATS}.")


def _refusal(path: Path, kind: str, advice: str) -> InputError:
    return InputError(f"{path} is not a model that can be read: it looks like {kind}", advice)
