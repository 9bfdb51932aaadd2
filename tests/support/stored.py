"""Write TFLite files layer by layer, for what the writer cannot express, such as subgraphs.

model = StoredModel()
g = model.subgraph()
x = g.input((1, 4))
g.outputs = [g.layer("ADD", [x, g.constant(np.float32(1))], g.tensor((1, 4)))]
"""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import nnkiln
from nnkiln.formats import tflite
from nnkiln.ir.ops import Interpreter
from tests.support.compiled import assert_close_enough
from tests.support.editing import pack


class StoredModel:
    def __init__(self):
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[])
        self.model.buffers = [schema.BufferT()]

    def subgraph(self):
        return Subgraph(self.model)

    def tflite(self):
        return pack(self.model)


class Subgraph(schema.SubGraphT):
    """Tensors are given and taken as their indices."""

    def __init__(self, model):
        super().__init__(tensors=[], inputs=[], outputs=[], operators=[])
        self.model, self.number = model, len(model.subgraphs)
        model.subgraphs.append(self)

    def tensor(self, shape, dtype="float32", scale=None, zero_point=0, *, name=None, **fields):
        """A length of -1 is open, and stored as 1."""
        table = schema.TensorT(
            shape=[1 if length == -1 else length for length in shape],
            shapeSignature=list(shape) if -1 in shape else None,
            type=getattr(schema.TensorType, dtype.upper()),
            name=name or f"tensor{self.number}_{len(self.tensors)}",
            hasRank=True,
            **fields,
        )
        if scale is not None:
            table.quantization = schema.QuantizationParametersT(
                scale=[scale], zeroPoint=[zero_point]
            )
        self.tensors.append(table)
        return len(self.tensors) - 1

    def input(self, *description, **fields):
        self.inputs.append(self.tensor(*description, **fields))
        return self.inputs[-1]

    def constant(self, values, *quantization):
        values = np.asarray(values)
        self.model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        buffer = len(self.model.buffers) - 1
        return self.tensor(values.shape, values.dtype.name, *quantization, buffer=buffer)

    def layer(self, operator, inputs, *outputs, options=None):
        """Give the first output. An operator is custom if the schema lacks it; it takes a dict."""
        code = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
        table = schema.OperatorT(len(self.model.operatorCodes), list(inputs), list(outputs))
        custom = operator if code == schema.BuiltinOperator.CUSTOM else None
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, 1, code))
        if custom and options is not None:
            table.customOptions = list(flexbuffers.Dumps(options))
        elif options is not None:
            table.builtinOptions = options
            table.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.operators.append(table)
        return outputs[0] if outputs else None

    def handle(self, name):
        options = schema.VarHandleOptionsT(container="", sharedName=name)
        return self.layer("VAR_HANDLE", [], self.tensor((), "resource"), options=options)


def micro_sequence(data, samples):
    """TFLite Micro's outputs for each sample in turn, on one interpreter."""
    runtime = pytest.importorskip(
        "tflite_micro.python.tflite_micro.runtime",
        reason="needs the tflite-micro wheel, which exists for Linux x86-64 only",
    )
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=2**22)
    count, results = schema.Model.GetRootAs(data).Subgraphs(0).OutputsLength(), []
    for sample in samples:
        for index, value in enumerate(sample):
            interpreter.set_input(np.array(value, order="C"), index)
        interpreter.invoke()
        results.append([np.array(interpreter.get_output(index)) for index in range(count)])
    return results


def litert_sequence(data, samples):
    """The same from LiteRT's reference kernels, with its inputs resized to suit."""
    kind = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(model_content=data, experimental_op_resolver_type=kind)
    indices, results = [each["index"] for each in interpreter.get_input_details()], []
    for index, value in zip(indices, samples[0], strict=True):
        interpreter.resize_tensor_input(index, np.shape(value))
    interpreter.allocate_tensors()
    for sample in samples:
        for index, value in zip(indices, sample, strict=True):
            interpreter.set_tensor(index, np.array(value, order="C"))
        interpreter.invoke()
        results.append(
            [interpreter.get_tensor(o["index"]) for o in interpreter.get_output_details()]
        )
    return results


def load(data, selection=None):
    return nnkiln.Model(Path("model.tflite"), tflite.read(data, "model.tflite", selection))


def assert_sequence_agrees(model, samples, expected, targets=("portable", "cortex-m4"), **options):
    """The meaning and the compiled C give these outputs, and again once they are reset."""

    def check(run, reset):
        for _ in range(2):
            for sample, outputs in zip(samples, expected, strict=True):
                assert_close_enough(run(sample), outputs)
            reset()

    interpreter = Interpreter(model.graph)
    check(interpreter.run, interpreter.reset)
    for target in targets:
        with nnkiln.compile(model, target, **options).open() as device:
            check(lambda sample: device.run(*sample), device.reset)
