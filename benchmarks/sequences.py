"""Recurrent and attention models after `quantize`, and their int8 layers beside CMSIS-NN's."""

from unittest import mock

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from benchmarks.audio import measure, without_stalls
from benchmarks.quantization import under_litert
from benchmarks.tables import models_folder, print_table
from tests.support.stateful import add_lstm
from tests.support.stored import StoredModel, load

TRAINED = models_folder().parent / "cases" / "trained"
MODELS = {
    "gru.onnx": (817_301, 133_683),
    "lstm.onnx": (632_802, 96_114),
    "keras_gru.tflite": (279_134, 54_467),
    "keras_lstm.tflite": (738_745, 141_409),
    "transformer.onnx": (2_014_005, 363_079),
}
"""With CMSIS-NN's instructions on the M4 and the M55, for some layers: see docs/benchmarks.md."""


def product(g):
    left, right = (g.input((1, 32, 64), "int8", 0.02, zero) for zero in (3, -5))
    result, options = g.tensor((1, 32, 32), "int8", 0.2, 1), schema.BatchMatMulOptionsT(adjY=True)
    g.outputs.append(g.layer("BATCH_MATMUL", [left, right], result, options=options))


def softmax(g):
    scores, shares = g.input((1, 32, 32), "int8", 0.1), g.tensor((1, 32, 32), "int8", 2**-8, -128)
    g.outputs.append(g.layer("SOFTMAX", [scores], shares, options=schema.SoftmaxOptionsT(beta=1)))


def lstm(g):
    add_lstm(g, np.random.default_rng(0), "int8", (1, 49, 40), 64)


LAYERS = {
    "Product, 32x64 by 64x32": (product, 224_000, 26_100),
    "Softmax, 32x32": (softmax, 435_000, 74_800),
    "LSTM: 49 steps, 40 inputs, 64 units": (lstm, 5_179_000, 1_014_000),
}
"""With the M4's cycles and the M55's instructions for CMSIS-NN 99f736a, to three or four figures,
in the best of its builds by GCC 12 and Clang 22 and timed by the same rules."""


def layer_rows():
    for name, (add, their_m4, their_m55) in LAYERS.items():
        built = StoredModel()
        add(built.subgraph())
        m4, m55 = (measure(load(built.tflite()), core) for core in ("cortex-m4", "cortex-m55"))
        yield name, their_m4, without_stalls(m4), their_m55, m55.instructions


def model_rows():
    """Each model's row in two tables."""
    for path in (TRAINED / name for name in MODELS):
        data = np.load(path.with_suffix(".npz"))
        content = nnkiln.quantize(nnkiln.load(path), data["calibration"]).content
        scores = data["expected"], under_litert(content, data["x"])
        accuracies = (f"{np.mean(each.argmax(1) == data['y']):.1%}" for each in scores)
        m4, m55 = (measure(load(content), core) for core in ("cortex-m4", "cortex-m55"))
        with mock.patch("nnkiln.backend.compiler.with_loops", lambda graph: graph):
            flat = measure(load(content))
        their_m4, their_m55 = MODELS[path.name]
        yield (
            (path.name, *accuracies, m4.flash_bytes, flat.flash_bytes),
            (path.name, m4.instructions, flat.instructions, their_m4, m55.instructions, their_m55),
        )


if __name__ == "__main__":
    sizes, speeds = zip(*model_rows(), strict=True)
    print_table(["Model", "Float", "int8", "M4 flash", "Written out"], sizes)
    theirs = "CMSIS-NN, at least"
    print_table(["Instructions", "M4", "Written out", theirs, "M55", theirs], speeds)
    heads = ["int8 layer", "CMSIS-NN, M4 cycles", "nnkiln", "CMSIS-NN, M55 instr.", "nnkiln"]
    print_table(heads, layer_rows())
