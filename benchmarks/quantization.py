"""Accuracy after `nnkiln quantize`, beside onnxruntime's `quantize_static` on the same samples.

Ours runs under LiteRT's default kernels. Theirs has int8 weights with a scale for each channel,
int8 activations and its default ranges, and runs as written. Name models to run only those.
"""

import json
import logging
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import interpreter as litert
from onnxruntime import quantization
from PIL import Image

import nnkiln
from benchmarks import resnet18
from benchmarks.as_onnx import as_onnx
from benchmarks.tables import models_folder, print_table

_CALIBRATION = 100


@dataclass(frozen=True)
class Data:
    samples: np.ndarray
    labels: np.ndarray
    calibration: np.ndarray | None = None
    """By default, 100 of the samples, spread evenly."""


def _archive(name: str, scale: float = 1, offset: float = 0) -> Data:
    with np.load(models_folder().parent / "samples" / name) as arrays:
        return Data((np.float32(arrays["x"]) - offset) * np.float32(scale), arrays["y"])


def _cifar10(axes: tuple[int, ...]) -> Data:
    test, calibration = (
        _archive(f"cifar10/cifar10_test{n}.npz") for n in ("500_jpeg", "100_lossless")
    )
    return Data(test.samples.transpose(axes), test.labels, calibration.samples.transpose(axes))


def photos(name: str, size: int, box: tuple[int, ...] | None = None) -> tuple[np.ndarray, list]:
    folder = models_folder().parent / "samples" / name
    truth = json.loads((folder / "truth.json").read_bytes())
    images = (Image.open(folder / "images" / file).convert("RGB").crop(box) for file in truth)
    resized = [image.resize((size, size), Image.Resampling.BILINEAR) for image in images]
    return np.float32(resized) / 255, list(truth.values())


def _imagenet(size: int, mean=0.5, std=0.5, first: int = 0, axes=(0, 1, 2, 3)) -> Data:
    pixels, labels = photos("imagenet", size, (16, 16, 240, 240))
    return Data(np.float32((pixels - mean) / std).transpose(axes), np.add(labels, first))


def _people() -> Data:
    pixels, truth = photos("coco", 96)
    return Data(pixels, np.array([each["person"] for each in truth]))


CASES: dict[str, Callable[[], Data]] = {
    "derived/resnet8_cifar10_f32.onnx": lambda: _cifar10((0, 3, 1, 2)),
    "mlperf/resnet8_cifar10_f32.tflite": lambda: _cifar10((0, 1, 2, 3)),
    "mlperf/kws_dscnn_hybrid.tflite": lambda: _archive(
        "kws/mlperf_kws_mfcc_1000.npz", 0.5847029, 83
    ),
    "mlperf/vww96_f32.tflite": _people,
    "onnx/mnist_cntk_f32.onnx": lambda: _archive("mnist/mnist_test100.npz", 1 / 255),
    "tflm/mnist_lstm.tflite": lambda: _archive("mnist/mnist_test100.npz", 1 / 255),
    "timeseries/point_history_f32.tflite": lambda: _archive("timeseries/point_history.npz"),
    "vision/mobilenet_v1_0.25_128_f32.tflite": lambda: _imagenet(128),
    "tf/mobilenet_v1_0.25_224_frozen.pb": lambda: _imagenet(224, first=1),
    resnet18.WEIGHTS: lambda: _imagenet(
        224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), axes=(0, 3, 1, 2)
    ),
}


@dataclass(frozen=True)
class Comparison:
    """Accuracies are percentages. An error is that of the scores, as `quantize` reports it."""

    samples: int
    floats: float
    ours: float
    theirs: float
    our_error: float
    their_error: float
    file_bytes: int


def under_litert(content: bytes, samples: np.ndarray, stateful: bool = False) -> np.ndarray:
    """A model with state starts afresh for each sample."""
    results, interpreter = [], None
    for sample in samples:
        if interpreter is None or stateful:
            interpreter = litert.Interpreter(model_content=content, num_threads=1)
            interpreter.allocate_tensors()
        (source,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()
        (scale, zero), stored = source["quantization"], sample
        if scale:
            limits = np.iinfo(source["dtype"])
            stored = np.clip(np.rint(sample / scale) + zero, limits.min, limits.max)
        interpreter.set_tensor(source["index"], stored.astype(source["dtype"]))
        interpreter.invoke()
        scale, zero = scores["quantization"]
        output = np.float32(interpreter.get_tensor(scores["index"]).ravel())
        results.append((output - zero) * (scale or 1))
    return np.array(results)


def under_onnxruntime(path: Path, samples: np.ndarray) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return np.array([session.run(None, {name: sample})[0].ravel() for sample in samples])


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, name: str, samples: np.ndarray) -> None:
        self._feeds = ({name: sample} for sample in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def compare(name: str, folder: Path, **options) -> Comparison:
    floats, theirs = folder / "float.onnx", folder / "theirs.onnx"
    path = resnet18.export(floats) if name == resnet18.WEIGHTS else models_folder() / name
    model, data = nnkiln.load(path), CASES[name]()
    spread = data.samples[:: max(len(data.samples) // _CALIBRATION, 1)][:_CALIBRATION]
    samples, calibration = (
        np.ascontiguousarray(each).reshape(-1, *model.inputs[0].shape)
        for each in (data.samples, spread if data.calibration is None else data.calibration)
    )
    source = onnx.load(path) if path.suffix == ".onnx" else as_onnx(model.graph)
    if max(each.version for each in source.opset_import) < 13:
        source = onnx.version_converter.convert_version(source, 13)
    source.ir_version = max(source.ir_version, 7)
    onnx.save(source, floats)
    reader = _Reader(source.graph.input[0].name, calibration)
    quantization.quantize_static(floats, theirs, reader, per_channel=True)
    content = nnkiln.quantize(model, calibration, **options).content
    exact = under_onnxruntime(floats, samples)
    stateful = bool(model.graph.state)
    rounded = under_litert(content, samples, stateful), under_onnxruntime(theirs, samples)
    accuracies = (100 * np.mean(each.argmax(1) == data.labels) for each in (exact, *rounded))
    errors = (100 * np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in rounded)
    return Comparison(len(samples), *accuracies, *errors, len(content))


def _row(name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        count, *figures, size = vars(compare(name, Path(folder))).values()
    return [name.rpartition("/")[2], count, *(f"{each:.1f}" for each in figures), size]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    names = [name for name in CASES if name != resnet18.WEIGHTS or find_spec("torch")]
    names = [name for name in names if any(word in name for word in sys.argv[1:] or [""])]
    heads = ["Model", "Samples", "Float", "nnkiln", "onnxruntime", "Our error", "Their error"]
    print_table([*heads, "File"], map(_row, names))
