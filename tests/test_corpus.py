"""Every TFLite model of the corpus, compiled and run against its oracle."""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln.execute.stimuli import random_samples
from tests.support.compiled import assert_close_enough
from tests.support.corpus import CORPUS
from tests.support.editing import pack, unpack
from tests.support.stored import litert_sequence, micro_sequence
from tests.support.targets import quick_on_m4

QUICK_BYTES, LARGE_BYTES = 65_000, 700_000
"""Models above the first size are left to the sweep."""

NOT_FOR_TFLITE_MICRO = ("yolo11n_", "deeplabv3_", "dilated_conv_", "movenet_", "ssd_mobilenet_v1_")
NOT_FOR_TFLITE_MICRO += ("kws_dscnn_hybrid", "mobilenet_v1_0.25_128_uint8")
"""How the names start of the models that it fails to run."""


def cases():
    """A small model meets every set of kernels. A large one meets the M4, portable C, two more."""
    if not (paths := sorted(CORPUS.glob("models/*/*.tflite"))):
        yield pytest.param(None, None, None, marks=pytest.mark.skip(reason="needs the corpus"))
        return
    others = [each for each in quick_on_m4() if each.values != ("cortex-m4",)]
    turns = itertools.cycle(others)
    for path in paths:
        name, size = f"{path.parent.name}/{path.name}", path.stat().st_size
        large = size > LARGE_BYTES
        if name.endswith(("_npu.tflite", "_vela.tflite")):
            continue
        builds = [("cortex-m4", "speed", [pytest.mark.sweep] * (size > QUICK_BYTES))]
        builds.append(("portable", "ram", [pytest.mark.sweep]))
        builds += [("cortex-m4", "ram", [pytest.mark.sweep])] * (not large)
        for each in itertools.islice(turns, 2) if large else others:
            builds.append((*each.values, "speed", each.marks))
        for target, optimize, marks in builds:
            yield pytest.param(
                path, target, optimize, marks=marks, id=f"{name}-{target}-{optimize}"
            )


def with_real_weights(data):
    """The float model that a hybrid one stands for."""
    model = unpack(data)
    for tensor in model.subgraphs[0].tensors:
        buffer, quantization = model.buffers[tensor.buffer], tensor.quantization
        if tensor.type == schema.TensorType.INT8 and buffer.data is not None:
            values = np.moveaxis(
                buffer.data.view(np.int8).reshape(tensor.shape), quantization.quantizedDimension, -1
            )
            reals = np.moveaxis(values * quantization.scale, -1, quantization.quantizedDimension)
            buffer.data = np.frombuffer(reals.astype(np.float32).tobytes(), np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    return pack(model)


def oracle_outputs(model, samples):
    data = model.path.read_bytes()
    graph = unpack(data).subgraphs[0]
    types = [graph.tensors[index].type for index in graph.inputs]
    if len(model.inputs) < len(types):
        # The oracle still wants the input that only gives the output's shape.
        shape = np.array(model.outputs[0].shape, np.int32)
        samples = [
            [shape if each == schema.TensorType.INT32 else sample for each in types]
            for (sample,) in samples
        ]
    heavy = [node for node in model.graph.nodes if node.op.macs(node)]
    if heavy and all(node.outputs[0].dtype.kind == "f" for node in heavy):
        return litert_sequence(with_real_weights(data), samples)
    oracle = litert_sequence if model.path.name.startswith(NOT_FOR_TFLITE_MICRO) else micro_sequence
    return oracle(data, samples)


@pytest.mark.parametrize(("path", "target", "optimize"), list(cases()))
def test_a_model_agrees_with_its_oracle(path, target, optimize):
    model = nnkiln.load(path)
    build = nnkiln.compile(model, target, optimize=optimize, cflags="-Wall -Wextra -Werror")
    long = build.program.instructions > 20_000_000
    samples = random_samples(model.graph, 12 if model.graph.state else 2 - long)
    with build.open() as device:
        for sample, expected in zip(samples, oracle_outputs(model, samples), strict=True):
            assert_close_enough(device.run(*sample), expected)
