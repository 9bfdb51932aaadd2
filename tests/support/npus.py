"""Models as the NPU vendors' own tools leave them."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import nnkiln
from nnkiln.formats import tflite
from tests.support.editing import pack, unpack

MICROCODE = b"nMCd" + bytes(range(60))
STAMP = "Converted with eIQ neutron-converter 1.2.0+0Xabc for NXP MCX N94x MCU target."
SYSTEMS = {
    "u55": "Ethos_U55_High_End_Embedded",
    "u65": "Ethos_U65_High_End",
    "u85": "Ethos_U85_SYS_DRAM_Mid",
}


def vela(model_bytes, npu, *arguments):
    """Run Vela as a user would. Give the file, and the bytes of RAM that Vela says it needs."""
    system = SYSTEMS[npu.split("-")[1]]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.tflite").write_bytes(model_bytes)
        command = [sys.executable, "-m", "ethosu.vela", "m.tflite", "--output-dir", "."]
        command += ["--accelerator-config", npu, "--config", "Arm/vela.ini"]
        command += ["--system-config", system, "--memory-mode", "Shared_Sram", *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (summary,) = Path(folder).glob("*.csv")
        figures = dict(
            zip(*(row.split(",") for row in summary.read_text().split("\n")[:2]), strict=True)
        )
        ram_bytes = round(1024 * float(figures["sram_memory_used"]))
        return Path(folder, "m_vela.tflite").read_bytes(), ram_bytes


def load(model_bytes):
    return nnkiln.Model(Path("model.tflite"), tflite.read(model_bytes, "model.tflite"))


def as_neutron(model_bytes, operators=("CONV_2D",), kernels=True, extras=(), stamp=STAMP):
    """A stand-in for NXP's converter: each run of these layers in a chain becomes a job."""
    model = unpack(model_bytes)
    graph, layers = model.subgraphs[0], []
    wanted = {getattr(schema.BuiltinOperator, name) for name in operators}
    model.operatorCodes.append(schema.OperatorCodeT(32, "NeutronGraph", 1, 32))
    code = len(model.operatorCodes) - 1

    def tensor(name, content=None, size=None):
        model.buffers.append(schema.BufferT(content and np.frombuffer(content, np.uint8)))
        shape, kind = [size or len(content)], schema.TensorType.UINT8
        graph.tensors.append(schema.TensorT(shape, kind, len(model.buffers) - 1, name))
        return len(graph.tensors) - 1

    for number, layer in enumerate(graph.operators):
        if model.operatorCodes[layer.opcodeIndex].builtinCode not in wanted:
            layers.append(layer)
        elif layers and layers[-1].opcodeIndex == code:
            layers[-1].outputs[0] = layer.outputs[0]
        else:
            inputs = [layer.inputs[0], tensor("NeutronMicrocode", MICROCODE + bytes([number]))]
            inputs += [tensor("NeutronWeights", bytes([7] * 33))]
            inputs += [tensor("NeutronKernels", b"\0")] * kernels
            outputs = [layer.outputs[0], tensor("NeutronScratch", size=1001)]
            outputs += [tensor(name, size=5) for name in extras]
            layers.append(schema.OperatorT(code, inputs, outputs))
    graph.operators, model.description = layers, stamp
    return pack(model)
